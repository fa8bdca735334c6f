"""Full disks, closed streams, signals and concurrent callers end in the right result or a clear error."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import houses

from weightdecay import RidgeCV, fit_table, sweep_exact, sweep_sgd

posix = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
COMMAND = f"{sys.executable} -m weightdecay"
FULL_DISK = "ulimit -f 10;"  # Python ignores the signal, so a longer write fails as it would on a full disk


@pytest.fixture
def shell(tmp_path):
    houses().to_csv(tmp_path / "t.csv", index=False)
    fit_table(tmp_path / "t.csv", "price", out=tmp_path / "run")
    return lambda line: subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, text=True)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@posix
@pytest.mark.parametrize("out", ["", "--out run"])
def test_a_full_disk_leaves_everything_as_it_was(out, shell, tmp_path):
    before = contents(tmp_path)
    ended = shell(f"{FULL_DISK} {COMMAND} fit t.csv --target price --decay 3 {out}")
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)
    assert "report.html: File too large" in ended.stderr
    assert contents(tmp_path) == before


@posix
def test_a_kernel_that_cannot_be_cached_still_runs(shell, tmp_path):
    (tmp_path / "k.py").write_text(
        "from weightdecay.base.compiling import compiled\nprint(compiled(lambda x: x + 1)(41))"
    )
    assert shell(f"ulimit -f 1; {sys.executable} k.py").stdout == "42\n"


@posix
def test_closed_streams(shell, tmp_path):
    assert shell(f"{COMMAND} predict run t.csv >&-").stderr.startswith("Error: Standard output is closed")
    houses().assign(area=np.nan).to_csv(tmp_path / "gaps.csv", index=False)
    assert shell(f"{COMMAND} predict run gaps.csv 2>&-").stdout.count("\n") == len(houses()) + 1
    assert shell(f"{COMMAND} predict run t.csv | true").stderr == ""


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_draft(number, shell, tmp_path):
    stuck = "import time, weightdecay.cli as c, weightdecay.tables.columns.encoder as t\n"
    stuck += "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    stuck += "t.Encoder.times = lambda *_: [time.sleep(0.1) for _ in range(600)]; c.main()"
    arguments = [sys.executable, "-c", stuck, "predict", "run", "t.csv", "--out", "out/p.csv"]
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE) as child:
        while child.poll() is None and not list(tmp_path.glob("out/.*")):
            time.sleep(0.05)
        child.send_signal(number)
        try:
            assert (child.communicate(timeout=30)[1].strip(), child.returncode) == (b"", 128 + number)
        finally:
            child.kill()
    assert list((tmp_path / "out").iterdir()) == []


def test_a_narrow_terminal_gets_the_scores_in_a_column(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    lines = repr(fit_table(houses(), "price", test=houses(seed=1))).splitlines()
    assert max(map(len, lines)) <= 60
    assert any(line.split()[:2] == ["test", "RMSE"] for line in lines)


def everything(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(20_000, 40))
    y = X[:, 0] + rng.normal(size=len(X))
    sweeps = sweep_exact(X, y), sweep_sgd(X, y, epochs=2), RidgeCV(cv=3).fit(X, y).sweep_
    return np.concatenate([sweep.train_loss for sweep in (*sweeps, fit_table(houses(), "price").sweep)])


def test_calls_from_threads_and_joblib_workers(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    expected = [everything(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(everything, range(4))), expected, rtol=1e-9)
    assert_allclose(joblib.Parallel(2)(map(joblib.delayed(everything), range(4))), expected, rtol=1e-9)


def test_a_damaged_kernel_cache_is_passed_over(tmp_path):
    (tmp_path / "k.py").write_text(
        "from weightdecay.base.compiling import compiled\nprint(compiled(lambda x: x + 1)(41))"
    )
    command, env = [sys.executable, tmp_path / "k.py"], os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(command, env=env, check=True)
    next(tmp_path.rglob("*.nbc")).write_bytes(b"")
    assert subprocess.check_output(command, env=env).strip() == b"42"


def test_ctrl_c_while_a_thread_starts_does_not_block_the_exit():
    script = """
import threading
from weightdecay.base.threads import in_threads
start = threading.Thread.start
def interrupted(thread):
    threading.Thread.start = start
    start(thread)
    raise KeyboardInterrupt
threading.Thread.start = interrupted
try:
    in_threads(abs, [-1])
except KeyboardInterrupt:
    print("stopped")
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=20).strip() == b"stopped"
