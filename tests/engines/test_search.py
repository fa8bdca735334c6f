"""Grids and searches, through `sweep_function`, on losses whose minimum is known."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose, assert_array_equal

from weightdecay import load_sweep, plot, report, sweep_function

STEPS = 2000


def bowl(best_lr=2e-3, best_pull=3.0, calls=None):
    """1 at its minimum. It diverges at twenty times the best rate."""

    def run(decay, lr, seed):
        if calls is not None:
            calls.append((lr, decay, seed))
        pull = lr * decay * STEPS + 0.05
        loss = 1 + 0.3 * math.log10(lr / best_lr) ** 2 + 0.1 * math.log10(pull / best_pull) ** 2
        return loss if lr < 20 * best_lr else math.nan

    return run


def lowest(sweep):
    return sweep.valid_loss[sweep.best_index[0]]


@pytest.mark.parametrize("best_lr", [1e-7, 3e-5, 2e-3, 0.07, 2.0])
@pytest.mark.parametrize("best_pull", [0.5, 3, 20])
def test_a_search_finds_the_minimum_inside_and_outside_its_first_range(best_lr, best_pull):
    calls = []
    sweep = sweep_function(bowl(best_lr, best_pull, calls), steps=STEPS)
    assert len(calls) == len(set(calls)) == len(sweep.lrs) == 16
    assert lowest(sweep) < (1.04 if 1e-5 < best_lr < 0.1 else 1.2)
    assert (sweep.decays == 0).sum() >= 3


@pytest.mark.parametrize("runs", [3, 5, 9, 13, 30])
def test_the_budget_and_the_range_hold_and_a_search_repeats(runs):
    first, second = (sweep_function(bowl(0.05), steps=STEPS, lr_range=(1e-5, 7e-3), runs=runs) for _ in range(2))
    assert len(first.lrs) == runs and first.lrs.min() >= 1e-5 and first.lrs.max() <= 7e-3 and 0 in first.decays
    assert first.to_frame().equals(second.to_frame())
    assert any("is the highest that was tried" in note for note in first.notes)


def test_a_search_goes_by_no_scale_or_offset_of_the_loss():
    plain = sweep_function(bowl(), steps=STEPS)
    moved = sweep_function(lambda **point: 4 * bowl()(**point) - 16, steps=STEPS)
    assert (moved.best_lr, moved.best_decay) == (plain.best_lr, plain.best_decay)


def test_a_search_among_given_decays_and_one_that_runs_out_of_points():
    sweep = sweep_function(bowl(), steps=STEPS, decays=[0.77])
    assert set(sweep.decays) == {0.77} and sweep.best_lr == 2e-3
    events = []
    few = sweep_function(bowl(), steps=STEPS, decays=[0], lr_range=(1e-3, 1.1e-3), callback=events.append)
    assert few.lrs.tolist() == [1e-3, 1.1e-3] and events[-1].done == events[-1].total


def test_a_search_backs_away_while_everything_diverges():
    sweep = sweep_function(bowl(1e-9), steps=STEPS, runs=24)
    assert lowest(sweep) < 1.1 and sweep.diverged.sum() >= 4


@pytest.mark.parametrize("best_pull", [60, 0.051])
def test_our_grid_grows_past_its_edge_and_a_given_one_does_not(best_pull):
    def run(decay, lr, seed):
        return 1 + math.log((lr * decay * STEPS + 0.05) / best_pull) ** 2 * (1 if best_pull > 1 else 1000)

    sweep = sweep_function(run, steps=STEPS, lr=1e-3)
    assert 1 < sweep.best_index[0] < len(sweep.decays) - 1 and len(sweep.decays) > 11
    assert not any("edge" in note for note in sweep.notes)
    assert len(sweep_function(run, lr=1e-3, decays=[0, 1, 2]).decays) == 3


def test_no_decay_is_judged_at_its_own_best_rate():
    losses = {(0.01, 0): 1.0, (0.01, 1): 1.5, (0.1, 0): 2.0, (0.1, 1): 0.99, (1, 0): 3.0, (1, 1): 3.0}
    noise = np.random.default_rng(0).normal(0, 0.03, (3, 6))

    def run(decay, lr, seed):
        return losses[lr, decay] + (noise - noise.mean(axis=0))[seed, list(losses).index((lr, decay))]

    sweep = sweep_function(run, lr=[1, 0.1, 0.01], decays=[0, 1], repeats=3)
    assert (sweep.best_lr, sweep.best_decay) == (0.1, 1) and list(zip(sweep.lrs, sweep.decays, strict=True)) == [
        *losses
    ]
    assert_allclose(sweep.gain_se, (noise - noise[:, :1]).std(axis=0, ddof=1) / 3**0.5, atol=1e-12)
    verdict = " ".join(sweep.notes)
    for words in "at lr 0.01, the best of", "1.0% less", "no clear difference", "can't be told from 1 other run":
        assert words in verdict
    assert "2 runs are within 5% of the lowest loss. They have lr 0.01 to 0.1 and decay 0 to 1." in verdict


def test_one_standard_error_goes_to_the_strongest_pull():
    sweep = sweep_function(
        lambda decay, lr, seed: seed + (lr * decay > 1.5) * 9 + lr * decay / 100, lr=[0.1, 1], decays=[1, 2], repeats=2
    )
    chosen = sweep.select("1se")
    assert (sweep.best_lr, sweep.best_decay, chosen.best_lr, chosen.best_decay) == (0.1, 1, 1, 1)


def test_a_run_that_raises_is_recorded_and_the_rest_go_on():
    calls = []

    def run(decay, lr, seed):
        loss = bowl(calls=calls)(decay, lr, seed)
        if len(calls) in (3, 6):
            raise RuntimeError("out of memory\x1b[2J")
        return {"valid_loss": np.float32(loss), "accuracy": 1 / loss, "train_loss": loss / 2, "path": "3"}

    sweep = sweep_function(run, steps=STEPS)
    assert len(calls) == 16 and sum(map(bool, sweep.errors)) == 2 and lowest(sweep) < 1.03
    assert list(sweep.metrics) == ["accuracy"] and sweep.select(metric="accuracy").best_lr == sweep.best_lr
    assert "2 runs raised an error" in sweep.notes[0] and "failed" in repr(sweep) and "\x1b" not in repr(sweep)
    with pytest.raises(ZeroDivisionError):
        sweep_function(lambda decay, lr, seed: 1 / 0, steps=STEPS)


def test_a_checkpoint_goes_on_where_it_stopped(tmp_path):
    calls = []

    def run(decay, lr, seed):
        loss = bowl(calls=calls)(decay, lr, seed)
        if len(calls) == 7:
            raise KeyboardInterrupt
        return loss

    with pytest.raises(KeyboardInterrupt) as caught:
        sweep_function(run, steps=STEPS, checkpoint=tmp_path)
    assert len(caught.value.sweep.lrs) == 6
    resumed = sweep_function(run, steps=STEPS, checkpoint=tmp_path)
    assert len(calls) == 17 and resumed.to_frame().equals(sweep_function(bowl(), steps=STEPS).to_frame())
    assert "function's text changed" in sweep_function(bowl(), steps=STEPS, checkpoint=tmp_path).notes[0]
    with pytest.raises(ValueError, match="made with steps=2000"):
        sweep_function(run, steps=5, checkpoint=tmp_path)
    content = json.loads((tmp_path / "runs.json").read_text())
    del content["runs"][0]["values"]["valid_loss"]
    (tmp_path / "runs.json").write_text(json.dumps(content))
    with pytest.raises(ValueError, match="damaged"):
        sweep_function(run, steps=STEPS, checkpoint=tmp_path)


@pytest.mark.parametrize(
    "options", [{}, {"lr": [1e-3, 1.0], "decays": [0, 1]}, {"lr": 1e-3}, {"lr": [1, 2], "decays": 0}]
)
def test_pictures_a_report_and_saving(tmp_path, options):
    sweep = sweep_function(bowl(), steps=STEPS, **options)
    again = load_sweep(sweep.save(tmp_path))
    assert repr(again) == repr(sweep)
    assert_array_equal(again.lrs, sweep.lrs)
    plt.close(plot(again))
    has_map = "Held-out loss above the lowest" in report(again, tmp_path / "r.html").read_text()
    assert has_map == (len(set(sweep.lrs)) > 1)
    with pytest.raises(ValueError, match="keeps no models"):
        again.model()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": None}, "Pass steps="),
        ({"lr": "best"}, "'auto'"),
        ({"lr": []}, "empty"),
        ({"lr": [0.1, -1]}, "above 0"),
        ({"lr": 0.1, "runs": 8}, "belong to a search"),
        ({"lr_range": (1, 0.1)}, "low below high"),
        ({"lr_range": 0.1}, "low, high"),
        ({"runs": 10**6}, "limit"),
        ({"momentum": 0.9}, "sgd"),
        ({"run": lambda decay, lr: 1}, "decay, lr and seed"),
        ({"run": lambda **_: None}, "not a NoneType"),
        ({"run": lambda **_: {"eval_loss": 1}}, "eval_loss"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        sweep_function(**{"run": bowl(), "steps": STEPS} | options)


def test_it_needs_no_pytorch():
    code = (
        "import sys, weightdecay as w; w.sweep_function(lambda **p: p['lr'], steps=9); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_plateau_is_named_and_short_runs_on_one_send_the_search_higher():
    from weightdecay.engines.search.start import from_probes

    assert "learnt nothing" in " ".join(sweep_function(lambda decay, lr, seed: 1.79 + lr, steps=STEPS).notes)
    assert "learnt nothing" not in " ".join(sweep_function(bowl(), steps=STEPS).notes)
    start = from_probes(lambda rates: np.array([1.79 - rate + 300 * rate**2 for rate in rates]), None)
    assert start.rate * 10**start.spread > 0.05


def test_the_edge_of_given_decays_is_named():
    assert "upper edge" in " ".join(sweep_function(bowl(best_pull=400), steps=STEPS, decays=[0, 0.01, 0.1]).notes)


def test_annotations_may_name_types_that_are_not_imported():
    def run(decay: Strength, lr: float, seed: int) -> float:  # noqa: F821
        return (decay - 1) ** 2

    assert sweep_function(run, decays=[0, 1, 3], lr=0.1).best_decay == 1
