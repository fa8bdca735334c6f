"""Features meet their own targets, or the call is refused."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from weightdecay import RidgeCV, report, sweep_exact, sweep_sgd

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(600, 3)), columns=["a", "b", "c"]).assign(key=RNG.integers(0, 40, 600))
FRAME["y"] = FRAME.a - FRAME.b + 0.1 * RNG.normal(size=600)
FRAME["w"] = RNG.uniform(1, 2, 600)
FEATURES = ["a", "b", "c"]
EXPECTED = sweep_exact(FRAME[FEATURES], FRAME.y, decays=[0.01])


def merged(**options):
    keys = dd.from_pandas(pd.DataFrame({"key": np.arange(40), "other": 1.0}), npartitions=2)
    return lambda frame: frame.merge(keys, on="key", **options)


MOVES = {
    "merge": merged(),
    "merge by tasks": merged(shuffle_method="tasks", broadcast=False),
    "merge on disk": merged(shuffle_method="disk", broadcast=False),
    "broadcast merge": merged(broadcast=True),
    "set_index": lambda frame: frame.set_index("key"),
    "sort_values": lambda frame: frame.sort_values("key"),
    "shuffle into one": lambda frame: frame.shuffle("key", npartitions=1),
    "repartition": lambda frame: frame.repartition(npartitions=3),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    dd.from_pandas(FRAME, npartitions=4).to_parquet(folder)
    return folder


@pytest.mark.parametrize("form", [lambda part: part, lambda part: part.values], ids=["frames", "arrays"])
def test_several_parquet_files(files, form):
    frame = dd.read_parquet(files)
    found = sweep_exact(form(frame[FEATURES]), form(frame.y), decays=[0.01], cv=3)
    assert_allclose(found.valid_loss, sweep_exact(FRAME[FEATURES], FRAME.y, decays=[0.01], cv=3).valid_loss)


@pytest.mark.parametrize("move", MOVES)
def test_frames_whose_rows_move(move, files):
    frame = MOVES[move](dd.read_parquet(files))
    X, y = frame[FEATURES], frame.y
    assert_allclose(sweep_exact(X, y, decays=[0.01]).valid_loss, EXPECTED.valid_loss)
    weighted = sweep_exact(FRAME[FEATURES], FRAME.y, decays=[0.01], sample_weight=FRAME.w)
    assert_allclose(sweep_exact(X, y, decays=[0.01], sample_weight=frame.w).valid_loss, weighted.valid_loss)
    assert_allclose(sweep_exact(FRAME[FEATURES], FRAME.y, decays=[0.01], valid=(X, y)).valid_loss, EXPECTED.train_loss)
    assert sweep_sgd(X, y, valid=(X, y), decays=[0], epochs=20).valid_loss[0] < 0.02
    assert_allclose(RidgeCV().fit(X, y).coef_, RidgeCV().fit(FRAME[FEATURES], FRAME.y).coef_)
    whole = frame[[*FEATURES, "y"]].values
    assert_allclose(sweep_exact(whole[:, :3], whole[:, 3], decays=[0.01]).valid_loss, EXPECTED.valid_loss)


@pytest.mark.parametrize("move", [name for name in MOVES if name not in ("repartition", "merge", "broadcast merge")])
def test_inputs_with_plans_of_their_own_are_refused(move):
    frame = MOVES[move](dd.from_pandas(FRAME, npartitions=4))
    X, y = frame[FEATURES], frame.y
    for call in (
        lambda: sweep_exact(X.values, y.values),
        lambda: sweep_exact(2 * X.to_dask_array(lengths=True), y),
        lambda: sweep_exact(X, y.compute().to_numpy()),
        lambda: sweep_exact(X, y, groups=frame.a > 0),
        lambda: sweep_sgd(X.values, y.values),
        lambda: sweep_exact(X.persist(), y),
    ):
        with pytest.raises(ValueError, match=r"frame\.persist"):
            call()
    kept = frame.persist()
    assert_allclose(sweep_exact(kept[FEATURES].values, kept.y.values, decays=[0.01]).valid_loss, EXPECTED.valid_loss)


def test_rows_that_change_between_passes_are_refused():
    rng = np.random.default_rng(0)
    with dask.config.set(scheduler="sync"):
        rows = da.from_array(FRAME[[*FEATURES, "y"]].to_numpy(), (200, 4))
        stirred = rows.map_blocks(lambda block: rng.permutation(block), meta=np.empty((0, 0)))
        assert_allclose(sweep_exact(stirred[:, :3], stirred[:, 3], decays=[0.01]).valid_loss, EXPECTED.valid_loss)
        noisy = rows.map_blocks(lambda block: block + rng.normal(size=block.shape), meta=np.empty((0, 0)))
        with pytest.raises(ValueError, match="read again"):
            sweep_exact(noisy[:, :3], noisy[:, 3])


def test_the_same_labels_in_another_order():
    X, y = FRAME[FEATURES], FRAME.y.sample(frac=1, random_state=0)
    for call in (
        lambda: sweep_exact(X, y),
        lambda: sweep_sgd(X, y),
        lambda: sweep_exact(X, FRAME.y, valid=(X, y)),
        lambda: sweep_exact(X, FRAME.y, sample_weight=y.abs()),
        lambda: sweep_exact(dd.from_pandas(X, npartitions=3), dd.from_pandas(y, npartitions=2, sort=False)),
    ):
        with pytest.raises(ValueError, match="same labels in another order"):
            call()
    assert_allclose(RidgeCV().fit(X, y).coef_, RidgeCV().fit(X.to_numpy(), y.to_numpy()).coef_)
    assert_allclose(sweep_exact(X, FRAME.y.set_axis(X.index + 5), decays=[0.01]).valid_loss, EXPECTED.valid_loss)


def test_a_dask_arrays_name_is_no_columns(tmp_path):
    X, y = da.from_array(FRAME[FEATURES].to_numpy(), 200), da.from_array(FRAME.y.to_numpy(), 200)
    sweep = sweep_exact(X, y, decays=[0.01])
    assert "x2" in report(sweep, tmp_path / "r.html").read_text("utf-8")
    assert_allclose(sweep.model().predict(FRAME[FEATURES]), EXPECTED.model().predict(FRAME[FEATURES]))


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.assign(a=(frame.a - frame.a.mean()) / frame.a.std()),
        lambda frame: frame.merge(pd.DataFrame({"key": np.arange(40), "other": 1.0}), on="key"),
    ],
    ids=["scaled", "looked up"],
)
def test_rows_that_stay_in_their_partitions_need_no_persisting(change):
    frame = change(dd.from_pandas(FRAME, npartitions=4))
    assert_allclose(sweep_exact(frame[FEATURES].values, frame.y.values, decays=[0.01]).valid_loss, EXPECTED.valid_loss)
