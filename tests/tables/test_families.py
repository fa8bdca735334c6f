"""Classes, counts and amounts in tables."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from glm_oracle import draw
from numpy.testing import assert_allclose

from weightdecay import fit_table, load_model, sweep_glm


def table(labels, n_rows=120, seed=0):
    X, y = draw(seed, "logistic", n_rows, 2, n_classes=len(labels))
    return pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": pd.Series(labels).iloc[y].reset_index(drop=True)})


def claims(n_rows=200):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(40, 10, n_rows), "years": rng.gamma(2, size=n_rows)})
    return frame.assign(n=rng.poisson(frame.years * np.exp((frame.age - 40) / 8)))


def said(result):
    return " ".join(result.origin.summary + result.sweep.notes)


@pytest.mark.parametrize(
    "labels",
    [["No", "Yes"], [False, True], [1, 2], [0.5, 2.5], ["None", "mild", "severe"], pd.Categorical([2, 10, 33])],
)
def test_classes_are_found_and_come_back_as_they_were(labels, tmp_path):
    frame = table(labels)
    result = fit_table(frame, "y", decays=[0.01, 1], out=tmp_path)
    assert "Fitted logistic regression" in said(result) and result.origin.n_rows == 120
    expected = sweep_glm(frame[["a", "b"]], frame.y, decays=[0.01, 1])
    assert_allclose(result.sweep.valid_loss, expected.valid_loss, rtol=1e-4)
    found = load_model(tmp_path).predict(frame.drop(columns="y"))
    assert found.y.tolist() == expected.model().predict(frame).tolist()
    assert found.y.dtype.kind == np.asarray(frame.y).dtype.kind
    assert_allclose(
        found[[f"y={label}" for label in expected.model().classes]], expected.model().predict_proba(frame), 1e-5
    )


def test_order_blocks_and_containers_change_nothing(tmp_path, small_pieces):
    frame = table(["b", "a", "c"], 400).assign(town=np.array(list("PQR"))[np.arange(400) % 3])
    options = {"decays": [0.01, 0.1], "cv": 3}
    expected = fit_table(frame, "y", **options)
    frame.sample(frac=1, random_state=0).to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    frame.sort_values("y").to_parquet(tmp_path / "t.parquet", index=False)
    small_pieces(400)
    for name in ("t.csv", "t.parquet"):
        found = fit_table(tmp_path / name, "y", **options)
        assert_allclose(found.sweep.valid_loss, expected.sweep.valid_loss, rtol=1e-6)
        assert_allclose(found.model.coef, expected.model.coef, atol=1e-6)
        assert found.sweep.notes == expected.sweep.notes


def test_spellings_and_gaps_in_a_target():
    frame = table(["no", "yes"])
    messy = frame.assign(y=frame.y.mask((frame.index % 5 == 0) & (frame.y == "yes"), "Y").mask(frame.index < 3, "NA"))
    assert fit_table(messy, "y", decays=[1]).model.classes.tolist() == ["no", "yes"]
    frame = table(["cat", "dog", "unknown"])
    assert "Took 'unknown' in the target as a gap. To make classes of them, use --verbatim." in said(
        fit_table(frame, "y", decays=[1])
    )
    assert len(fit_table(frame, "y", verbatim="y", decays=[1]).model.classes) == 3
    assert len(fit_table(table(["cat", "dog", "None"]), "y", missing={"y": "None"}, decays=[1]).model.classes) == 2


@pytest.mark.parametrize(
    ("labels", "family"),
    [
        (["None", "no", "yes"], "auto"),
        (["1", "2", "None"], "logistic"),
        (["1", "2", "None"], "auto"),
        (["1.1", "1.10", "1.2"], "logistic"),
        (["01", "02", "10"], "auto"),
    ],
)
def test_no_class_is_lost_or_respelt(labels, family, tmp_path):
    table(labels).to_csv(tmp_path / "t.csv", index=False)
    for data in (tmp_path / "t.csv", table(labels)):
        assert set(fit_table(data, "y", family=family, decays=[1]).model.classes) == set(labels)


def test_nil_in_a_file_of_counts_is_not_dropped(tmp_path):
    table(["nil", "1", "2", "5"]).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match="'nil' may mean 0 or a gap"):
        fit_table(tmp_path / "t.csv", "y", family="poisson")
    assert "No y is 0" in said(fit_table(tmp_path / "t.csv", "y", family="poisson", missing="nil"))


def test_the_family_can_be_overruled():
    assert fit_table(table([1, 2, 3]), "y").model.family.name == "gaussian"
    for option in ({"family": "logistic"}, {"categorical": "y"}):
        assert fit_table(table([1, 2, 30]), "y", decays=[1], **option).model.classes.tolist() == [1, 2, 30]
    assert "use fit with --family logistic" in said(fit_table(table([0, 1]), "y", family="gaussian"))


def test_the_commands_on_classes(run):
    frame = table(["=1+1", "b,c"], 200)
    frame[:150].to_csv("t.csv", index=False)
    frame[150:].to_csv("test.csv", index=False)
    screen = run("fit", "t.csv", "--target", "y", "--test", "test.csv", "--out", "m").out
    assert all(word in screen for word in ("log loss", "accuracy", "AUC", "base rate", "±", "odds ratio"))
    page = Path("m/report.html").read_text("utf-8")
    assert all(word in page for word in ("Held-out calibration", "Held-out confusion table", "odds ratios that matter"))
    written = pd.read_csv(io.StringIO(run("predict", "m", "test.csv", "--keep", "y").out))
    assert list(written) == ["y", "y (predicted)", "y==1+1", "y=b,c"] and set(written["y (predicted)"]) == {
        "'=1+1",
        "b,c",
    }
    found = run("fit", "t.csv", "--target", "y", "--test", "test.csv", "--json").json
    assert_allclose(found["test_accuracy"], np.mean(written.y == written["y (predicted)"]))
    own = np.where(written.y == "b,c", written["y=b,c"], written["y==1+1"])
    assert_allclose(found["test_loss"]["y"], -np.log(own).mean())
    assert found["classes"] == ["=1+1", "b,c"] and len(found["auc"]) == len(found["decays"])


def test_counts_with_an_exposure(tmp_path):
    frame = claims()
    options = {"family": "poisson", "exposure": "years", "decays": [0.01, 1]}
    result = fit_table(frame[:150], "n", test=frame[150:], out=tmp_path, **options)
    expected = sweep_glm(frame[["age"]][:150], frame.n[:150], **options | {"exposure": frame.years[:150]})
    assert result.model.features == ["age"]
    assert_allclose(result.sweep.valid_loss, expected.valid_loss, rtol=1e-4)
    means = load_model(tmp_path).predict(frame[150:]).n
    assert_allclose(means, expected.model().predict(frame[150:], frame.years[150:]), rtol=1e-6)
    assert_allclose(result.origin.test.metrics["rmse"].values, np.mean((means - frame.n[150:]) ** 2) ** 0.5)
    with pytest.raises(ValueError, match="years"):
        result.model.predict(frame[["age"]])


@pytest.mark.parametrize(("change", "family"), [(1, "poisson"), (1.37, "tweedie"), (None, "gamma")])
def test_negative_predictions_name_a_family_that_does_better(change, family):
    frame = claims().drop(columns="years")
    frame["n"] = frame.n + 0.5 if change is None else frame.n * change
    plain = fit_table(frame, "n")
    assert f"try fit with --family {family}" in said(plain)
    followed = fit_table(frame, "n", family=family).sweep
    assert followed.metrics["rmse"].values[followed.lowest_index] < plain.sweep.valid_loss.min() ** 0.5


def test_a_leak_and_copies_are_found_among_classes():
    frame = table(["a", "b", "c"])
    assert "follows almost exactly from code" in said(fit_table(frame.assign(code=frame.y + "!"), "y", decays=[1]))
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.standard_normal((40, 60))).add_prefix("x").assign(y=rng.choice(["p", "q"], 40))
    for cv in ("loo", 4):
        assert fit_table(pd.concat([noise, noise]), "y", cv=cv).sweep.valid_loss.min() > 0.55


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (table(["a", "b"]).assign(y="a"), {}, "only one class"),
        (table(["a", "b"]).assign(y=[f"id{row}" for row in range(120)]), {}, "120 classes in 120 rows"),
        (table(["a", "b"]), {"family": "poisson"}, "holds classes"),
        (table(["a", "b"]), {"test": table(["a", "c"], seed=1)}, "column 'y': no training row has this class"),
        (table([0, -1, 2]), {"family": "poisson"}, r"row \d+, column 'y': the poisson family"),
        (table([0, 1, 2]), {"family": "gamma"}, "above 0"),
        (table([0, 1, 2]).assign(e=0), {"family": "poisson", "exposure": "e"}, "column 'e': an exposure"),
        (table(["nil", "1", "2"]), {"family": "poisson"}, "'nil' may mean 0 or a gap"),
        (table([0, 1]).assign(y=["no claim"] * 80 + list(range(100, 140))), {}, "40 different numbers, and 'no claim'"),
        (
            table([0, 1, 2]).assign(e=np.r_[[999] * 9, np.linspace(0.1, 1, 111)]),
            {"family": "poisson", "exposure": "e"},
            "999",
        ),
        (table([0, 1, 2]), {"exposure": "a"}, "goes with"),
        (table([0, 1, 2]), {"family": "binomial"}, "logistic"),
    ],
)
def test_bad_input_is_named(frame, options, message):
    with pytest.raises(ValueError, match=message):
        fit_table(frame, "y", **options)


@pytest.mark.parametrize(
    "damage",
    [
        {"classes": ["a"]},
        {"classes": ["a", "b"]},
        {"classes": ["a", 1, "c"]},
        {"family": "gamma"},
        {"exposure": "a"},
        {"power": 1.5},
    ],
)
def test_a_damaged_model_of_classes_is_refused(damage, tmp_path):
    content = json.loads(fit_table(table(["a", "b", "c"]), "y", decays=[1]).model.to_json())
    (tmp_path / "model.json").write_text(json.dumps(content | damage))
    with pytest.raises(ValueError, match="damaged"):
        load_model(tmp_path)


@pytest.mark.parametrize(("family", "power"), [("gamma", 2), ("tweedie", 1.5)])
def test_an_exposure_is_the_weight_of_the_rate(family, power):
    from sklearn.linear_model import TweedieRegressor

    frame = claims().assign(cost=lambda rows: 70.0 * rows.n + (family == "gamma"))
    oracle = TweedieRegressor(power=power, alpha=0, solver="newton-cholesky", tol=1e-12)
    oracle.fit(frame[["age"]], frame.cost / frame.years, sample_weight=frame.years)
    expected = oracle.predict(frame[["age"]]) * frame.years
    model = fit_table(frame, "cost", family=family, exposure="years", drop="n", decays=[0]).model
    assert_allclose(model.predict(frame).cost, expected, 1e-6)
    sweep = sweep_glm(frame[["age"]], frame.cost, family=family, exposure=frame.years, decays=[0])
    assert_allclose(sweep.model().predict(frame[["age"]], frame.years), expected, 1e-6)


def test_what_an_actuary_may_forget():
    frame = claims().rename(columns={"years": "Exposure"})
    frame["cost"] = frame.n * np.random.default_rng(1).gamma(1, 500, len(frame))
    notes = said(fit_table(frame, "n", family="poisson"))
    assert "Whether n is 0 follows almost exactly from cost" in notes and "--exposure Exposure" in notes
    assert "away" not in said(fit_table(frame, "n", family="poisson", drop="cost"))
    assert "any follows almost exactly from cost" in said(fit_table(frame.assign(any=frame.n > 0), "any", drop="n"))
    with_zeros, without = (fit_table(each, "cost", family="gamma", weight="n") for each in (frame, frame[frame.n > 0]))
    assert_allclose(with_zeros.model.predict(frame), without.model.predict(frame), 1e-6)


def test_unknown_is_not_the_opposite_of_no():
    frame = table(["x", "y"]).assign(default=["no", "no", "unknown"] * 40)
    result = fit_table(frame, "y")
    assert "opposite" not in said(result)
    with pytest.warns(UserWarning, match="unseen level"):
        result.model.predict(frame.assign(default="yes"))


def test_stratified_folds_claim_no_certainty():
    X = np.random.default_rng(0).normal(size=(500, 2))
    accuracy = sweep_glm(X, np.arange(500) < 10, cv=5, decays=[1]).metrics["accuracy"]
    assert accuracy.se[0] == pytest.approx((0.02 * 0.98 / 499) ** 0.5)
