"""Checkpoints, interruptions, saved sweeps and workers."""

import json
import os
import random
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from weightdecay import load_sweep, plot, report, sweep_exact, sweep_glm, sweep_sgd, sweep_torch
from weightdecay.engines.nets import plan


def call(kind="stacked", **changes):
    torch.manual_seed(0)
    X = torch.randn(60, 4)
    y = (X[:, 0] + torch.randn(60) > 0).long()
    model = nn.Sequential(
        nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(0 if kind == "threads" else 0.2), nn.Linear(8, 2)
    )
    options = {"model": model, "train": (X[:40], y[:40]), "valid": (X[40:], y[40:]), "loss": F.cross_entropy}
    options |= {"decays": [0, 1, 4], "lr": 0.05, "batch_size": 8, "max_steps": 12, "eval_every_steps": 3}
    options |= {
        "stacked": {"strategy": "stacked", "keep": "best", "accumulate": 2, "warmup": 2, "metrics": "accuracy"},
        "threads": {"max_steps": None, "eval_every_steps": None, "epochs": 4},
        "loader": {
            "train": DataLoader(TensorDataset(X[:40], y[:40]), 8, shuffle=True),
            "loss": lambda output, y: F.cross_entropy(output * (1 + output.requires_grad * random.random()), y),
            "scheduler": lambda optimizer, steps: torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, steps),
            "repeats": 2,
            "patience": 2,
        },
    }[kind]
    return options | changes


def stopping_after(count, stop=None):
    seen = []

    def callback(event):
        seen.append(event)
        if len(seen) == count:
            raise stop() if stop else KeyboardInterrupt

    return callback


def assert_same_bits(found, expected):
    for name in ("train_loss", "valid_loss", "weight_norm", "gain_se"):
        assert_array_equal(getattr(found, name), getattr(expected, name))
    assert_array_equal(found.history.valid_loss, expected.history.valid_loss)
    for decay in expected.decays:
        torch.testing.assert_close(found.model(decay).state_dict(), expected.model(decay).state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["stacked", "threads", "loader"])
def test_stopping_at_every_evaluation_loses_nothing(tmp_path, monkeypatch, kind):
    if kind == "threads":
        monkeypatch.setattr(plan, "_STACKS_ON_CPU", 0)
    events = []
    expected = sweep_torch(**call(kind), checkpoint=tmp_path / "unbroken", callback=events.append)
    for _ in events:  # so each call gets one evaluation further
        with pytest.raises(KeyboardInterrupt):
            sweep_torch(**call(kind), checkpoint=tmp_path / "broken", callback=stopping_after(1))
    assert_same_bits(sweep_torch(**call(kind), checkpoint=tmp_path / "broken", callback=stopping_after(1)), expected)
    assert_allclose(sweep_torch(**call(kind)).valid_loss, expected.valid_loss, rtol=1e-4)


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")
def test_a_killed_process(tmp_path):
    code = (
        "import os; from test_resuming import *\n"
        "stop = stopping_after(6, lambda: os.kill(os.getpid(), signal.SIGKILL))\n"
        f"sweep_torch(**call('loader'), checkpoint={str(tmp_path)!r}, callback=stop)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent).returncode == -signal.SIGKILL
    assert_same_bits(sweep_torch(**call("loader"), checkpoint=tmp_path), sweep_torch(**call("loader")))


def test_more_strengths_train_only_the_new_ones(tmp_path):
    sweep_torch(**call(strategy="loop"), checkpoint=tmp_path)
    events, more = [], call(strategy="loop", decays=[0, 1, 2, 4])
    assert_same_bits(sweep_torch(**more, checkpoint=tmp_path, callback=events.append), sweep_torch(**more))
    assert len(events) == 4


def test_another_call_is_refused_by_name(tmp_path):
    sweep_torch(**call(), checkpoint=tmp_path)
    (X, y), other = call()["train"], call()["model"]
    other[3].bias.data += 1
    changes = {
        "model": other,
        "train": (X, y.roll(1)),
        "valid": (X, y),
        "lr": 0.1,
        "max_steps": 15,
        "optimizer": "adam",
    }
    changes |= {
        "loss": nn.CrossEntropyLoss(label_smoothing=0.2),
        "clip_grad_norm": 1,
        "lr_schedule": "cosine",
        "seed": 1,
    }
    for name, value in changes.items():
        with pytest.raises(ValueError, match=f"made with another {name}"):
            sweep_torch(**call(**{name: value}), checkpoint=tmp_path)
    with pytest.raises(ValueError, match="Another sweep is using"):
        sweep_torch(
            **call(decays=[7]), checkpoint=tmp_path, callback=lambda _: sweep_torch(**call(), checkpoint=tmp_path)
        )
    next(tmp_path.glob("done-*")).write_bytes(b"cut")
    with pytest.raises(ValueError, match="damaged"):
        sweep_torch(**call(), checkpoint=tmp_path)


@pytest.mark.parametrize("stop", [KeyboardInterrupt, ZeroDivisionError])
def test_without_a_checkpoint_the_exception_has_the_finished_runs(stop):
    with pytest.raises(stop) as caught:
        sweep_torch(**call(strategy="loop"), callback=stopping_after(10, stop))
    assert_same_bits(caught.value.sweep, sweep_torch(**call(strategy="loop", decays=[0, 1])))


def test_a_saved_network(tmp_path):
    options = call()
    options["model"][0].requires_grad_(False)
    sweep = sweep_torch(**options).select(metric="accuracy")
    sweep_torch(**call(decays=[9])).save(tmp_path / "s")
    load_sweep(sweep.save(tmp_path / "s")).save(tmp_path / "s")
    reopened = load_sweep(tmp_path / "s", model=options["model"])
    assert_same_bits(reopened, sweep)
    assert repr(reopened) == repr(sweep) and len(plot(reopened).axes) == 5
    torch.testing.assert_close(load_sweep(tmp_path / "s").model(), dict(sweep.model().state_dict()))
    assert sorted(path.suffix for path in (tmp_path / "s").iterdir()) == [".json", *[".safetensors"] * 5]
    reopened.save(tmp_path / "s")
    assert_same_bits(reopened, sweep)


@pytest.mark.parametrize("engine", [sweep_exact, sweep_sgd, sweep_glm])
def test_a_saved_linear_sweep(tmp_path, engine):
    X = np.random.default_rng(0).normal(size=(40, 3))
    y = np.array(["a", "b"])[(X[:, 0] > X[:, 1].round()) * 1] if engine is sweep_glm else X[:, :2] + X[::-1, :2]
    sweep = engine(X, y, valid=(X[:9], y[:9]))
    reopened = load_sweep(sweep.save(tmp_path))
    assert repr(reopened) == repr(sweep) and report(reopened, tmp_path / "r.html").exists()
    assert_allclose(reopened.model().coef, sweep.model().coef)


def test_a_frozen_base_is_not_kept_for_each_run(tmp_path):
    class Adapted(nn.Sequential):
        def forward(self, x):
            self.kind = "classes"  # as a Transformers model notes its problem_type
            return super().forward(x)

    model = Adapted(nn.Linear(4, 9000).requires_grad_(False), nn.AdaptiveAvgPool1d(9), nn.Linear(9, 2))
    options = call("threads", model=model)
    for sweep in sweep_torch(**options), sweep_torch(**options, checkpoint=tmp_path):
        X, y = options["valid"]
        assert F.cross_entropy(sweep.model()(X), y).item() == pytest.approx(sweep.valid_loss.min())
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < model[0].weight.nbytes


def test_version_1_opens_and_damage_is_named(tmp_path):
    sweep = load_sweep(Path(__file__).with_name("sweep-v1"))
    assert (sweep.best_decay, list(sweep.model()), list(sweep.history.metrics)) == (1, ["bias", "weight"], ["accuracy"])
    saved = json.loads((sweep.save(tmp_path) / "sweep.json").read_text())
    for change, complaint in (
        ({"version": 2}, "newer"),
        ({"sweep": {"eval": "1"}}, "damaged"),
        ({"arrays": "x"}, "damaged"),
    ):
        (tmp_path / "sweep.json").write_text(json.dumps(saved | change))
        with pytest.raises(ValueError, match=complaint):
            load_sweep(tmp_path)


@pytest.mark.parametrize("name", ["*-arrays.safetensors", "*-frozen.safetensors", "*-0.safetensors"])
def test_one_changed_bit_is_noticed(tmp_path, name):
    options = call(decays=[0])
    next(options["model"].parameters()).requires_grad_(False)
    path = next(sweep_torch(**options).save(tmp_path).glob(name))
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    with pytest.raises(ValueError, match="changed since it was saved"):
        load_sweep(tmp_path).model()


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")
def test_two_workers_of_which_one_dies(tmp_path):
    from weightdecay.data.cluster import connected

    parent, fuse, calls = os.getpid(), str(tmp_path / "fuse"), []

    def loss(output, y):
        calls.append(output.requires_grad)
        if os.getpid() != parent and sum(calls) == 10 and Path(fuse).exists():
            Path(fuse).unlink(missing_ok=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return F.cross_entropy(output, y)

    options = call(loss=loss, strategy="loop", repeats=2)
    expected = sweep_torch(**options)
    calls.clear()
    with connected("local", 2) as client:
        Path(fuse).touch()
        for more in {"checkpoint": tmp_path / "c"}, {}:
            found = sweep_torch(**options, cluster=client, **more)
            assert not Path(fuse).exists()
            assert_allclose(found.valid_loss, expected.valid_loss, rtol=1e-5)
            torch.testing.assert_close(found.model().state_dict(), expected.model().state_dict())
        search = call(lr="auto", decays=None, runs=6, strategy="loop")
        assert_allclose(sweep_torch(**search, cluster=client).valid_loss, sweep_torch(**search).valid_loss, rtol=1e-4)


def test_generators_are_found_wherever_they_are_held(tmp_path):
    def noisy(model, batch, holder):
        return F.cross_entropy(model(batch[0] + holder.inner.rng.normal()), batch[1])

    holder = SimpleNamespace(inner=SimpleNamespace(rng=np.random.default_rng(0)))
    sweep = sweep_torch(
        **call(loss=None, step=partial(noisy, holder=holder), metrics=None, decays=[0, 1e-12], strategy="loop")
    )
    assert sweep.valid_loss[0] == pytest.approx(sweep.valid_loss[1])
    assert holder.inner.rng.normal() == np.random.default_rng(0).normal()


class Counting(nn.Linear):
    calls = 0

    def forward(self, X):
        self.calls += self.training
        return super().forward(X) * (1 + self.calls / 9)


def test_a_counter_comes_back_from_a_checkpoint(tmp_path):
    options = call("threads", model=Counting(4, 2))
    assert sweep_torch(**options, checkpoint=tmp_path).model().calls == sweep_torch(**options).model().calls == 20


def test_functions_are_told_apart_at_zero_weights_and_lost_models_are_trained_again(tmp_path):
    model = nn.Linear(4, 2)
    nn.init.zeros_(model.weight), nn.init.zeros_(model.bias)
    options = call(model=model, metrics={"size": lambda output, _: output.abs().mean()})
    first = sweep_torch(**options, checkpoint=tmp_path).model().state_dict()
    changes = {"loss": nn.CrossEntropyLoss(label_smoothing=0.3), "metrics": {"size": lambda output, _: output.max()}}
    for name, value in changes.items():
        with pytest.raises(ValueError, match=f"another {name}"):
            sweep_torch(**options | {name: value}, checkpoint=tmp_path)
    for path in tmp_path.glob("model-*"):
        path.unlink()
    torch.testing.assert_close(sweep_torch(**options, checkpoint=tmp_path).model().state_dict(), first)


def test_a_stack_under_way_goes_on_beside_a_new_strength(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        sweep_torch(**call(), checkpoint=tmp_path, callback=stopping_after(3))
    events = []
    sweep_torch(**call(decays=[0, 1, 2, 4]), checkpoint=tmp_path, callback=events.append)
    assert len(events) == 1 + 4 and not list(tmp_path.glob("going-*"))
