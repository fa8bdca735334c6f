"""What a checkpoint's runs depend on, by the names of the options, so that another call can be refused."""

import hashlib
import math
import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

import torch

from weightdecay.engines.nets.batches import Batches, map_tensors, tensors_in
from weightdecay.engines.nets.copies.copying import changing_tensors
from weightdecay.engines.nets.copies.single import Single
from weightdecay.engines.nets.copies.watching import python_state
from weightdecay.engines.nets.session import Session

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
    read = islice(batches(), _HASHED_STREAM if count is None else _HASHED_BATCHES)
    return _digest(count, tensors=(tensor for batch in read for tensor in tensors_in(batch)))


def identity(session: Session) -> dict[str, Any]:
    """A function is known by what it does: the loss on the first batch, or the groups and rates that it sets."""
    options, setup, recipe = session.options, session.setup, session.setup.recipe
    timeline, model, found = recipe.timeline, setup.template, dict[str, Any]()
    with session.randomness.borrowed(options.seed):
        optimizing = Single(setup, 1.0).optimizing
        settings = [
            (
                type(each).__name__,
                len(group["params"]),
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
            "model": _digest(layers, trained, tensors=changing_tensors(model, with_frozen=True).values()),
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
            "loss": session.trial.loss,
        }
    )


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def differences(saved: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A change that follows from another, as the loss does from the model, is not named."""
    names = [name for name in now if name != "loss" and saved.get(name) != now[name]]
    if {"lr", "decay_to", "scheduler", "decay_filter", "model"} & set(names):
        names = [name for name in names if name != "optimizer"]
    loss = saved.get("loss")
    is_same = isinstance(loss, float) and math.isclose(loss, now["loss"], rel_tol=_SAME_LOSS)
    return names or ([] if is_same else ["loss or step"])


def has_unsaved_state(session: Session) -> bool:
    """Whether training changes something that no tensor or known generator holds, such as a counter in a layer."""
    if not session.setup.has_state:
        return False
    single, states = Single(session.setup, 0.0), []
    single.set_training(True)
    for _ in range(2):  # the first call may fill a cache
        with session.randomness.borrowed():
            single.backward(map_tensors(torch.clone, session.batch))
        states.append(python_state(single.model))
    return states[0] != states[1]
