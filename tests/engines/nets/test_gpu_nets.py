"""Networks on a real card: graphs, stacks and the loop agree, and the caller's state is kept."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from weightdecay import load_sweep, sweep_torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def mlp(middle=nn.Tanh):
    return nn.Sequential(nn.Linear(16, 24), middle(), nn.Linear(24, 2))


class Odd(nn.Linear):
    def __init__(self, kind):
        super().__init__(16, 2)
        self.kind, self.rng = kind, np.random.default_rng(0)

    def forward(self, X):
        if self.kind == "generator" and self.training:
            X = X + self.rng.normal()
        return super().forward(X / X.abs().max().item() if self.kind == "sync" else X)


def convolution(middle=nn.Tanh):
    layers = nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), middle(), nn.Flatten(), nn.Linear(16, 2)
    return nn.Sequential(nn.Unflatten(1, (1, 4, 4)), *layers)


def transformer(dropout):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Unflatten(1, (2, 8)), layer, nn.Flatten(), nn.Linear(16, 2))


def in_bfloat16(model, batch):
    with torch.autocast("cuda", torch.bfloat16):
        return F.cross_entropy(model(batch[0]), batch[1])


def rows(n, seed):
    generator = torch.Generator().manual_seed(seed)
    X = torch.randn(n, 16, generator=generator, device="cpu")
    return X, (X[:, 0] + X[:, 1] * X[:, 2] > 0).long()


TRAIN, VALID = rows(210, 0), rows(100, 1)


def run(model=mlp, train=TRAIN, **options):
    usual = {"valid": VALID, "loss": F.cross_entropy, "decays": [0, 0.1, 1, 3], "lr": 0.01, "epochs": 4}
    return sweep_torch(model, train, **usual | {"device": "cuda"} | options)


@pytest.mark.parametrize(
    ("options", "is_graphed"),
    [
        ({}, True),
        ({"lr_schedule": "cosine", "warmup": 0.2, "clip_grad_norm": 0.5}, True),
        ({"lr_schedule": "linear", "optimizer": "sgd", "optimizer_options": {"momentum": 0.9}}, True),
        ({"lr_schedule": "cosine", "optimizer": "adam", "decays": [0, 0.001, 0.01]}, True),
        ({"lr_schedule": "cosine", "decay_to": "start"}, True),
        ({"lr_schedule": "cosine", "lr": [0.003, 0.01]}, True),
        ({"epochs": None, "max_steps": 33, "eval_every_steps": 5, "keep": "best", "repeats": 2}, True),
        ({"model": lambda: mlp(lambda: nn.Dropout(0.3))}, True),
        ({"model": lambda: nn.Sequential(nn.Dropout(0.1), mlp(lambda: nn.Dropout(0.3, inplace=True)))}, True),
        ({"model": convolution}, True),
        ({"model": lambda: convolution(nn.Dropout)}, True),
        ({"loss": nn.CrossEntropyLoss(torch.tensor([1.0, 3.0]))}, True),
        ({"loss": None, "step": in_bfloat16}, True),
        ({"accumulate": 2}, False),
        ({"model": lambda: Odd("sync")}, False),
        ({"model": lambda: Odd("generator")}, False),
        ({"train": DataLoader(TensorDataset(*TRAIN), 32, shuffle=True)}, False),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_stack_equals_the_loop(options, is_graphed):
    before = torch.cuda.get_rng_state()
    found, expected = run(**options), run(strategy="loop", **options)
    assert torch.equal(torch.cuda.get_rng_state(), before)
    assert_allclose(found.valid_loss, expected.valid_loss, rtol=2e-2 if "step" in options else 1e-3)
    reasons = [text for name, text in found.settings.items() if name.endswith("because")]
    assert (found.settings["strategy"], found.settings["cuda_graphs"]) == ("stacked", is_graphed), reasons


@pytest.mark.parametrize("dropout", [0.0, 0.2])
def test_attention_gives_the_loops_result(dropout):
    found, expected = (run(lambda: transformer(dropout), strategy=each) for each in ("auto", "loop"))
    assert_allclose(found.valid_loss, expected.valid_loss, rtol=1e-3)


def test_the_card_agrees_with_the_cpu_on_losses_and_metrics():
    metrics = {"auc": lambda output, y: roc_auc_score(y, output[:, 1])}
    found, expected = (run(device=device, metrics=metrics) for device in ("cuda", "cpu"))
    assert_allclose(found.valid_loss, expected.valid_loss, rtol=1e-4)
    assert_allclose(found.gain_se, expected.gain_se, rtol=1e-2)
    assert_allclose(found.metrics["auc"].values, expected.metrics["auc"].values, atol=1e-3)


def test_a_search_repeats_and_gives_its_memory_back():
    first = run(lr="auto", decays=None)
    held = torch.cuda.memory_allocated()
    again = run(lr="auto", decays=None)
    assert np.array_equal(first.valid_loss, again.valid_loss, equal_nan=True)
    assert torch.cuda.memory_allocated() <= held + 2**20


@pytest.mark.parametrize("strategy", ["stacked", "loop"])
def test_a_checkpoint_gives_the_bits_of_an_unbroken_call(tmp_path, strategy):
    def stop(progress):
        if progress.done > progress.total / 3:
            raise KeyboardInterrupt

    options = {"model": lambda: mlp(nn.Dropout), "strategy": strategy}
    expected = run(checkpoint=tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path / "broken", callback=stop, **options)
    found = run(checkpoint=tmp_path / "broken", **options)
    assert np.array_equal(found.valid_loss, expected.valid_loss)
    found.save(tmp_path / "saved")
    loaded = load_sweep(tmp_path / "saved", model=mlp(nn.Dropout).to("cuda"))
    torch.testing.assert_close(loaded.model().state_dict(), expected.model().state_dict())


def test_workers_on_cards():
    assert_allclose(run(device=None, devices=["cuda:0", "cuda:0"]).valid_loss, run().valid_loss, rtol=1e-4)


def test_the_card_as_default_device():
    with torch.device("cuda"):
        model, loader = mlp(), DataLoader(TensorDataset(*TRAIN), 32)
        found = [run(model, train, shuffle=False, device=None) for train in (TRAIN, loader)]
    for each in found:
        assert_allclose(each.valid_loss, run(model, shuffle=False).valid_loss, rtol=1e-4)
