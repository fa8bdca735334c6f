"""Try the model on one batch, then choose how to train by a fixed rule, so that runs repeat."""

import warnings
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from weightdecay.base.errors import InputError
from weightdecay.base.threads import thread_count
from weightdecay.data.arrays import ceil_divide
from weightdecay.engines.nets.batches import map_tensors, rows_in, tensors_in
from weightdecay.engines.nets.copies import watching
from weightdecay.engines.nets.copies.copying import has_backward_hooks
from weightdecay.engines.nets.copies.single import Setup, Single
from weightdecay.engines.nets.copies.stacked import Stacked
from weightdecay.engines.nets.randomness import Randomness
from weightdecay.engines.nets.scoring.evaluation import Scorer
from weightdecay.results.points import Point

_STACKS_ON_CPU = 2**21  # bytes for one copy's training step; larger ones are faster alone, in a core's cache
_CPU_STACK_BYTES = 2**28
_BAIT = 4096.0  # a gradient that any clipping would cut
_SHARE_OF_CARD = 4
_THREADED_BYTES = 2**28  # all side-by-side copies together
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


@dataclass(frozen=True)
class Trial:
    loss: float
    step_bytes: int  # weights, gradients, optimizer state and activations
    row_bytes: float  # the activations of one row
    dense_gradients: bool
    draws_in_torch: bool
    draws_in_python: bool
    uses_hooks: bool  # on gradients
    keeps_state: bool  # outside its parameters and buffers
    has_python_state: bool  # a counter or a generator, anywhere in the model or the step


@dataclass(frozen=True)
class Plan:
    strategy: str  # "stacked" or "loop"
    group_size: int = 1
    threads: int = 1
    graphed: bool = False


def try_once(single: Single, setup: Setup, originals: Iterable[Tensor], batch: Any, randomness: Randomness) -> Trial:
    """One ordinary step on a spare copy, so that mistakes show before the long work."""
    saved = []
    single.set_training(True)
    model = single.model
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    before = watching.attributes(model), randomness.torch_state(), randomness.python_state()
    python_state = watching.python_state(model, setup.task)
    frozen = [(p, p._version) for p in model.parameters()]

    def note(tensor: Tensor) -> Tensor:
        saved.append(tensor.numel() * tensor.element_size())
        return tensor.detach()

    baited = min(trainable, key=torch.numel)
    baited.grad = torch.full_like(baited, _BAIT)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor), watching.HookWatcher() as watcher:
        loss = setup.task.loss(model, map_tensors(torch.clone, batch))
    if baited.grad is not None and ((baited.grad > 0) & (baited.grad < _BAIT)).any():
        raise InputError("step clips gradients, but it runs before there are any. Pass clip_grad_norm= instead.")
    baited.grad = None
    if not loss.requires_grad:
        raise InputError("The loss does not depend on any trainable parameter, so there is nothing to train.")
    if not loss.isfinite():
        raise InputError(
            f"The loss is {loss.item()} on the first batch, before any training. Look for NaN in the data."
        )
    foreign = [parameter for parameter in originals if parameter.requires_grad and not nn.parameter.is_lazy(parameter)]
    gradients = torch.autograd.grad(loss, trainable + foreign, allow_unused=True)
    if any(gradient is not None for gradient in gradients[len(trainable) :]):
        raise InputError(
            "The loss reaches the original model, not the copy that is being trained. "
            "In step, use its model argument; in the module, reach layers through self, not through a closure."
        )
    sparse = {
        id(p) for p, gradient in zip(trainable, gradients, strict=False) if gradient is not None and gradient.is_sparse
    }
    if names := [name for name, p in model.named_parameters() if id(p) in sparse and name in setup.decayed]:
        raise InputError(
            f"{names[0]} has sparse gradients, which torch.optim can't decay. Leave it out with decay_filter."
        )
    single.set_training(False)
    with torch.no_grad():
        setup.task.evaluate(model, map_tensors(torch.clone, batch), nullcontext(), gives_count=None)
    single.set_training(True)
    after = watching.attributes(model)
    rebound = len(after) != len(before[0]) or any(a is not b for a, b in zip(after, before[0], strict=True))
    return Trial(
        loss=loss.item(),
        step_bytes=4 * sum(parameter.nbytes for parameter in trainable) + 2 * sum(saved),
        row_bytes=(sum(saved) + sum(tensor.nbytes for tensor in tensors_in(batch))) / rows_in(batch),
        dense_gradients=not sparse,
        draws_in_torch=randomness.torch_state() != before[1],
        draws_in_python=randomness.python_state() != before[2],
        uses_hooks=watcher.seen or has_backward_hooks(model),
        keeps_state=rebound or any(parameter._version != version for parameter, version in frozen),
        has_python_state=watching.python_state(model, setup.task) != python_state,
    )


def obstacle_to_stacking(setup: Setup, trial: Trial, batch: Any, scorer: Scorer, randomness: Randomness) -> str | None:
    """Why stacked copies would not match separate runs. Gradients are compared away from the template's weights."""
    if setup.recipe.make_optimizer or setup.recipe.make_scheduler:
        return "it has an optimizer or a scheduler of your own"
    if watching.held_outside(setup.template):
        return "it also holds a parameter or buffer in a plain attribute"
    if any(parameter.requires_grad and parameter.itemsize < 4 for parameter in setup.template.parameters()):
        return "its 16-bit weights need float32 master weights"
    if trial.uses_hooks:
        return "it has hooks on its gradients"
    if trial.keeps_state:
        return "it changes its own attributes or parameters while it runs"
    single = Single(setup)
    try:
        with warnings.catch_warnings(action="ignore"):
            stacked = Stacked(setup, [Point(setup.recipe.lr, 0.0)] * 2)
            for name, weights in stacked.parameters().items():
                weights[1] += 0.05 * (weights[1].abs() + 0.1) * torch.rand_like(weights[1])
                single.parameters()[name].copy_(weights[1])
            for copies in (single, stacked):
                copies.set_training(True)
                with randomness.borrowed(0):
                    copies.backward(map_tensors(torch.clone, batch))
            stacked.set_training(False)
            scorer.try_on(stacked, map_tensors(torch.clone, batch))
    except Exception as error:  # whatever the user's code raises under vmap, it ran without it
        return first_line(error)

    pairs = [(stacked.tensors[name].grad, p.grad) for name, p in single.model.named_parameters() if p.requires_grad]
    pairs += [(stacked.tensors[name], buffer) for name, buffer in single.model.named_buffers()]
    if any((ours is None) != (theirs is None) for ours, theirs in pairs):
        return "other parameters get gradients under vmap"
    compared = [
        (ours[1], theirs) for ours, theirs in pairs if ours is not None and theirs is not None and theirs.numel()
    ]
    size = max(
        float(theirs.abs().max()) for _, theirs in compared[: len(stacked.parameters())] if theirs.is_floating_point()
    )
    for ours, theirs in compared:
        tolerance = 1e-9 if theirs.dtype == torch.float64 else 1e-2 if theirs.is_cuda else 1e-3
        if not torch.allclose(ours, theirs, rtol=tolerance, atol=tolerance * size):
            return "it gives other results under vmap"
    return None


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:160]


def plans(
    strategy: str, setup: Setup, trial: Trial, n_strengths: int, in_memory: bool, device: torch.device
) -> list[Plan]:
    """The preferred way to train first, then those to fall back on. The last is always one at a time."""
    on_cpu = device.type == "cpu"
    # Threads share the global generators, so only runs that draw nothing can go side by side.
    independent = (
        on_cpu
        and in_memory
        and not (trial.draws_in_torch or trial.draws_in_python or trial.keeps_state or trial.uses_hooks)
        and not trial.has_python_state
    )
    cores = min(thread_count(), torch.get_num_threads(), n_strengths) if independent else 1
    small = trial.step_bytes <= _STACKS_ON_CPU and not any(
        isinstance(m, _CONVOLUTIONS) for m in setup.template.modules()
    )
    side_by_side = cores if not small and cores * trial.step_bytes <= _THREADED_BYTES else 1
    loop = Plan("loop", threads=side_by_side if strategy == "auto" else 1)

    room = (
        torch.cuda.get_device_properties(device).total_memory // _SHARE_OF_CARD
        if device.type == "cuda"
        else _CPU_STACK_BYTES
    )
    n_groups = ceil_divide(n_strengths, max(room // trial.step_bytes, 1))
    stacked = Plan("stacked", group_size=ceil_divide(n_strengths, n_groups))
    pays = stacked.group_size > 2 and (small or not on_cpu)
    if strategy == "loop" or (strategy == "auto" and not pays):
        return [loop]
    # A graph would freeze Python's state and the CPU's random draws, and it keeps a rate that changes in float32.
    exact_rate = setup.recipe.schedule.is_constant or next(setup.template.parameters()).dtype != torch.float64
    graphable = (
        device.type == "cuda"
        and in_memory
        and setup.fused
        and exact_rate
        and setup.recipe.timeline.accumulate == 1
        and not (trial.draws_in_python or trial.draws_in_torch or trial.has_python_state)
    )
    return [replace(stacked, graphed=True), stacked, loop] if graphable else [stacked, loop]
