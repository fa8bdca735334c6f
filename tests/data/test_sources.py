"""Sparse, mapped, tensor and Dask input give the answer of a dense array in memory."""

import os
import socket
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import torch
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from oracles import houses
from scipy import sparse

from weightdecay import fit_table, sweep_exact
from weightdecay.tables.read import shelf
from weightdecay.tables.read.formats.parsing import Parser

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def thin(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.15)
    X[:, 0] = 1e6 + rng.normal(size=n)
    return (
        X,
        (X - X.mean(axis=0)) @ rng.normal(size=(p, 3)) + rng.normal(size=(n, 3)),
        rng.integers(0, 4, n) * 1.0,
    )


def assert_same(found, expected):
    for name in ("decays", "train_loss", "valid_loss_by_target", "valid_se", "weight_norm", "baseline_loss"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-8, atol=1e-14, err_msg=name)
    assert_allclose(found.model().coef, expected.model().coef, rtol=1e-8, atol=1e-11)


@pytest.fixture(
    params=[
        (n, p, cv, weighted) for n, p in ((300, 20), (40, 700)) for cv, weighted in ((None, 0), (None, True), (4, 1))
    ],
    ids=str,
)
def case(request):
    n, p, cv, weighted = request.param
    X, Y, w = thin(n, p)
    options = {"cv": cv, "sample_weight": w if weighted else None}
    return X, Y, options, sweep_exact(X, Y, **options)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse(case, kind):
    X, Y, options, expected = case
    assert_same(sweep_exact(kind(X), Y, **options), expected)


def test_mapped_from_disk(case, tmp_path):
    X, Y, options, expected = case
    np.save(tmp_path / "X.npy", np.asfortranarray(X))
    assert_same(sweep_exact(np.load(tmp_path / "X.npy", mmap_mode="r"), Y, **options), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_tensors(case, device, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__array__", None)  # as on a card, NumPy can't read a tensor unasked
    X, Y, options, expected = case
    for features in (X, torch.tensor(X, device=device, requires_grad=True), sparse.csr_array(X)):
        assert_same(sweep_exact(features, torch.tensor(Y, device=device), device=device, **options), expected)


def test_dask_arrays_and_frames(case):
    X, Y, options, expected = case
    uneven = da.from_array(X, ((0, 1, 25, 0, len(X) - 26), (7, X.shape[1] - 7)))
    assert_same(sweep_exact(uneven, da.from_array(Y, (11, 2)), **options), expected)
    frames = [dd.from_pandas(pd.DataFrame(values).add_prefix("c"), npartitions=3) for values in (X, Y)]
    sweep = sweep_exact(*frames, **options)
    assert_same(sweep, expected)
    assert sweep.model().feature_names[:2] == ("c0", "c1")


@pytest.mark.parametrize(("n", "p", "scale"), [(100_000, 400, 1), (200, 200_000, 1), (200, 200_000, 1e8)])
def test_sparse_is_never_dense_as_a_whole(n, p, scale, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    rng = np.random.default_rng(0)
    X = sparse.random_array((n, p), density=0.005, format="csr", rng=rng)
    X = sparse.hstack([X, scale * rng.random((n, 1))], format="csr")
    tracemalloc.start()
    sweep = sweep_exact(X, rng.random(n), decays=[0, 1], standardize=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ("careful" in sweep.settings["route"]) == (scale > 1)
    assert peak < 8 * n * p / 2


def late_surprises():
    """A level, a gap, a decimal and a column's true type that all first show in the last rows."""
    frame = houses(900).assign(floor=[*np.resize(["1", "2", "3"], 894), *["basement"] * 6], note="")
    frame = frame.astype({"rooms": object})
    frame.loc[897:, "town"], frame.loc[898, "area"], frame.loc[899, "rooms"] = 'A "new",\ntown', np.nan, 2.5
    frame.loc[890:, "note"] = "let"
    return frame


def assert_same_fit(found, expected):
    assert_same(found.sweep, expected.sweep)
    assert found.model.features == expected.model.features
    assert_allclose(*(fit.model.encoder.fills for fit in (found, expected)), rtol=1e-12)


@pytest.mark.parametrize("options", [{}, {"cv": 4, "weight": "rooms"}, {"time": "sold"}, {"group": "town"}], ids=str)
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "folder"])
def test_a_table_in_many_pieces(name, options, tmp_path, small_pieces):
    frame, path = late_surprises(), tmp_path / name
    expected = fit_table(frame, "price", **options)
    assert "floor=basement" in expected.model.features
    if name == "folder":
        path.mkdir()
        for number, start in ((1, 0), (2, 300), (10, 600)):
            frame[start : start + 300].iloc[:, :: 1 if number < 10 else -1].to_csv(
                path / f"part{number}.csv", index=False
            )
    elif name == "t.parquet":
        frame.astype({"rooms": float}).to_parquet(path, row_group_size=200)
    else:
        frame.to_csv(path, index=False)
    small_pieces()
    assert_same_fit(fit_table(path, "price", **options), expected)


@pytest.fixture
def cluster():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as started:
        yield started


def test_a_table_on_a_cluster(cluster, tmp_path, small_pieces):
    late_surprises().to_csv(tmp_path / "t.csv", index=False)
    expected = [fit_table(tmp_path / "t.csv", "price", cv=cv) for cv in (None, 4)]
    small_pieces()
    for cv, each in zip((None, 4), expected, strict=True):
        assert_same_fit(fit_table(tmp_path / "t.csv", "price", cv=cv, cluster=cluster.scheduler_address), each)


def test_a_worker_that_dies_mid_run_changes_nothing(cluster, tmp_path):
    X, Y, _ = thin(600, 8)

    def end_this_worker_once(block, block_id=None):
        import os

        if block_id == (7, 0) and not (tmp_path / "ended").exists():
            (tmp_path / "ended").touch()
            os._exit(1)
        return block

    with Client(cluster):
        fragile = da.from_array(X, (50, 8)).map_blocks(end_this_worker_once, meta=np.empty((0, 0)))
        assert_same(sweep_exact(fragile, Y), sweep_exact(X, Y))
    assert (tmp_path / "ended").exists()


def test_an_address_with_no_scheduler():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ValueError, match="No Dask scheduler answers"):
            fit_table(houses(), "price", cluster=f"tcp://127.0.0.1:{unused.getsockname()[1]}")


def _edit(row, column, value):
    def apply(frame):
        frame[column] = frame[column].astype(object)
        frame.loc[row, column] = value

    return apply


LATE_CHANGES = {
    "a gap": _edit(880, "a", ""),
    "a row with no target": _edit(880, "y", ""),
    "a level": _edit(880, "side", "middle"),
    "a column that starts out constant": _edit(880, "flat", 2.5),
    "a count that stops counting": _edit(880, "step", 3),
    "a line break in a cell": _edit(880, "side", "left\n"),
}


@pytest.mark.parametrize("disk", [True, False])
@pytest.mark.parametrize("change", LATE_CHANGES)
def test_a_large_table_is_parsed_once_if_there_is_room_on_disk(change, disk, tmp_path, small_pieces, monkeypatch):
    rng, path = np.random.default_rng(0), tmp_path / "t.csv"
    frame = pd.DataFrame(rng.normal(size=(950, 3)).round(3), columns=["a", "b", "y"])
    frame = frame.assign(side=rng.choice(["left", "right"], 950), flat=1.0, step=np.arange(950))
    LATE_CHANGES[change](frame)
    frame[:900].to_csv(path, index=False)
    expected = fit_table(path, "y", test=frame[900:])
    small_pieces()
    monkeypatch.setattr(shelf, "_SPARE_DISK", 0 if disk else np.inf)
    monkeypatch.setattr(shelf, "_is_in_memory", lambda _: False)
    parsed, block = [], Parser.block
    monkeypatch.setattr(Parser, "block", lambda self, *a: parsed.append(self.first_row) or block(self, *a))
    found = fit_table(path, "y", test=frame[900:])
    assert_same_fit(found, expected)
    assert_allclose(found.origin.test.loss, expected.origin.test.loss)
    assert found.origin.summary == expected.origin.summary
    assert (len(parsed) == len(set(parsed))) == disk


def test_a_late_stray_cell_is_named_as_it_is_in_a_small_table(tmp_path, small_pieces):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 3)).round(3), columns=["a", "b", "y"])
    _edit(880, "a", "oops")(frame)
    frame.to_csv(tmp_path / "t.csv", index=False)
    small_pieces()
    with pytest.raises(ValueError, match=r"row 882, column 'a': 'oops' is not a number like"):
        fit_table(tmp_path / "t.csv", "y")


@pytest.mark.parametrize("device", DEVICES)
def test_options_may_be_tensors_too(device, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__array__", None)
    X, Y, w = thin(60, 3)
    X, options = torch.tensor(X).bfloat16(), {"decays": [0.5, 2], "groups": np.arange(60) % 6, "sample_weight": w}
    found = sweep_exact(
        X.to(device), Y, **{name: torch.tensor(value, device=device) for name, value in options.items()}
    )
    assert_same(found, sweep_exact(X.double().numpy(), Y, **options))
    with pytest.raises(ValueError, match="Sparse tensors"):
        sweep_exact(X.to_sparse(), Y, device=device)


def test_a_later_file_may_hold_numbers_where_the_first_has_levels(tmp_path, small_pieces):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["x", "y"])
    frame[:100].assign(town=["north", "south"] * 50).to_csv(tmp_path / "0.csv", index=False)
    frame[100:].assign(town=[1, 2] * 50).to_csv(tmp_path / "1.csv", index=False)
    expected = fit_table(tmp_path, "y")
    small_pieces()
    assert_same_fit(fit_table(tmp_path, "y"), expected)


def test_a_local_cluster_leaves_the_environment_alone(tmp_path):
    houses().to_csv(tmp_path / "t.csv", index=False)
    before = dict(os.environ)
    assert_same_fit(fit_table(tmp_path / "t.csv", "price", cluster="local"), fit_table(houses(), "price"))
    assert os.environ == before


def test_a_frame_that_a_cluster_holds(cluster):
    X, Y, _ = thin(300, 3)
    groups = np.arange(300) % 7
    with Client(cluster):
        frame = dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(y=Y[:, 0], g=groups), npartitions=4)
        frame = frame.sort_values("g").persist()
        found = sweep_exact(frame[["x1", "x2"]].values, frame.y.values, groups=frame.g)
    assert_same(found, sweep_exact(X[:, 1:], Y[:, 0], groups=groups))
