"""No row helps to predict itself, and the verdict rests on the right evidence."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import houses, refits, refused
from sklearn.model_selection import KFold, StratifiedKFold

from weightdecay import fit_table, load_model, sweep_exact

CASES = Path(__file__).with_name("cases")


def noise(n, p, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(n, p + 1))).add_prefix("x").rename(columns={"x0": "y"})


def notes(frame, **options):
    return " ".join(fit_table(frame, "y", **options).sweep.notes)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("command", ["fit", "fit --cv 5", "train"])
def test_copies_of_noise_predict_nothing(command, binary, run):
    frame = (noise(100, 150) > 0) * 1 if binary else noise(100, 150)
    pd.concat([frame, frame]).assign(id=np.arange(200)).to_csv("t.csv", index=False)
    printed = run(*command.split(), "t.csv", "--target", "y", "--json")
    assert min(printed.json["valid_loss"]) > 0.8 * printed.json["baseline_loss"]
    assert "Found 100 repeated rows. Copies of a row are held out together" in printed.err


def test_leave_one_out_leaves_out_every_copy():
    frame = noise(30, 4).iloc[np.r_[:30, :10, :3]].assign(w=np.arange(43) % 4 + 1.0)
    splits = [(np.flatnonzero(frame.index != row), np.flatnonzero(frame.index == row)) for row in range(30)]
    X, options = frame[["x1", "x2", "x3", "x4"]], {"decays": [0, 0.3], "standardize": False, "weight": "w"}
    for copies, own_splits in ((None, splits), ("apart", None)):
        losses, coefs = refits(X, frame.y, [0, 0.3], own_splits, frame.w.to_numpy())
        sweep = fit_table(frame, "y", copies=copies, **options).sweep
        assert_allclose(sweep.valid_loss, losses[:, 0])
        assert_allclose(sweep.model(0.3).coef, coefs[1])


def test_a_splitter_may_stratify_and_keeps_copies_together():
    frame = noise(60, 80).assign(y=np.arange(60) % 2)
    expected = sweep_exact(frame.drop(columns="y"), frame.y, cv=StratifiedKFold(3))
    assert_allclose(
        fit_table(frame, "y", family="gaussian", cv=StratifiedKFold(3)).sweep.valid_loss, expected.valid_loss
    )
    twice = fit_table(pd.concat([frame, frame]), "y", cv=KFold(4, shuffle=True, random_state=0)).sweep
    assert twice.valid_loss.min() > 0.8 * twice.baseline_loss


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("target", ["counts", "rounded", "exact"])
def test_chance_repeats_are_not_copies(target, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(0, [2, 3, 4], (300, 3)), columns=["a", "b", "c"])
    signal = X @ [1, 2, 0.5]
    y = {"counts": rng.poisson(signal), "rounded": (signal + rng.normal(size=300)).round(2), "exact": signal**2}[target]
    found, literal = fit_table(X.assign(y=y), "y").sweep, sweep_exact(X, y)
    assert_allclose(found.valid_loss, literal.valid_loss)
    assert not any("repeated" in note for note in literal.notes)


@pytest.mark.parametrize("command", ["fit", "train"])
def test_test_rows_are_never_trained_on(command, run):
    Path("data").mkdir()
    frame = noise(60, 80)
    frame[:40].to_csv("data/train.csv", index=False)
    frame[40:].to_csv("data/test.csv", index=False)
    frame[30:].to_csv("overlap.csv", index=False)
    frame[:10].to_csv("seen.csv", index=False)

    def loss(data, test):
        printed = run(command, data, "--test", test, "--target", "y", "--json")
        return printed.json["test_loss"]["y"], printed.err

    expected, _ = loss("data/train.csv", "data/test.csv")
    for data, test, notice in (
        ("data", "data/test.csv", "Kept test.csv out"),
        ("data/train.csv", "overlap.csv", "10 test rows that"),
    ):
        found, printed = loss(data, test)
        assert found == pytest.approx(expected) and notice in printed
    for test in ("seen.csv", "data/train.csv"):
        assert "other rows" in run(command, "data/train.csv", "--test", test, "--target", "y", expect=2).err


def test_a_weak_signal_beats_the_mean_and_noise_does_not():
    assert "no better" not in " ".join(fit_table(CASES / "weak_signal.csv", "claims").sweep.notes)
    assert sum("no better than" in notes(noise(300, 3, seed)) for seed in range(20)) >= 18


def test_a_failed_test_leads_the_verdict_and_predict_counts_far_values(tmp_path):
    result = fit_table(CASES / "shift_train.csv", "mass", test=CASES / "shift_test.csv", out=tmp_path)
    assert re.match(r"The model fails on the test rows.*range in date \(60\)", result.sweep.notes[0])
    with pytest.warns(UserWarning, match="unseen|60 values far outside the training range.*date") as caught:
        load_model(tmp_path).predict(CASES / "shift_test.csv")
    assert len(caught) == 2
    assert "test rows" not in " ".join(fit_table(houses(), "price", test=houses(seed=1)).sweep.notes)


@pytest.mark.parametrize("n", [300, 30_000])
@pytest.mark.parametrize("blanks", [0, 0.01])
def test_a_leak_is_found_at_any_order_and_size(n, blanks):
    rng = np.random.default_rng(0)
    frame = noise(n, 3).assign(y=np.r_[np.zeros(n - 30), rng.gamma(2, 500, 30)])
    gaps = np.where(np.arange(n) % 100 == 99, np.nan if blanks else 1, 1)
    assert "from tax, which may give" in notes(frame.assign(tax=0.2 * frame.y * gaps))
    part = rng.gamma(2, 50, n)
    assert "from paid, owed, which may give" in notes(frame.assign(paid=part * gaps, owed=frame.y - part))
    assert "give the target away" not in notes(frame)


@pytest.mark.parametrize("label", [np.asarray, lambda numbers: [f"P{number}" for number in numbers]], ids=["1", "P1"])
def test_stacked_waves_point_to_group(label):
    assert "--group patient_id" in notes(noise(18_000, 2).assign(patient_id=label(np.arange(18_000) % 6000)))


def test_groups_of_several_columns():
    frame = noise(120, 2).assign(site=np.arange(120) % 3, person=[f"p{row % 8}" for row in range(120)])
    found = fit_table(frame, "y", group=["site", "person"], cv="loo")
    expected = sweep_exact(frame[["x1", "x2"]], frame.y, groups=np.arange(120) % 24, cv="loo")
    assert_allclose(found.sweep.valid_loss, expected.valid_loss)
    with refused("--time takes one column"):
        fit_table(frame, "y", time=["x1", "x2"])


def test_the_time_stays_a_feature_unless_it_is_dropped():
    assert fit_table(CASES / "trend_only.csv", "sales", time="month").model.features == ["month"]
    assert fit_table(CASES / "trend_train.csv", "sales", time="month", drop="month").model.features == ["promo"]


def future(seed):
    """Tables on which the verdict gives advice, each with the new rows that the advice is about."""
    rng, frame = np.random.default_rng(seed), noise(400, 5, seed)
    frame["y"] += frame.x1
    dated = frame.assign(day=pd.date_range("2020-01-01", periods=400), y=frame.y + np.arange(400) / 10)
    person = np.arange(400) // 10
    grouped = frame.assign(y=frame.y + rng.normal(size=40)[person])
    yield dated[:300], dated[300:]
    for labels in (person, [f"p{number}" for number in person]):
        yield grouped.assign(patient=labels)[:300], grouped.assign(patient=labels)[300:]


@pytest.mark.parametrize("seed", range(2))
def test_following_the_advice_does_no_harm(seed, run):
    trend = [pd.read_csv(CASES / f"trend_{part}.csv").rename(columns={"sales": "y"}) for part in ("train", "test")]
    for train, test in (trend, *future(seed)):
        train.to_csv("train.csv", index=False)
        test.to_csv("test.csv", index=False)
        command = "fit", "train.csv", "--target", "y", "--test", "test.csv", "--json"
        before = run(*command).json
        (advice,) = re.findall(r"use fit with (--\w+ \S+)\.", " ".join(before["notes"]))
        after = run(*command, *shlex.split(advice)).json
        assert after["test_loss"]["y"] < 1.05 * before["test_loss"]["y"]


def test_runs_with_different_features_share_their_folds():
    with_all, with_fewer = (fit_table(noise(200, 3), "y", cv=5, drop=drop).sweep for drop in (None, "x2"))
    assert with_all.baseline_loss == pytest.approx(with_fewer.baseline_loss, rel=1e-12)


@pytest.mark.parametrize("option", ["group", "time"])
def test_copies_in_other_groups_or_at_other_times(option):
    twice = pd.concat([noise(100, 150)] * 2).assign(label=np.random.default_rng(0).permutation(200) // 2)
    sweep = fit_table(twice, "y", **{option: "label"}).sweep
    assert sweep.valid_loss.min() > 0.9 * sweep.baseline_loss


def test_a_count_of_time_is_a_feature():
    frame = noise(60, 1).assign(month=np.arange(60), n=np.arange(60))
    assert fit_table(frame, "y").model.features == ["x1", "month"]
    assert fit_table(frame, "y", time="n").model.features == ["x1", "month", "n"]
