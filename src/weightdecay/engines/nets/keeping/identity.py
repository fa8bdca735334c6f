"""What a checkpoint's runs depend on, by the names of the options, so that another call can be refused."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import torch

from weightdecay.engines.nets.batches import Batches, map_tensors, tensors_in
from weightdecay.engines.nets.copies.copying import changing_tensors
from weightdecay.engines.nets.copies.single import Single
from weightdecay.engines.nets.copies.watching import python_state
from weightdecay.engines.nets.session import Session
from weightdecay.results.points import Point

_HASHED_BATCHES, _HASHED_STREAM = 2000, 20  # of data that has to be read for it
_HASHED_RATES = 20_000
_SAME_LOSS = 1e-4  # on another device


def _digest(*texts: Any, tensors: Iterable[torch.Tensor] = ()) -> str:
    digest = hashlib.sha256(re.sub(" at 0x[0-9a-f]+", "", repr(texts)).encode())
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        plain = (tensor.to_dense() if tensor.is_sparse else tensor).detach().cpu().contiguous()
        digest.update(plain.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:24]


def _of_data(batches: Batches) -> str:
    if batches.in_memory:
        return _digest(tensors=tensors_in(batches.source))
    count = batches.stated_count
    digest = _digest(count)
    for batch in islice(batches(), _HASHED_STREAM if count is None else _HASHED_BATCHES):
        digest = _digest(digest, map_tensors(lambda _: None, batch), tensors=tensors_in(batch))
    return digest


@torch.no_grad()
def _probes(session: Session) -> dict[str, list[float]]:
    """What the functions give on a first batch. The weights are moved, since zeros would hide a difference."""
    single, (scorer, batches), noise = Single(session.setup), session.scored[-1], torch.Generator().manual_seed(0)
    for parameter in single.model.parameters():
        if parameter.requires_grad:
            parameter.add_(0.02 * torch.randn(parameter.shape, generator=noise, device="cpu").to(parameter))
    single.set_training(True)
    found = {"loss or step": [float(session.setup.task.loss(single.model, map_tensors(torch.clone, session.batch)))]}
    single.set_training(False)
    with suppress(Exception):  # a metric may need more than one batch
        scores = scorer(single, [batches.first()])
        found |= {"eval_step": scores.loss.tolist(), "metrics": [float(each[0]) for each in scores.metrics]}
    return {name: np.nan_to_num(values).tolist() for name, values in found.items()}


def identity(session: Session) -> dict[str, Any]:
    """A function is known by what it does: its value on a first batch, or the groups and rates that it sets."""
    options, setup, recipe = session.options, session.setup, session.setup.recipe
    timeline, model, found = recipe.timeline, setup.template, dict[str, Any]()
    with session.randomness.borrowed(options.seed):
        found["probes"] = _probes(session)
        single = Single(setup, Point(recipe.lr, 1.0))
        optimizing, name_of = single.optimizing, {id(p): name for name, p in single.model.named_parameters()}
        settings = [
            (
                type(each).__name__,
                [name_of.get(id(p)) for p in group["params"]],
                {k: v for k, v in group.items() if k not in ("params", "fused")},
            )
            for each in optimizing.optimizers
            for group in each.param_groups
        ]
        found["scheduler"] = _digest(optimizing.rates(min(timeline.n_steps - 1, _HASHED_RATES)))
    for name, batches in ("train", session.train), ("valid", session.scored[-1][1] if session.has_valid else None):
        with session.randomness.borrowed(options.seed):
            found[name] = None if batches is None else _of_data(batches)
    layers = [(name, type(module).__name__, module.extra_repr()) for name, module in model.named_modules()]
    trained = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    plain = "seed batch_size shuffle keep patience decay_to".split()  # noqa: SIM905
    return (
        {name: _plain(getattr(options, name)) for name in plain}
        | found
        | {
            "model": _digest(layers, trained, tensors=changing_tensors(model, with_all=True).values()),
            "lr": recipe.lr,
            "epochs": timeline.epochs,
            "max_steps": None if timeline.epochs else timeline.n_steps,
            "eval_every_steps" if timeline.by_steps else "eval_every": int(timeline.marks[0]),
            "accumulate": timeline.accumulate,
            "warmup": recipe.schedule.warmup,
            "lr_schedule": _digest(recipe.schedule.shape, recipe.schedule.is_by_step),
            "clip_grad_norm": recipe.clip_grad_norm,
            "decay_filter": _digest(session.layers),
            "optimizer": _digest(settings),
            "metrics": list(setup.task.metrics),
            "eval_step": options.eval_step is not None,
        }
    )


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def differences(saved: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A change that follows from another, as the loss does from the model, is not named."""
    names = [name for name in now if name != "probes" and saved.get(name) != now[name]]
    if {"lr", "decay_to", "scheduler", "decay_filter", "model"} & set(names):
        names = [name for name in names if name != "optimizer"]
    for name, values in now["probes"].items():
        before = saved.get("probes", {}).get(name, [])
        if not names and not (len(before) == len(values) and np.allclose(before, values, _SAME_LOSS, 0)):
            names = [name]
    return names


def has_unsaved_state(session: Session) -> bool:
    """Whether training changes something that no tensor or known generator holds, such as a counter in a layer."""
    if not session.setup.has_state:
        return False
    single, states = Single(session.setup), []
    single.set_training(True)
    for _ in range(2):  # the first call may fill a cache
        with session.randomness.borrowed():
            single.backward(map_tensors(torch.clone, session.batch))
        states.append(python_state(single.model))
    return states[0] != states[1]
