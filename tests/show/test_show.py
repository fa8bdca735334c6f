import base64
import json
import os
import re
import shutil
import subprocess
import sys
import warnings
from io import BytesIO
from xml.etree import ElementTree

import matplotlib
import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib import pyplot as plt
from nbclient import NotebookClient
from numpy.testing import assert_allclose
from oracles import D, problem

from weightdecay import (
    LivePlot,
    fit_table,
    plot,
    report,
    sweep_exact,
    sweep_sgd,
    sweep_torch,
    synthetic,
    textbook,
)

NAMES = ["<b>x</b>", "[red]", "$a_b$", "=1+1", "_面积", "bell\x07\x1b[2J"]


def chapter(**options):
    (X, y), valid = synthetic()
    return sweep_sgd(
        X, y, valid=valid, decays=[0, 5, 10], lr=0.003, init_std=1, eval_every=5, standardize=False, **options
    )


def test_plot_draws_on_the_callers_axes_and_leaves_settings_alone(tmp_path):
    sweep, (figure, axes) = chapter(), plt.subplots(2, 2)
    settings = dict(matplotlib.rcParams)
    assert plot(sweep, axes) is figure
    report(sweep, tmp_path / "r.html")
    curves, loss, norm, _ = axes.ravel()
    assert curves.get_yscale() == "log"
    assert_allclose([line.get_ydata() for line in curves.lines[3:]], sweep.history.valid_loss.T)
    assert loss.get_xlim()[0] < 0 == loss.get_xticks()[0]
    assert_allclose(norm.lines[0].get_ydata(), sweep.weight_norm)
    assert norm.lines[1].get_xdata()[0] == sweep.best_decay
    assert (dict(matplotlib.rcParams), plt.get_fignums()) == (settings, [figure.number])


@pytest.mark.parametrize(
    "make",
    [
        lambda: sweep_sgd(*D, decays=[0], epochs=1),
        lambda: sweep_sgd(*D, valid=D, decays=[0.1, 30], lr=0.1, epochs=500),
        lambda: sweep_sgd(*D, valid=D, lr=99, decays=[0, 1]),
        lambda: sweep_exact(D[0], np.zeros(4)),
        lambda: sweep_exact(*problem(20, 40, 8)).select("1se", per_target=True),
        lambda: sweep_torch(
            torch.nn.Linear(1, 1),
            D,
            valid=D,
            loss=torch.nn.MSELoss(),
            repeats=2,
            metrics={"mae": torch.nn.L1Loss()},
        ),
    ],
)
def test_every_kind_of_sweep_can_be_drawn_and_reported(make, tmp_path):
    sweep = make()
    with warnings.catch_warnings(action="error"):
        plot(sweep).canvas.draw()
        page = report(sweep, tmp_path / "r.html").read_text("utf-8")
    assert page.index("Verdict") < page.index("Loss by strength") < page.index(f"sweep_{sweep.settings['engine']}(")
    assert ("Loss during training" in page) == (sweep.history is not None)


def test_live_plot_keeps_the_callers_lines():
    ax = plt.subplots()[1]
    (own,) = ax.plot([1, 2], [3, 4])
    live = LivePlot(ax)
    chapter(callback=live)
    sweep = chapter(callback=live, seed=1)
    assert ax.lines[0] is own
    assert_allclose([line.get_ydata() for line in ax.lines[1:4]], sweep.history.train_loss.T)


def hostile():
    X, y = problem(50, len(NAMES))
    return fit_table(pd.DataFrame(X, columns=NAMES).assign(**{"<script>价格</script>": y}), "<script>价格</script>")


def test_names_stay_text(tmp_path, run):
    result = hostile()
    page = (result.save(tmp_path) / "report.html").read_text("utf-8")
    assert not re.search("<b>|<script|\x1b|https?://", page)
    pictures = [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r'base64,([^"]+)', page)]
    assert set(NAMES[:5]) <= {text for picture in pictures for text in picture.itertext()}
    assert all(name in repr(result) for name in NAMES[:5])
    assert "\x1b" not in repr(result)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("make", [lambda: hostile().sweep, lambda: sweep_exact(*problem(30, 5000, 50))])
def test_the_report_fits_a_phone_in_a_real_browser(make, tmp_path):
    assert report(make(), tmp_path / "r.html").stat().st_size < 2e6
    (tmp_path / "phone.html").write_text(
        """<iframe src="r.html" width="360" height="700" onload="const page = this.contentDocument;
        page.querySelectorAll('details').forEach(each => each.open = true);
        document.title = JSON.stringify([page.documentElement.scrollWidth, page.scripts.length,
                                         [...page.images].map(image => image.naturalWidth)])"></iframe>"""
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={tmp_path / 'profile'}",
        (tmp_path / "phone.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=100).stdout
    width, scripts, pictures = json.loads(re.search("<title>(.*)</title>", dom)[1])
    assert (width <= 360, scripts, len(pictures) >= 5, all(pictures)) == (True, 0, True, True)


def test_the_animator_takes_numbers_and_tensors():
    animator = textbook.Animator(xlabel="epochs", yscale="log", xlim=[5, 100], legend=["train", "test"])
    animator.add(5, (1.0, None))
    animator.add(10, (torch.tensor(0.5, requires_grad=True), 2))
    assert [line.get_xydata().tolist() for line in animator.ax.lines] == [[[5, 1], [10, 0.5]], [[10, 2]]]


def test_the_learners_notes_run_without_a_display(shared, tmp_path):
    lines = shared("chapter-notes.txt").read_text("utf-8").splitlines()
    code = "\n".join(line for line in lines if line[:1].isascii() and not line.startswith("%"))
    code = code.replace("from d2l import torch as d2l", "from weightdecay import textbook as d2l")
    environment = {name: value for name, value in os.environ.items() if "DISPLAY" not in name} | {"PYTHONUTF8": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, encoding="utf-8")
    norms = [float(line.split()[-1]) for line in printed.splitlines()]
    assert min(norms[::2]) > 10 > 1 > max(norms[1::2])


def test_a_notebook_shows_each_live_picture_once_and_complete():
    cells = [
        "from weightdecay import textbook as d2l, LivePlot, sweep_sgd",
        "a = d2l.Animator()\nfor x in range(50): a.add(x, x % 2)\nd2l.plt.show()",
        "a.fig",
        "s = sweep_sgd([[0], [1], [2]], [1, 3, 2], callback=LivePlot())",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, timeout=100).execute()
    pictures = [[out["data"]["image/png"] for out in cell.outputs if "data" in out] for cell in notebook.cells]
    assert [len(shown) for shown in pictures] == [0, 1, 1, 1]
    live, final = (plt.imread(BytesIO(base64.b64decode(shown[0]))) for shown in pictures[1:3])
    assert_allclose(
        *(np.sum(image[..., 2] - image[..., 0] > 0.2) for image in (live, final)), rtol=0.05
    )  # the curve's blue
