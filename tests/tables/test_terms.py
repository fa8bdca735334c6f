"""`--terms`: what is found, how honestly it is scored, and what is saved."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

from weightdecay import fit_table, load_model
from weightdecay.tables.fitting import flexible, prepare

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def table(n_rows=500, seed=0):
    """A curve, a line, a season, levels, a gap's effect and a pair. `mean` is the truth."""
    rng = np.random.default_rng(seed)
    days, shop = rng.integers(0, 1100, n_rows), rng.integers(0, 4, n_rows)
    a, b, c = rng.uniform(-2, 2, (3, n_rows))
    is_gap = rng.random(n_rows) < 0.2
    mean = np.sin(2 * a) + b / 2 + np.cos(2 * np.pi * days / 365.25) + shop / 2 + is_gap + b * (shop == 1)
    dates = (pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d")
    frame = pd.DataFrame({"a": a, "b": b, "c": np.where(is_gap, np.nan, c), "day": dates})
    return frame.assign(shop=np.array(list("NESW"))[shop], y=mean + rng.normal(size=n_rows) * 0.3), mean


@pytest.fixture(scope="module")
def fitted():
    return fit_table(table()[0], "y", terms="auto")


def test_every_kind_of_term_is_found(fitted):
    new, mean = table(2000, seed=1)
    assert np.std(fitted.model.predict(new).y - mean) < 0.2
    assert set(fitted.terms.term[:6]) == {"a", "b", "day (time of year)", "shop", "c (missing)", "b × shop"}
    assert fitted.ladder.terms[fitted.ladder.chosen].tolist() == ["pairs"]
    assert fitted.ladder.valid_loss.is_monotonic_decreasing
    assert fitted.sweep.valid_loss[0] > 1.2 * fitted.sweep.valid_loss.min()  # without decay


def by_the_format_page(saved, row):
    """One row's prediction, from docs/model-format.md alone."""
    columns, total = {column["name"]: column for column in saved["columns"]}, saved["intercept"][0]
    values = {}
    for name, column in columns.items():
        if column["type"] == "category":
            values[name] = column["levels"].index(row[name])
            total += column["coef"][0][values[name]]
            continue
        value = (pd.Timestamp(row[name]) - pd.Timestamp(0)).days if column["type"] == "date" else row[name]
        values[name] = column["fill"] if pd.isna(value) else value
        total += column["coef"][0][0] * values[name]

    def shares(axis):
        value = values[axis["column"]]
        if axis["type"] == "missing":
            return np.eye(2)[int(pd.isna(row[axis["column"]]))]
        if axis["type"] == "levels":
            return np.eye(len(axis["levels"]) + 1)[axis["levels"].index(value) if value in axis["levels"] else -1]
        if axis["type"] == "cycle":
            value, knots = value % axis["period"], np.linspace(0, axis["period"], axis["steps"] + 1)
        else:
            knots = axis["knots"]
        return [np.interp(value, knots, cell) for cell in np.eye(len(knots))]

    for term in saved["terms"]:
        total += np.prod(list(itertools.product(*map(shares, term["axes"]))), axis=1) @ term["coef"][0]
    return total


def test_the_file_alone_gives_the_predictions(fitted, tmp_path):
    fitted.model.save(tmp_path / "model.json")
    new = table(12, seed=2)[0].assign(a=np.linspace(-3, 3, 12))
    saved, reopened = json.loads((tmp_path / "model.json").read_text("utf-8")), load_model(tmp_path)
    assert_allclose([by_the_format_page(saved, row) for _, row in new.iterrows()], fitted.model.predict(new).y)
    assert reopened.to_json() == fitted.model.to_json()
    assert_allclose(reopened.predict(new.rename(columns=str.upper), interval=0.8), fitted.model.predict(new, 0.8))


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved["terms"][0]["coef"][0].pop(),
        lambda saved: saved["terms"][0]["axes"][0]["knots"].reverse(),
        lambda saved: saved["terms"][0]["axes"][0].update(column="shop"),
        lambda saved: saved["terms"][0]["axes"][0].update(column="nowhere"),
        lambda saved: saved["terms"][0]["axes"][0].update(type="spline"),
        lambda saved: saved["terms"][0]["coef"].append(saved["terms"][0]["coef"][0]),
        lambda saved: saved["intervals"][0]["low"].pop(),
        lambda saved: saved["intervals"].clear(),
    ],
)
def test_damaged_terms_are_refused(fitted, tmp_path, damage):
    saved = json.loads(fitted.model.to_json())
    damage(saved)
    (tmp_path / "model.json").write_text(json.dumps(saved))
    with pytest.raises(ValueError, match="is damaged"):
        load_model(tmp_path)


def test_beyond_the_range_only_the_line_goes_on():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 600)
    model = fit_table(
        pd.DataFrame({"x": x, "y": 3 * x + np.sin(2 * x) + rng.normal(size=600) / 5}), "y", terms="curves"
    ).model
    assert_allclose(np.diff(model.predict(pd.DataFrame({"x": [11, 12, 13]})).y), model.coef[0, 0])
    assert model.coef[0, 0] == pytest.approx(3, abs=0.4)


def test_order_blocks_and_cluster_change_nothing(fitted, tmp_path, small_pieces, monkeypatch):
    frame = table()[0]
    frame.sample(frac=1, random_state=0).iloc[:, ::-1].to_csv(tmp_path / "t.csv", index=False)
    small_pieces()
    monkeypatch.setattr(flexible, "_HELD_BYTES", 0)
    monkeypatch.setattr(prepare, "_GATHERED_CELLS", 1000)
    for options in {}, {"cluster": "local"}:
        other = fit_table(tmp_path / "t.csv", "y", terms="auto", **options)
        assert_allclose(other.ladder.valid_loss, fitted.ladder.valid_loss, rtol=1e-6)
        assert_allclose(other.model.predict(frame, 0.9), fitted.model.predict(frame, 0.9), atol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "logistic"])
def test_held_out_targets_shape_nothing(family):
    """Shuffling them among the held-out rows leaves those rows' predictions as they were."""
    frame, rows = table(300)[0], np.arange(300)
    frame["y"] = frame.y if family == "gaussian" else (frame.y > 1).astype(int)
    folds, swapped = [(rows[:200], rows[200:])], frame.copy()
    swapped.loc[200:, "y"] = frame.y[200:].to_numpy()[::-1]
    samples = []
    for each in frame, swapped:
        sweep = fit_table(each, "y", terms="pairs", cv=folds, decays=[1], family=family).sweep
        sample = sweep.scores.sample
        samples.append(
            sweep.scores.classes.calibration[0, :2] if sample is None else sample.truth - sample.residuals[0]
        )
    assert_allclose(*samples, atol=1e-6)


def test_noise_is_no_better_than_the_mean():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 26))).add_prefix("x")
    result = fit_table(frame, "x0", terms="auto")
    assert result.ladder.valid_loss.min() > 0.98 * result.ladder.valid_loss[0]
    assert result.sweep.linear is not None and "no better than predicting the mean" in " ".join(result.sweep.notes)


def test_groups_and_time_are_respected():
    rng, person = np.random.default_rng(0), np.arange(400) // 10
    frame = pd.DataFrame({"person": person, "height": rng.normal(size=40)[person], "age": rng.normal(size=40)[person]})
    frame["y"] = rng.normal(size=40)[person] + rng.normal(size=400) / 10
    assert fit_table(frame, "y", terms="pairs").sweep.valid_loss.min() < 0.1
    grouped = fit_table(frame, "y", terms="pairs", group="person").sweep
    assert grouped.valid_loss.min() > 0.85 * grouped.baseline_loss
    assert not any("--terms" in note for note in fit_table(frame, "y", group="person").sweep.notes)
    walk = pd.DataFrame({"t": np.arange(400), "y": rng.normal(size=400).cumsum()})
    shuffled, forward = (fit_table(walk, "y", terms="curves", time=time).sweep for time in (None, "t"))
    assert forward.valid_loss.min() > 3 * shuffled.valid_loss.min()


def test_a_log_link_is_kept_only_if_it_wins(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-1, 1, (500, 4)), columns=list("abcd"))
    signal = frame.a + frame.b**2 + frame.c + frame.d + rng.normal(size=500) / 5
    result = fit_table(
        frame.assign(y=np.exp(signal)), "y", terms="auto", test=frame[:50].assign(y=np.exp(signal[:50] + 0.01))
    )
    assert "log link" in result.ladder.terms[result.ladder.chosen].item()
    assert load_model(result.save(tmp_path)).predict(frame).y.sum() == pytest.approx(np.exp(signal).sum())
    assert result.origin.test.loss[0] < 0.2 * result.origin.test.baseline
    ladder = fit_table(frame.assign(y=signal + 4), "y", terms="auto").ladder
    assert ladder.terms[ladder.chosen].item() == "curves" and "curves, log link" in set(ladder.terms)


@pytest.mark.parametrize("family", ["two", "three", "poisson", "gamma", "tweedie", "targets"])
def test_every_family(family, run):
    frame, mean = table(400)
    rng, exposure = np.random.default_rng(0), np.linspace(0.5, 2, 400)
    frame["y"], options = {
        "two": (np.where(frame.y > 1, "<yes>", "no"), []),
        "three": (pd.qcut(frame.y, 3, labels=list("LMH")), []),
        "poisson": (rng.poisson(np.exp(mean / 2) * exposure), ["--family", family, "--exposure", "e"]),
        "gamma": (rng.gamma(5, np.exp(mean / 2)), ["--family", family]),
        "tweedie": (rng.poisson(np.exp(mean / 2)) * rng.gamma(9, 1, 400), ["--family", family]),
        "targets": (frame.y, ["--target", "z", "--per-target"]),
    }[family]
    frame = frame.assign(w=np.append(0, np.ones(399)), **({"e": exposure} if family == "poisson" else {}))
    (frame.assign(z=frame.a**2) if family == "targets" else frame).to_csv("t.csv", index=False)
    shown = run("fit", "t.csv", "--target", "y", "--terms", "curves", "--weight", "w", "--out", "o", "--json", *options)
    mean_loss, linear, curves = (rung["valid_loss"] for rung in json.loads(shown.out)["ladder"])
    assert curves < 0.9 * linear < 0.9 * mean_loss
    assert len(run("predict", "o", "t.csv").out.splitlines()) == 401


def test_the_screen_and_the_report(fitted):
    shown, page = repr(fitted), fitted.files()["report.html"].decode()
    assert all(words in shown for words in ("gain ± s.e.", "without decay", "importance", "dof", "b × shop"))
    assert all(f'alt="{name}"' in page for name in ("a", "shop", "day (time of year)", "b × shop"))


def test_a_plain_fit_says_what_it_leaves_behind(fitted):
    frame = table()[0]
    (hint,) = (note for note in fit_table(frame, "y").sweep.notes if "--terms auto" in note)
    gain = 1 - (fitted.ladder.valid_loss.min() / fitted.ladder.valid_loss[1]) ** 0.5
    assert 0.3 * gain < int(hint.split("about ")[1].split("%")[0]) / 100 < gain
    straight = frame.assign(y=frame.a + np.random.default_rng(1).normal(size=len(frame)))
    assert not any("--terms" in note for note in fit_table(straight, "y").sweep.notes)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"terms": "trees"}, "must be one of"), ({"terms": "auto", "decays": [1]}, "learns its strengths")],
)
def test_refusals(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        fit_table(table(50)[0], "y", **options)


def test_concrete_is_as_good_as_boosting(shared):
    result = fit_table(shared("data/concrete.csv"), "strength", terms="auto", cv=KFold(5, shuffle=True, random_state=0))
    assert result.sweep.valid_loss.min() ** 0.5 < 4.4  # boosting has 4.27 on these folds


@pytest.mark.parametrize("seed", range(4))
def test_a_line_is_not_mistaken_for_a_curve(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.uniform(0, 10, 500), "z": rng.uniform(-2, 2, 500)})
    frame["y"] = 3 * frame.x + frame.z**2 + rng.normal(size=500) / 100
    model = fit_table(frame, "y", terms="curves").model
    assert model.predict(pd.DataFrame({"x": [20], "z": [0]})).y[0] == pytest.approx(60, abs=0.5)


def test_a_trend_and_a_weekend_forward_in_time():
    days = pd.date_range("2020-01-01", periods=800)
    y = np.arange(800) / 2 + 20 * (days.day_of_week > 4) + np.random.default_rng(0).normal(size=800)
    frame = pd.DataFrame({"day": days, "y": y})
    assert fit_table(frame, "y", terms="auto", time="day").sweep.valid_loss.min() < 1.5
    assert any("--terms auto" in note for note in fit_table(frame, "y", time="day").sweep.notes)


def test_one_wild_value_spoils_nothing():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    frame = pd.DataFrame({"x": np.where(np.arange(300) == 7, 999, x), "y": x + rng.normal(size=300) * 0.3})
    assert fit_table(frame, "y", terms="auto").sweep.valid_loss.min() < 0.2


def test_a_column_is_shown_with_what_it_does_through_a_pair():
    rng = np.random.default_rng(0)
    town = rng.choice(["A", "B", "C"], 2000)
    amount = np.where(town == "A", rng.uniform(0.4, 1, 2000), rng.uniform(0, 1, 2000))
    y = 2 * (town == "A") * np.exp(-(((amount - 0.7) / 0.2) ** 2)) + rng.normal(size=2000) * 0.2
    frame = pd.DataFrame({"town": town, "amount": amount, "y": y})
    result = fit_table(frame, "y", terms="pairs")
    picture = next(term.picture for term in result.origin.effects[0].terms if term.name == "town")
    shown = dict(zip(picture.scales[0].ticks.values(), picture.values[0], strict=True))
    own = frame[town == "A"]
    moved = (result.model.predict(own) - result.model.predict(own.assign(town="B"))).y.mean()
    assert shown["A"] - shown["B"] == pytest.approx(moved, rel=0.05)
