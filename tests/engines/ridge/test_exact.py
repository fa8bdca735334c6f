import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import D, problem, refits
from scipy import sparse
from sklearn import model_selection as ms

from weightdecay import sweep_exact
from weightdecay.data.arrays import Layout
from weightdecay.data.rowsets import ShuffledFold
from weightdecay.data.scaling import Options
from weightdecay.data.source import Chunk, StreamSource
from weightdecay.data.splits import forward_folds, make_folds
from weightdecay.engines.ridge import solver, spectrum
from weightdecay.engines.ridge.routes.choice import only
from weightdecay.engines.ridge.scoring import gains

DECAYS = [0, 0.01, 3]
SPLITTERS = {
    "loo": None,
    "shuffled": ms.KFold(4, shuffle=True, random_state=0),
    "consecutive": ms.KFold(3),
    "overlapping": ms.ShuffleSplit(3, test_size=0.4, random_state=0),
    "repeated": ms.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
    "forward": ms.TimeSeriesSplit(2),
    "forward with a gap": ms.TimeSeriesSplit(2, gap=1, max_train_size=5),
    "one split": ms.ShuffleSplit(1, test_size=0.3, random_state=0),
    "each row": ms.LeaveOneOut(),
}


@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@given(
    n=st.integers(12, 24),
    p=st.integers(1, 30),
    n_targets=st.sampled_from([None, 1, 3]),
    splitter=st.sampled_from(list(SPLITTERS)),
    flags=st.tuples(*[st.booleans()] * 3),
)
def test_the_shortcuts_equal_literal_refits(n, p, n_targets, splitter, flags):
    (X, y), cv, (weighted, standardize, intercept) = (
        problem(n, p, n_targets, seed=n * p),
        SPLITTERS[splitter],
        flags,
    )
    w = np.random.default_rng(n).uniform(0.2, 3, n) if weighted else None
    sweep = sweep_exact(X, y, decays=DECAYS, cv=cv, sample_weight=w, standardize=standardize, fit_intercept=intercept)
    splits = cv and list(cv.split(X))
    losses, coefs = refits(X, y, DECAYS, splits, w, standardize, intercept)
    assert_allclose(sweep.valid_loss_by_target, losses, rtol=1e-6)
    assert_allclose(sweep.baseline_loss, refits(X * 0, y, [1], splits, w)[0].mean())
    for index, decay in enumerate(DECAYS):
        model = sweep.model(decay)
        assert_allclose(model.coef, coefs[index].reshape(model.coef.shape), rtol=1e-6, atol=1e-8)
        errors = ((model.predict(X) - y) ** 2).reshape(n, -1).mean(axis=1)
        assert_allclose(sweep.train_loss[index], np.average(errors, weights=w), rtol=1e-6, atol=1e-14)


@pytest.mark.parametrize("convert", [np.ndarray.tolist, np.int64, np.float32])
def test_values_worked_by_hand(convert):
    sweep = sweep_exact(*map(convert, D), decays=[0, 1e-15, 0.25, 1], standardize=False)
    assert_allclose(sweep.valid_loss[:3], [4.002268, 4.002268, 4.307574], atol=1e-6)
    found = [(sweep.model(decay).coef[0], sweep.model(decay).intercept) for decay in sweep.decays]
    assert_allclose(found, [(1.4, 0.9), (1.4, 0.9), (7 / 6, 1.25), (7 / 9, 11 / 6)])
    weighted = sweep_exact(*D, decays=[1 / 7], sample_weight=[1, 2, 1, 3], standardize=False).model()
    assert_allclose([weighted.coef[0], weighted.intercept], [97 / 69, 86 / 69])


@pytest.mark.parametrize("shape", [(30, 4), (12, 60)])
def test_integer_weights_are_repeated_rows_and_order_is_nothing(shape):
    X, y = problem(*shape)
    counts, order = (
        np.random.default_rng(0).integers(0, 4, len(X)),
        np.random.default_rng(1).permutation(len(X)),
    )
    weighted = sweep_exact(X, y, decays=DECAYS, sample_weight=counts)
    repeated = sweep_exact(X.repeat(counts, axis=0), y.repeat(counts), decays=DECAYS)
    for decay in DECAYS:
        assert_allclose(weighted.model(decay).predict(X), repeated.model(decay).predict(X), rtol=1e-8)
    shuffled = sweep_exact(X[order], y[order], decays=DECAYS, sample_weight=counts[order])
    assert_allclose([shuffled.valid_loss, shuffled.valid_se], [weighted.valid_loss, weighted.valid_se], rtol=1e-8)


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("shape", [(30, 8), (12, 20)])
def test_tall_and_wide_routes_agree(shape, cv):
    X, Y = problem(*shape, 2)
    sweeps = []
    for routes in (("Gram", "QR"), ("kernel", "rotated QR")):
        with only(*routes):
            sweeps.append(sweep_exact(X, Y, cv=cv))
    assert [sweep.settings["route"][:4] for sweep in sweeps] == ["tall", "wide"]
    for name in ("decays", "valid_loss", "valid_se", "weight_norm", "dof"):
        assert_allclose(getattr(sweeps[0], name), getattr(sweeps[1], name), rtol=1e-7)


@pytest.mark.parametrize("folds", [None, 4])
@pytest.mark.parametrize("collinear", [False, True])
@pytest.mark.parametrize("rows", [1, 7])
def test_chunk_size_changes_nothing(rows, collinear, folds):
    X, Y = problem(50, 5, 2)
    if collinear:
        X[:, 0], X[:, 1] = X[:, 2], np.arange(50) == 49
    w = np.random.default_rng(0).integers(0, 3, 50) + (np.arange(50) == 49) * 1.0
    whole = Chunk(X, Y, w, range(50))
    parts = [whole.take(slice(start, start + rows)) for start in range(0, 50, rows)]
    source = StreamSource(parts=lambda: parts, n_rows=50, n_features=5, n_targets=2, layout=Layout(None, None, False))
    scheme = folds and make_folds(folds, 50, None, 0, None)
    streamed = solver.solve(source, scheme, Options(True, True), None).sweep
    expected = sweep_exact(X, Y, sample_weight=w, cv=folds)
    assert_allclose([streamed.valid_loss, streamed.valid_se], [expected.valid_loss, expected.valid_se], rtol=1e-9)
    assert_allclose(streamed.scores.sample.residuals, expected.scores.sample.residuals, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"cv": 3}, {"valid": True}])
@pytest.mark.parametrize(("shape", "n_targets"), [((9000, 60), 1), ((500, 40), 60), ((150, 9000), 2)])
def test_threads_and_compressed_gains_change_nothing(shape, n_targets, options, monkeypatch):
    X, Y = problem(*shape, n_targets)
    options = {"valid": problem(*shape, n_targets, seed=1)} if "valid" in options else options
    sweeps = []
    for limit, threads in ((0, "3"), (np.inf, "1")):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        for module in (gains, spectrum):
            monkeypatch.setattr(module, "WORTH_COMPRESSING", limit)
        sweeps.append(sweep_exact(X, Y, **options))
    assert_allclose(sweeps[0].valid_loss_by_target, sweeps[1].valid_loss_by_target, rtol=1e-10)
    for decay in sweeps[0].decays[[0, 50, -1]]:
        quick, plain = (sweep.model(decay).coef for sweep in sweeps)
        assert_allclose(quick, plain, atol=1e-10 * np.abs(plain).max())


def test_standard_errors_degrees_of_freedom_and_the_grid():
    X, y = problem(30, 4)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    s = np.linalg.eigvalsh(Z.T @ Z)
    sweep = sweep_exact(X, y)
    assert_allclose(sweep.decays, [0, *np.geomspace(s[0] / 1000, s[-1] * 1000, 100) / 30])
    assert_allclose(sweep.dof, [np.trace(Z @ np.linalg.solve(Z.T @ Z + 30 * d * np.eye(4), Z.T)) for d in sweep.decays])
    for cv, splitter in ((None, ms.LeaveOneOut()), (5, ms.KFold(5, shuffle=True, random_state=3))):
        units = np.array([refits(X, y, DECAYS, [split])[0][:, 0] for split in splitter.split(X)])
        sweep = sweep_exact(X, y, decays=DECAYS, cv=cv, seed=3, standardize=False)
        assert_allclose(sweep.valid_se, units.std(axis=0, ddof=1) / len(units) ** 0.5)
        assert_allclose(sweep.gain_se, (units - units[:, :1]).std(axis=0, ddof=1) / len(units) ** 0.5, atol=1e-8)


def test_scaling_does_not_leak_from_a_fold_or_a_hold_out():
    X, y = problem(30, 3)
    X[4, 1] = 1000
    splits = list(ms.KFold(5, shuffle=True, random_state=0).split(X))
    assert_allclose(
        sweep_exact(X, y, decays=DECAYS, cv=5).valid_loss,
        refits(X, y, DECAYS, splits, standardize=True)[0][:, 0],
    )
    held = sweep_exact(X[10:], y[10:], decays=DECAYS, valid=(X[:10], y[:10]))
    alone = sweep_exact(X[10:], y[10:], decays=DECAYS)
    assert_allclose(held.valid_loss, [np.mean((alone.model(d).predict(X[:10]) - y[:10]) ** 2) for d in DECAYS])


def rows_of(folds, n):
    return [[np.asarray(part.rows.within(0, n)) for part in (split.train, split.test)] for split in folds.splits]


@pytest.mark.parametrize(("cv", "count"), [(None, 5), (3, 3), ("loo", 7), (ms.GroupKFold(2), 2)])
def test_no_group_is_on_both_sides(cv, count):
    (X, y), groups = problem(40, 3), np.random.default_rng(0).choice(list("abcdefg"), 40)
    splits = rows_of(make_folds(cv, 40, groups, 0, y), 40)
    assert len(splits) == count
    assert not any(set(groups[train]) & set(groups[test]) for train, test in splits)
    sweep = sweep_exact(X, y, decays=DECAYS, cv=cv, groups=groups, standardize=False)
    assert_allclose(sweep.valid_loss, refits(X, y, DECAYS, splits)[0][:, 0])


def test_training_dates_come_first():
    times = np.random.default_rng(0).permutation(np.repeat([10, 11, 12, 20], 3))
    splits = rows_of(forward_folds(times, None), 12)
    assert [(times[train].max(), set(times[test])) for train, test in splits] == [
        (10, {11}),
        (11, {12}),
        (12, {20}),
    ]


def test_training_rows_may_repeat_and_many_folds_need_no_more_memory(monkeypatch):
    X, y = problem(20, 3)
    splits = [(np.r_[0:12, 0:5], np.r_[12:20]), (np.r_[8:20, 9], np.r_[0:8])]
    assert_allclose(
        sweep_exact(X, y, decays=DECAYS, cv=splits, standardize=False).valid_loss,
        refits(X, y, DECAYS, splits)[0][:, 0],
    )
    expected = sweep_exact(X, y, cv=5).valid_loss
    monkeypatch.setattr(solver, "_BLOCK_BYTES", 0)
    assert_allclose(sweep_exact(X, y, cv=5).valid_loss, expected)


def test_shuffled_folds_divide_the_rows_across_windows():
    n = 2**20 + 1000
    found = [ShuffledFold(fold, 3, n, 0).within(start, stop) for fold in range(3) for start, stop in ((0, 77), (77, n))]
    assert np.array_equal(np.sort(np.concatenate(found)), np.arange(n))


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("shape", [(9, 2), (4, 9)])
def test_constant_features_or_targets(shape, cv):
    X, y = problem(*shape)
    flat = sweep_exact(np.full(shape, 0.1), y, cv=cv)
    assert_allclose(flat.valid_loss, flat.baseline_loss)
    assert_allclose(sweep_exact(sparse.csr_array(shape), y, cv=cv).valid_loss, flat.baseline_loss)
    assert_allclose(flat.model().predict(X), y.mean())
    assert_allclose(sweep_exact(X, np.full(len(y), 0.1), cv=cv).model().predict(X), 0.1)
    assert_allclose(sweep_exact(X[:2], y[:2]).valid_loss, (y[0] - y[1]) ** 2)


@pytest.mark.parametrize("cv", [None, 5])
@pytest.mark.parametrize(
    ("n", "p", "n_targets", "n_decays"),
    [(60_000, 8, 1, 100), (40, 60_000, 1, 100), (2000, 20, 500, 200), (400_000, 100, 1, 100)],
)
def test_no_hidden_large_array(n, p, n_targets, n_decays, cv, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    rng = np.random.default_rng(0)
    X, Y = rng.random((n, p)), rng.random((n, n_targets))
    tracemalloc.start()
    sweep_exact(X, Y, decays=np.geomspace(1e-3, 10, n_decays), cv=cv).model()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sample_weight": [1, -1, 1, 1]}, "negative"),
        ({"sample_weight": [0, 0, 0, 0]}, "weight is zero"),
        ({"sample_weight": [0, 0, 1, 0]}, "at least 2 rows"),
        ({"sample_weight": [0, 0, 1, 1], "cv": ms.KFold(2)}, "split . is empty"),
        ({"cv": 5}, r"more folds than there are rows \(4\)"),
        ({"cv": 3, "groups": [1, 1, 2, 2]}, r"more folds than there are groups \(2\)"),
        ({"cv": ms.KFold(5)}, "can't split"),
        ({"cv": [([0, 1], [])]}, "test set of split 0 is empty"),
        ({"cv": "ten"}, "cv must be"),
        ({"cv": 2, "valid": D}, "can't be combined"),
        ({"X": [[1]], "y": [1]}, "one row"),
        ({"X": sparse.eye_array(200_000), "y": np.ones(200_000)}, r"2,2\d\d GB"),
        ({"device": "cuda:99"}, "no usable device"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        sweep_exact(**{"X": D[0], "y": D[1]} | changes)


def test_hitters(shared):
    table = pd.get_dummies(pd.read_csv(shared("data/Hitters.csv")).dropna(), drop_first=True)
    X, y = table.drop(columns="Salary"), table.Salary
    assert_allclose(
        sweep_exact(X, y, decays=[0.24374766133488554, 25.53538897200662]).weight_norm,
        [160.423710177, 24.1706172014],
    )
    assert sweep_exact(X, y).valid_loss.min() ** 0.5 == pytest.approx(338.3, abs=0.1)


def test_prostate(shared):
    table = pd.read_csv(shared("data/prostate.data"), sep="\t", index_col=0)
    X, y, train = table.iloc[:, :8], table.lpsa, table.train == "T"
    X = (X - X.mean()) / X.std()
    sweep = sweep_exact(X[train], y[train], valid=(X[~train], y[~train]), decays=[0, 23.9989 / 67], standardize=False)
    assert_allclose(
        [sweep.model(0).intercept, sweep.model(0).coef[0], *sweep.valid_loss],
        [2.465, 0.680, 0.521, 0.4904],
        atol=5e-4,
    )


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("name", "digits"), [("Norris", 11), ("Longley", 9), ("Filip", 6)])
def test_nist(shared, name, digits, standardize):
    lines = shared(f"data/nist/{name}.dat").read_text().splitlines()
    certified = [
        float(line.split()[1])
        for line in lines[:60]
        if line.split() and line.split()[0][0] == "B" and line.split()[0][1:].isdigit()
    ]
    data = np.loadtxt(lines[60:])
    X = data[:, 1:] ** np.arange(1, 11) if name == "Filip" else data[:, 1:]
    sweep = sweep_exact(X, data[:, 0], decays=[0], standardize=standardize)
    assert_allclose([sweep.model().intercept, *sweep.model().coef], certified, rtol=10.0**-digits)
    assert_allclose(sweep.valid_loss, refits(X, data[:, 0], [0], precise=True)[0][0], rtol=1e-6)
