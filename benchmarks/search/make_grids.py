"""Train each task's dense grid once, and keep its held-out curves in grids/. Name tasks to redo only those."""

import inspect
import json
import sys
from dataclasses import fields

import numpy as np
from tables import GRIDS
from tasks import REPORTED, TUNING

from weightdecay import sweep_torch
from weightdecay.engines.nets.options import Options
from weightdecay.engines.nets.probing import short_losses
from weightdecay.engines.nets.session import prepare


def short_runs(options):
    """What the range test sees at each rate."""
    defaults = inspect.unwrap(sweep_torch).__kwdefaults__
    session = prepare(Options(**{field.name: (defaults | options)[field.name] for field in fields(Options)}), None, 4)
    rates = np.logspace(-7, 2, 28).tolist()
    return {"rates": rates, "losses": rounded(short_losses(session, rates))}


def rounded(losses):
    return [float(f"{loss:.4g}") if loss < 1e6 else None for loss in losses]


def tabulate(task, lowest_rate):
    options = task()
    is_coupled = options.get("optimizer") == "adam"
    rates = lowest_rate * np.logspace(0, 4, 13)
    if "max_steps" in options:
        steps, often = options["max_steps"], {"eval_every_steps": options["max_steps"] // 10}
    else:
        rows = options["train"]["labels"] if "step" in options else options["train"][1]
        steps = options["epochs"] * len(rows) // options.get("batch_size", 32)
        often = {"eval_every": max(options["epochs"] // 10, 1)}
    momentum = options.get("optimizer_options", {}).get("momentum", 0)
    # The decay itself for coupled Adam, and otherwise lr·decay·steps/(1 - momentum).
    pulls = np.logspace(-6, 0, 19) if is_coupled else np.logspace(-1, 2, 10)
    curves = []
    for lr in rates:
        decays = pulls if is_coupled else pulls * (1 - momentum) / (lr * steps)
        curves.append(sweep_torch(**options, **often, lr=lr, decays=[0, *decays]).history.valid_loss.T)
    losses = [[rounded(run) for run in row] for row in curves]
    axes = {"rates": rates.tolist(), "pulls": pulls.tolist()}
    content = {"steps": steps, "momentum": momentum, "is_coupled": is_coupled, **axes, "curves": losses}
    content["short"] = short_runs(options)
    (GRIDS / f"{task.__name__}.json").write_text(json.dumps(content, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    GRIDS.mkdir(exist_ok=True)
    for task, lowest_rate in (TUNING | REPORTED).items():
        if task.__name__ in sys.argv or len(sys.argv) == 1:
            tabulate(task, lowest_rate)
