"""Code for a GPU, on stand-ins that patch PyTorch. Each therefore gets a process of its own."""

import os
import subprocess
import sys

GRAPHS = """
import sys, weightdecay.engines.nets
sys.modules["weightdecay.nets"] = weightdecay.engines.nets  # where the stand-in looks for the planner
import graph_replay, numpy as np, torch
from types import SimpleNamespace
from weightdecay import sweep_torch
from weightdecay.engines.nets.copies import watching

class Net(torch.nn.Linear):
    def __init__(self, kind):
        super().__init__(4, 1)
        self.kind, self.rng, self.inner = kind, np.random.default_rng(0), SimpleNamespace(calls=0)

    def forward(self, X):
        if self.training and self.kind == "generator":
            X = X + self.rng.normal()
        if self.training and self.kind == "counter":
            self.inner.calls += 1
            X = X * (1 + (self.inner.calls > 20))
        return super().forward(X / X.abs().max().item() if self.kind == "sync" else X)

def check(kind):
    X, model = torch.randn(64, 4), Net(kind)
    options = dict(loss=torch.nn.MSELoss(), decays=[0, 1, 2], lr=0.05, batch_size=16, optimizer="sgd")
    found, expected = (sweep_torch(model, (X, X[:, 0]), strategy=each, **options) for each in ("stacked", "loop"))
    np.testing.assert_allclose(found.train_loss, expected.train_loss, rtol=1e-3, atol=1e-7)
    return found.settings.get("no_graph_because", "")

assert [check(kind) for kind in ("generator", "counter", "plain")] == ["", "", ""]
sweep_torch(Net("plain"), (torch.randn(9, 4), torch.randn(9)), loss=torch.nn.MSELoss(), strategy="stacked")
assert graph_replay.LAST[0].graphed
assert "waits for the host" in check("sync")
watching.python_state = lambda *_: []  # as if the state lay where no search finds it
assert "a replay" in check("generator")
"""

CARDS = """
import itertools, strict_tensors, numpy as np, pytest, torch
from scipy import sparse
from weightdecay import sweep_exact, sweep_glm
from weightdecay.engines.glm.fitting import objective

torch.arange = lambda n, device, plain=torch.arange: plain(n).to(device)
for shape in ((3000, 200), (50, 5000)):
    X = sparse.random_array(shape, density=0.01, format="csr", rng=np.random.default_rng(0))
    y = (X @ np.ones(shape[1])).round(1)
    strict_tensors.STATS["largest"] = 0
    np.testing.assert_allclose(sweep_exact(X, y, device="cuda").valid_loss, sweep_exact(X, y).valid_loss, rtol=1e-7)
    assert 0 < strict_tensors.STATS["largest"] < 8 * shape[0] * shape[1] / 10
    np.testing.assert_allclose(
        sweep_exact(X.toarray(), y, device="cuda").mean_gain_se, sweep_exact(X, y).mean_gain_se, rtol=1e-4
    )
X = np.random.default_rng(0).standard_normal((60, 70))
cases = (3, X[:, 0] > 1, "logistic"), (3, X[:, :3].argmax(1), "logistic"), (70, X[:, 0] ** 2, "gamma")
for (width, y, family), objective._LARGEST_ON_HOST in itertools.product(cases, (0, 1000)):
    for cv in ("loo", 3):
        options = dict(family=family, decays=[0.01, 1], cv=cv, sample_weight=np.arange(60) % 3)
        there, here = (sweep_glm(X[:, :width], y, device=device, **options) for device in ("cuda", None))
        np.testing.assert_allclose(there.valid_loss, here.valid_loss, rtol=1e-3)
strict_tensors.KIND[0] = "mps"
with pytest.raises(ValueError, match="float64, which the device 'mps' lacks"):
    sweep_exact(X, y, device="mps")
"""


def run(script, folder):
    environment = os.environ | {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    ended = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    return ended.returncode, ended.stderr


def test_graphs_are_used_only_where_a_replay_equals_a_step(shared):
    assert run(GRAPHS, shared("devices")) == (0, "")


def test_sparse_input_stays_sparse_and_a_card_without_float64_is_refused(shared):
    assert run(CARDS, shared("devices")) == (0, "")
