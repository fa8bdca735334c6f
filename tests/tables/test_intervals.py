"""Prediction intervals cover what they say, and widen where the errors do."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from weightdecay import fit_table, load_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def table(n_rows, seed):
    """The noise grows with `b`, which the mean doesn't depend on."""
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(0, 1, (2, n_rows))
    return pd.DataFrame({"a": a, "b": b, "y": 5 * a + (0.1 + b) * rng.standard_t(5, n_rows)})


def covered(model, new, level, target="y"):
    found = model.predict(new, interval=level)
    assert (found[f"{target} low"] <= found[target]).all() and (found[target] <= found[f"{target} high"]).all()
    return new[target].between(found[f"{target} low"], found[f"{target} high"])


@pytest.mark.parametrize("options", [{}, {"cv": 4}, {"terms": "curves"}, {"time": "b"}])
def test_coverage_overall_and_by_the_noise(options):
    model, new = fit_table(table(6000, 0), "y", **options).model, table(9000, 1)
    new = new[new.b > 0.2]  # the first period is never held out
    for level in (0.5, 0.9, 0.99):
        assert covered(model, new, level).mean() == pytest.approx(level, abs=0.12 * (level * (1 - level)) ** 0.5)
    assert covered(model, new, 0.9).groupby(pd.qcut(new.b, 3), observed=True).mean().between(0.86, 0.94).all()


def test_small_tables_cover_on_average():
    new = table(500, 99)
    assert 0.88 < np.mean([covered(fit_table(table(30, seed), "y").model, new, 0.9) for seed in range(40)]) < 0.94


def test_amounts_with_an_exposure():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=6000), "e": rng.uniform(1, 9, 6000)})
    frame["y"] = rng.gamma(2, frame.e * np.exp(frame.a))
    model = fit_table(frame[:3000], "y", family="gamma", exposure="e").model
    assert covered(model, frame[3000:], 0.9).mean() == pytest.approx(0.9, abs=0.025)
    assert model.predict(frame, 0.99)["y low"].min() >= 0


def test_many_zeros_are_covered_at_every_risk():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=8000), "e": rng.uniform(0.1, 1, 8000)})
    frame["y"] = rng.gamma(rng.poisson(0.1 * frame.e * np.exp(frame.a / 2)), 900)
    model, new = fit_table(frame[:4000], "y", family="tweedie", exposure="e").model, frame[4000:]
    risk = pd.qcut(model.predict(new).y, 20)
    assert covered(model, new, 0.9).groupby(risk, observed=True).mean().min() > 0.8


def test_the_order_of_rows_changes_nothing():
    frame = table(9000, 0)
    models = [fit_table(each, "y").model for each in (frame, frame[::-1])]
    assert_allclose(*(model.predict(frame[:50], 0.9) for model in models), atol=1e-9)


@pytest.mark.parametrize("command", ["fit", "train"])
def test_the_command(run, command):
    table(400, 0).assign(z=lambda frame: frame.a + frame.y).to_csv("t.csv", index=False)
    run(command, "t.csv", "--target", "y", "--target", "z", "--out", "o")
    run("predict", "o", "t.csv", "--interval", "0.8", "--keep", "y", "--out", "p.csv")
    found = pd.read_csv("p.csv")
    assert list(found) == ["y", "y (predicted)", "y low", "y high", "z", "z low", "z high"]
    assert 0.7 < found.y.between(found["y low"], found["y high"]).mean() < 0.92


def test_refusals():
    frame = table(12, 0)
    model = fit_table(frame, "y").model
    for level, complaint in (90, "between 0 and 1"), (0.95, "at most 0.846"):
        with pytest.raises(ValueError, match=complaint):
            model.predict(frame, interval=level)
    with pytest.raises(ValueError, match="probabilities"):
        fit_table(frame.assign(y=frame.a > 0.5), "y").model.predict(frame, interval=0.9)
    with pytest.raises(ValueError, match="Refit"):
        load_model(Path(__file__).with_name("model-v1.json")).predict(frame, interval=0.9)


def test_house_prices(shared):
    frame = pd.read_csv(shared("data/kc_house_data.csv")).sample(frac=1, random_state=0)
    model, new = fit_table(frame[:16_000], "price").model, frame[16_000:]
    inside = covered(model, new, 0.9, "price")
    assert 0.88 < inside.mean() < 0.93
    assert inside.groupby(pd.qcut(model.predict(new).price, 3), observed=True).mean().min() > 0.85
