import pickle
import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import D, problem
from scipy import sparse

from weightdecay import RidgeCV, Sweep, sweep_exact, sweep_sgd, synthetic
from weightdecay.results.parts import Method, Runs, Scores


def curve(losses, se=None, decays=(0.1, 1, 10, 100), diverged=(False,) * 4):
    zeros = np.zeros(len(losses))
    runs = Runs(decays=np.array(decays, float), train_loss=zeros, weight_norm=zeros, diverged=np.array(diverged))
    scores = Scores(loss=np.array(losses, float), se=None if se is None else zeros + se)
    return Sweep(runs=runs, scores=scores, models=None, method=Method(engine="test"))


def test_rules():
    sweep = curve([1.2, 1.0, 1.05, 1.5], se=0.1)
    assert (sweep.select("1se").best_decay, sweep.best_decay, sweep.notes) == (10, 1, [])
    assert curve([2, 1, 1, 3]).best_decay == 10
    assert curve([2, np.nan, 0, 3], diverged=np.arange(4) == 2).best_decay == 0.1
    with pytest.raises(ValueError, match="standard error"):
        curve([2, 1, 1, 3]).select("1se")
    with pytest.raises(ValueError, match="no metric"):
        sweep.select(metric="accuracy")


def test_the_edge_is_noted_except_at_zero():
    edge, zero = (sweep_exact(*D, decays=decays, standardize=False) for decays in ([0.25, 0.5, 1], [0, 0.25, 0.5, 1]))
    assert edge.best_decay == 0.25
    assert any("lower edge" in note for note in edge.notes)
    assert zero.best_decay == 0
    assert not any("edge" in note or "weaker" in note for note in zero.notes)
    assert "Try stronger" in curve([4, 3, 2, 1]).notes[0]


def test_the_verdict_on_noise_on_plenty_of_rows_and_on_a_clear_gain():
    X, y = problem(2000, 3)
    assert "no better than predicting the mean" in sweep_exact(X, np.random.default_rng(1).normal(size=2000)).notes[0]
    assert "Decay does not help" in sweep_exact(X, y).notes[0]
    assert sweep_exact(*problem(200, 150, noise=1)).notes == []


def test_a_choice_for_each_target():
    X, Y = problem(60, 30, 2)
    Y[:, 1] += np.random.default_rng(1).normal(0, 20, 60)
    chosen = sweep_exact(X, Y).select(per_target=True)
    assert chosen.best_decay[0] < chosen.best_decay[1]
    for target in range(2):
        alone = sweep_exact(X, Y[:, target])
        assert chosen.best_decay[target] == alone.best_decay
        assert_allclose(chosen.model().coef[target], alone.model().coef)
        assert chosen.select("1se", per_target=True).best_decay[target] == alone.select("1se").best_decay


def test_without_held_out_data_nothing_is_chosen():
    sweep = sweep_sgd(*D, decays=[1, 0, 1])
    assert (sweep.decays.tolist(), sweep.best_decay, sweep.valid_loss) == ([0, 1], None, None)
    with pytest.raises(ValueError, match="valid="):
        sweep.model()
    with pytest.raises(ValueError, match="nearest strength is 1"):
        sweep.model(0.9)


@pytest.mark.parametrize("shape", [(30, 3), (10, 30)])
def test_frames_are_matched_by_name_and_sweeps_pickle(shape):
    X, y = problem(*shape)
    frame = pd.DataFrame(X).add_prefix("f")
    sweep = pickle.loads(pickle.dumps(sweep_exact(frame, y)))
    assert_allclose(sweep.model().predict(frame.iloc[:, ::-1].assign(extra="x")), sweep.model().predict(X))
    with pytest.raises(ValueError, match="f1"):
        sweep.model().predict(frame.drop(columns="f1"))


def test_tables():
    sweep = sweep_exact(*problem(40, 20))
    frame = sweep.to_frame()
    assert frame.decay[frame.chosen].tolist() == [sweep.best_decay]
    assert len(frame) == 101 > 20 > len(repr(sweep).splitlines())
    (row,) = (line for line in repr(sweep).splitlines() if line.endswith("chosen"))
    assert_allclose(sweep.model(float(row.split()[0])).coef, sweep.model().coef)
    assert "<td>chosen</td>" in sweep._repr_html_()


def test_synthetic_data():
    (X, y), (X_test, _) = synthetic(n_train=20_000, n_features=10, weight=2, bias=3, noise=0.5)
    assert X_test.shape == (100, 10)
    residual = y - 2 * X.sum(axis=1)
    assert_allclose([residual.mean(), residual.std(), X.std()], [3, 0.5, 1], atol=0.02)


def test_the_import_and_help_load_nothing_heavy():
    script = """
import sys
from weightdecay.cli.app import app
for command in ([], ["demo"], ["train"], ["fit"], ["predict"]):
    app([*command, "--help"], standalone_mode=False)
assert not {"numpy", "pandas", "numba", "matplotlib", "torch", "sklearn", "scipy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize("engine", [sweep_exact, sweep_sgd])
def test_the_gain_over_the_mean_has_a_paired_standard_error(engine):
    X, y = problem(900, 3)
    sweep = engine(X[:400], y[:400], valid=(X[400:], y[400:]), decays=[0.5])
    differences = (y[400:] - y[:400].mean()) ** 2 - (y[400:] - sweep.model().predict(X[400:])) ** 2
    assert_allclose(sweep.mean_gain_se, differences.std(ddof=1) / 500**0.5)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, lambda X: da.from_array(X, (30, 50))])
def test_the_array_calls_stay_literal_and_say_when_rows_repeat(store):
    X, y = (np.concatenate([part, part]) for part in problem(40, 50))
    sweep = sweep_exact(store(X), y)
    assert sweep.valid_loss[0] < 1e-12 and "about 40 of 80 are copies" in sweep.notes[0]
    assert not any("copies" in note for note in sweep_exact(store(X), y, groups=np.arange(80) % 40).notes)


def test_decay_0_on_wide_data_is_called_a_regulariser():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 500)) + rng.normal(size=(30, 500))
    assert "smallest-norm fit" in sweep_exact(X, X.sum(axis=1), decays=[0, 1, 10]).notes[0]


def test_a_choice_for_each_target_uses_the_metric_or_refuses():
    X, Y = problem(60, 30, 2)
    Y[:, 1] += np.random.default_rng(1).standard_t(1, 60)
    options = {"alphas": np.geomspace(0.01, 1e4, 30), "scoring": "neg_median_absolute_error"}
    fitted = RidgeCV(alpha_per_target=True, **options).fit(X, Y)
    assert_allclose(fitted.sweep_.select(per_target=True, metric="score").best_decay * 60, fitted.alpha_)
    assert not np.allclose(fitted.sweep_.select(per_target=True).best_decay * 60, fitted.alpha_)
    with pytest.raises(ValueError, match="one value for all targets"):
        RidgeCV(**options).fit(X, Y).sweep_.select(per_target=True, metric="score")


def test_a_decay_as_it_is_printed_names_its_model():
    sweep = sweep_exact(*problem(40, 20))
    for digits in (3, 4):
        assert [sweep.index_of(float(f"{decay:.{digits}g}")) for decay in sweep.decays] == list(range(101))


def test_the_verdict_says_what_the_1se_rule_gives_up():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    sweep = sweep_exact(X, X[:, 0] + 10 * (np.arange(300) < 3) * 3)
    (note,) = sweep.select("1se").notes
    assert "gives up all of the gain" in note and f"against {sweep.valid_loss.min() ** 0.5:.4g}" in note
    assert "1se" not in " ".join(sweep.notes + sweep_exact(X, X[:, 0] + rng.normal(size=300)).select("1se").notes)


def test_a_few_wild_errors_without_decay_are_not_called_no_difference():
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 6, 50)
    sweep = sweep_exact(
        np.exp(-((x[:, None] - np.linspace(0, 6, 30)) ** 2) / 0.1), np.sin(2 * x) + rng.normal(0, 0.3, 50)
    )
    assert sweep.valid_loss[0] - sweep.valid_loss.min() < 2 * sweep.gain_se[sweep.best_index[0]]
    assert sweep.notes[0].startswith("Decay helps")
