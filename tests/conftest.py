import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import pytest

matplotlib.use("Agg")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # PyTorch's idle threads would spin on the other worker's core

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture
def shared():
    """Finds a file that is kept outside the project, or skips the test."""

    def find(name):
        if not (SHARED / name).exists():
            pytest.skip(f"{name} is not beside this checkout")
        return SHARED / name

    return find


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture
def small_pieces(monkeypatch):
    """A call makes small tables read as large ones do: in many blocks, and not kept in memory."""
    from weightdecay.tables.read import shelf, table

    def shrink(cells=1500):
        monkeypatch.setattr(table, "PIECE_CELLS", cells)
        monkeypatch.setattr(shelf, "KEPT_BYTES", 0)

    return shrink


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in this process and in an empty folder."""
    from weightdecay.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "110")

    def command(*arguments, expect=0):
        monkeypatch.setattr(sys, "argv", ["weightdecay", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert ended.value.code == expect, printed.err
        parsed = json.loads(printed.out) if "--json" in arguments and expect == 0 else None
        return SimpleNamespace(out=printed.out, err=printed.err, json=parsed)

    return command
