"""Sparse data, a table larger than it is allowed to hold, and Dask workers: 100 strengths, leave-one-out."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from commands import write_table
from scipy import sparse
from sklearn.linear_model import RidgeCV
from timing import best_time, duration, header, ratio, row, wanted, with_deadline

from weightdecay import sweep_exact

DECAYS = np.geomspace(1e-4, 1e2, 100)
TABLE_BYTES = 4e9
LONGEST = 45  # seconds, after which scikit-learn is stopped


def sparse_case(label, n, p, density, target):
    rng = np.random.default_rng(0)
    X = sparse.random_array((n, p), density=density, format="csr", rng=rng)
    y = X @ rng.standard_normal(p) + rng.standard_normal(n)
    ours, sweep = best_time(lambda: sweep_exact(X, y, decays=DECAYS, standardize=False), budget=8)
    np.testing.assert_allclose(
        sweep.valid_loss.min(), -RidgeCV([n * sweep.best_decay]).fit(X, y).best_score_, rtol=1e-6
    )
    finished = with_deadline(lambda: best_time(lambda: RidgeCV(n * DECAYS).fit(X, y).alpha_, 8)[0], LONGEST)
    peer, bound = finished or LONGEST, "" if finished else "over "
    row(label, f"{duration(ours)}, {bound}{ratio(peer, ours)} scikit-learn's {bound}{duration(peer)}", target)
    tracemalloc.start()
    sweep_exact(X, y, decays=DECAYS, standardize=False)
    row("The same, peak memory", f"{tracemalloc.get_traced_memory()[1] / (8 * n * p):.0%} of a dense copy", "no copy")
    tracemalloc.stop()


def table_on_disk(label):
    with tempfile.TemporaryDirectory() as folder:
        if shutil.disk_usage(folder).free < 1.5 * TABLE_BYTES:
            row(label, "skipped: too little free disk", "")
            return
        path = write_table(Path(folder, "t.csv"), 100_000, 50)
        lines = [line.rpartition(b",")[0] for line in path.read_bytes().splitlines()[1:]]
        with path.open("ab") as stream:
            while stream.tell() < TABLE_BYTES:  # with new targets, so that no row is a copy
                targets = np.random.default_rng(stream.tell()).standard_normal(len(lines))
                stream.writelines(b"%b,%.6f\n" % pair for pair in zip(lines, targets.tolist(), strict=True))
        reading, n_rows = best_time(lambda: sum(map(len, pd.read_csv(path, chunksize=100_000))))
        for cv, passes in (("loo", 2), ("5", 1)):
            command = [sys.executable, "-m", "weightdecay", "fit", "t.csv", "--target", "y", "--cv", cv, "--json"]
            start, resident = time.perf_counter(), 0
            with psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
                while child.poll() is None:
                    resident = max(resident, child.memory_info().rss)
                    time.sleep(0.02)
                seconds = time.perf_counter() - start
                assert json.load(child.stdout)["n_rows"] == n_rows
            reads = f"{seconds / (passes * reading):.2f}× the time of {passes} × {duration(reading)} in pandas"
            row(f"{label}, `--cv {cv}`", f"{duration(seconds)}, {reads}; {resident / 1e9:.2f} GB", "1.5×; 1 GB")


def workers(label):
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    def measure(n_workers, n, p=200, rows=50_000):
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
        with LocalCluster(n_workers=n_workers, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
            X = da.random.default_rng(0).standard_normal((n, p), chunks=(rows, p))
            X, y = client.persist([X, X[:, 0] + X[:, 1] ** 2])
            wait([X, y])
            seconds, sweep = best_time(lambda: sweep_exact(X, y, decays=DECAYS, standardize=False), budget=4)
            before = psutil.net_io_counters().bytes_sent
            sweep_exact(X, y, decays=DECAYS, standardize=False)
            return seconds, (psutil.net_io_counters().bytes_sent - before) / 1e6, sweep.valid_loss

    (one, _, expected), (two, traffic, found) = measure(1, 2_000_000), measure(2, 2_000_000)
    np.testing.assert_allclose(found, expected, rtol=1e-8)
    row(f"{label}, 2,000,000 × 200", f"{duration(two)}, {ratio(one, two)} one worker's {duration(one)}", "1.7×")
    _, fewer, _ = measure(2, 200_000, rows=5_000)
    row("The same, traffic", f"{traffic:.1f} MB; {fewer:.1f} MB for a tenth of the rows in as many chunks", "flat")
    row("One worker, per chunk of 50,000 × 1,000", duration(measure(1, 200_000, p=1000)[0] / 4), "")


if __name__ == "__main__":
    header("Work", "Result", "Target")
    if wanted(label := "A 4 GB CSV"):
        table_on_disk(label)
    for n, p, density, target in ((3_000, 200_000, 0.001, "2×"), (200_000, 2_000, 0.01, "5×")):
        if wanted(label := f"Sparse {n:,} × {p:,}, {density:.1%} filled"):
            sparse_case(label, n, p, density, target)
    if wanted(label := "Dask, two one-thread workers"):  # last, as Dask leaves this process limited to one thread
        workers(label)
