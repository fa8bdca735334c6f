"""Several learning rates at once, and the search for one."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from test_resuming import call, stopping_after
from torch import nn
from torch.nn import functional as F

from weightdecay import param_groups, report, sweep_torch


def regression(scale=1.0):
    torch.manual_seed(0)
    X = torch.randn(96, 6, dtype=torch.float64)
    y = X[:, :1] + 0.5 * torch.randn(96, 1, dtype=torch.float64)
    model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 1)).double()
    return {"model": model, "train": (X[:48], y[:48]), "valid": (X[48:], y[48:])} | {
        "loss": lambda output, y: scale * F.mse_loss(output, y)
    }


@pytest.mark.parametrize("strategy", ["stacked", "loop"])
@pytest.mark.parametrize(("name", "extra"), [("AdamW", {}), ("Adam", {"amsgrad": True}), ("SGD", {"momentum": 0.9})])
def test_every_pair_equals_torch_optim(strategy, name, extra):
    given = regression()
    recipe = {"optimizer": name, "optimizer_options": extra, "lr_schedule": "linear", "clip_grad_norm": 0.5}
    sweep = sweep_torch(
        **given, **recipe, lr=[0.1, 0.003], decays=[0, 0.4], epochs=3, batch_size=24, shuffle=False, strategy=strategy
    )
    assert sweep.settings["strategy"] == strategy and sweep.lrs.tolist() == [0.003, 0.003, 0.1, 0.1]
    for lr, decay in zip(sweep.lrs, sweep.decays, strict=True):
        model = regression()["model"]
        optimizer = getattr(torch.optim, name)(param_groups(model, decay), lr=lr, **extra)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 6)
        for X, y in [*zip(*(part.split(24) for part in given["train"]), strict=True)] * 3:
            optimizer.zero_grad()
            F.mse_loss(model(X), y).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            scheduler.step()
        torch.testing.assert_close(sweep.model(decay, lr).state_dict(), model.state_dict(), rtol=1e-9, atol=1e-11)
    assert_array_equal(sweep.model(0.4)[0].weight.detach(), sweep.model(0.4, 0.1)[0].weight.detach())


def test_a_search_is_the_same_however_it_trains(tmp_path):
    def own(model, decay, lr):
        return torch.optim.AdamW(param_groups(model, decay), lr)

    stacked = sweep_torch(**regression(), lr="auto", runs=8)
    for other in {"strategy": "loop"}, {"optimizer": own}:
        found = sweep_torch(**regression(), lr="auto", runs=8, **other)
        assert_array_equal([found.lrs, found.decays], [stacked.lrs, stacked.decays])
        assert_allclose(found.valid_loss, stacked.valid_loss, rtol=1e-7)
    assert "Held-out loss above the lowest" in report(stacked, tmp_path / "r.html").read_text()


@pytest.mark.parametrize("scale", [1e-5, 1, 1e6])
def test_a_search_finds_its_own_range(scale):
    """SGD's best rate is inverse to the size of the loss."""
    options = {"optimizer": "sgd", "eval_every": 10}
    found = sweep_torch(**regression(scale), **options, lr="auto")
    dense = sweep_torch(**regression(), **options, lr=np.geomspace(0.01, 1, 7))
    assert np.nanmin(found.valid_loss) / scale < 1.05 * np.nanmin(dense.valid_loss)


def test_a_search_goes_on_from_its_checkpoint(tmp_path):
    options = call(lr="auto", decays=None, runs=8)
    expected = sweep_torch(**options)
    with pytest.raises(KeyboardInterrupt):
        sweep_torch(**options, checkpoint=tmp_path, callback=stopping_after(6))
    events = []
    resumed = sweep_torch(**options, checkpoint=tmp_path, callback=events.append)
    assert resumed.to_frame().equals(expected.to_frame()) and len(events) == 2


def test_more_rates_train_only_the_new_ones(tmp_path):
    sweep_torch(**call(), checkpoint=tmp_path)
    events, more = [], call(lr=[0.05, 0.2])
    found = sweep_torch(**more, checkpoint=tmp_path, callback=events.append)
    assert len(events) == 4
    assert_allclose(found.valid_loss, sweep_torch(**more).valid_loss, rtol=1e-4)


def test_only_a_run_with_nan_in_its_weights_is_stopped():
    events = []
    options = {"optimizer": "sgd", "decays": [0], "max_steps": 400, "strategy": "loop"}
    sweep = sweep_torch(**regression(), **options, lr=[1e-9, 1e30], callback=events.append)
    assert sweep.diverged.tolist() == [False, True] and np.isfinite(sweep.history.valid_loss[:, 0]).all()
    assert sum(event.history is not None for event in events) == 21


def test_a_late_winner_wins():
    """Grokking: early on, the best run is worse than guessing."""
    pairs = torch.cartesian_prod(torch.arange(17), torch.arange(17))
    pairs = pairs[torch.randperm(289, generator=torch.Generator().manual_seed(0))]
    sums = pairs.sum(dim=1) % 17
    sweep = sweep_torch(
        lambda: nn.Sequential(nn.Embedding(17, 24), nn.Flatten(), nn.Linear(48, 64), nn.ReLU(), nn.Linear(64, 17)),
        (pairs[:225], sums[:225]),
        valid=(pairs[225:], sums[225:]),
        loss=F.cross_entropy,
        optimizer_options={"betas": (0.9, 0.98)},
        lr="auto",
        runs=12,
        max_steps=1200,
        batch_size=225,
    )
    curve = sweep.history.valid_loss[:, sweep.best_index[0]]
    assert curve[:3].min() > np.log(17) and curve[-1] < 0.5 * np.log(17) and sweep.best_decay > 0
