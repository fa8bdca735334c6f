"""Copies of the model stacked along a new first dimension, and run as one under `vmap`.

The real optimizer runs on the stacked tensors with no decay, since its rules are elementwise. Each copy's
decay is one more step beside it: on the weights for AdamW, and on the gradient for SGD and Adam.
If rates differ, the optimizer moves zeros at the first copy's rate, and each copy takes its multiple of that move.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from weightdecay.engines.nets.batches import map_tensors, tensors_in
from weightdecay.engines.nets.copies.copying import Weights, copy_model, set_training
from weightdecay.engines.nets.copies.decaying import decay_step
from weightdecay.engines.nets.copies.dropout import SingleDropout
from weightdecay.engines.nets.copies.single import Setup
from weightdecay.engines.nets.copies.watching import SyncWatcher
from weightdecay.engines.nets.randomness import Randomness
from weightdecay.results.points import Point, rates_and_decays

_EAGER_STEPS = 3  # before a capture, so that the optimizer's state and the libraries' workspaces exist
_REPLAY_TOLERANCE = 1e-4


class CannotStackError(Exception):
    """The model does something that stacked copies would get wrong."""


def _for_each_copy(weights: Tensor, values: np.ndarray) -> Tensor:
    return weights.new_tensor(values).reshape(-1, *[1] * (weights.ndim - 1))


class Stacked:
    def __init__(self, setup: Setup, points: Sequence[Point]) -> None:
        rates, decays = rates_and_decays(points)
        self._rate, multiples = points[0].lr, rates / rates[0]
        self._setup, self._count, self._model = setup, len(decays), copy_model(setup.template)
        self._trainable = [name for name, parameter in self._model.named_parameters() if parameter.requires_grad]
        own = {name: self._model.get_parameter(name) for name in self._trainable} | dict(self._model.named_buffers())
        self.tensors = {name: torch.stack([tensor.detach()] * len(decays)) for name, tensor in own.items()}
        self._inputs = [self.tensors[name].requires_grad_() for name in self._trainable]

        # Every place that holds one of the tensors, so that tied weights and shared layers all see the copy's.
        position = {id(tensor): index for index, tensor in enumerate(own.values())}
        self._slots: list[tuple[Any, str, int]] = [
            (holder, key, position[id(tensor)])
            for module in self._model.modules()
            for holder in (module._parameters, module._buffers)
            for key, tensor in holder.items()
            if id(tensor) in position
        ]
        decays = decays * multiples if setup.recipe.decouples else decays
        self._decayed = [
            (weights, self._start(name), _for_each_copy(weights, decays))
            for name, weights in zip(self._trainable, self._inputs, strict=True)
            if name in setup.decayed
        ]
        self._is_gathering = False
        self._moves = [torch.zeros_like(weights) for weights in self._inputs] if (multiples != 1).any() else []
        self._multiples = [_for_each_copy(weights, multiples) for weights in self._moves]
        self._optimizer = self._build_optimizer()

    def _start(self, name: str) -> Tensor | None:
        return self._setup.template.get_parameter(name).detach() if self._setup.recipe.decays_to_start else None

    def _build_optimizer(self) -> torch.optim.Optimizer:
        return self._setup.recipe.build(self._moves or self._inputs, self._setup.fused)

    def map(self, function: Callable[[nn.Module], Any]) -> Any:
        def one_copy(*tensors: Tensor) -> Any:
            for holder, key, index in self._slots:
                holder[key] = tensors[index]
            result = function(self._model)
            if any(holder[key] is not tensors[index] for holder, key, index in self._slots):
                raise CannotStackError("it replaces a buffer or a parameter while it runs")
            return result

        with SingleDropout() if self._inputs[0].is_cuda else nullcontext():
            return torch.func.vmap(one_copy, randomness="same")(*self.tensors.values())

    def set_training(self, training: bool) -> None:
        set_training(self._model, training, self._setup.held_in_eval)

    def backward(self, batch: Any, share: float = 1.0) -> None:
        for weights in () if self._is_gathering else self._inputs:
            weights.grad = None
        loss = self.map(lambda model: self._setup.task.loss(model, batch)).sum()
        (loss if share == 1 else loss * share).backward(inputs=self._inputs)

    def gather(self, batch: Any, share: float) -> None:
        self.backward(batch, share)
        self._is_gathering = True

    def _clip(self, limit: float) -> None:
        """As `clip_grad_norm_` would for each copy alone."""
        gradients = [weights.grad for weights in self._inputs if weights.grad is not None]
        norms = torch.stack([torch.linalg.vector_norm(each.reshape(self._count, -1), dim=1) for each in gradients])
        factors = (limit / (torch.linalg.vector_norm(norms, dim=0) + 1e-6)).clamp(max=1)
        for each in gradients:
            each.mul_(factors.reshape(-1, *[1] * (each.ndim - 1)))

    def step(self, batch: Any, factor: float, share: float = 1.0) -> None:
        self._step_at(batch, self._rate * factor, share)

    def _step_at(self, batch: Any, lr: Any, share: float = 1.0) -> None:
        self.backward(batch, share)
        recipe, self._is_gathering = self._setup.recipe, False
        if recipe.clip_grad_norm:
            self._clip(recipe.clip_grad_norm)
        for weights, start, decay in self._decayed:
            decay_step(weights, start, decay, lr, recipe.decouples, recipe.options.get("maximize", False))
        self._optimizer.param_groups[0]["lr"] = lr
        for move, weights in zip(self._moves, self._inputs, strict=False):
            move.grad = weights.grad
        self._optimizer.step()
        for move, weights, multiples in zip(self._moves, self._inputs, self._multiples, strict=False):
            weights.detach().addcmul_(move, multiples)
            move.zero_()

    def parameters(self) -> dict[str, Tensor]:
        return {name: self.tensors[name].detach() for name in self._trainable}

    def snapshot(self, index: int) -> Weights:
        return {name: tensor.detach()[index].to("cpu", copy=True) for name, tensor in self.tensors.items()}

    def state(self) -> Any:
        return {name: tensor.detach() for name, tensor in self.tensors.items()}, self._optimizer.state_dict()

    def restore(self, state: Any) -> None:
        for name, saved in state[0].items():
            self.tensors[name].detach().copy_(saved)
        self._optimizer.load_state_dict(state[1])


@cache
def _side_stream(card: torch.device) -> Any:
    """Only one, since cuBLAS keeps a workspace for each stream that it has ever seen."""
    return torch.cuda.Stream(card)


class Graphed(Stacked):
    """Replays the whole step as a CUDA graph. Batches of another shape, such as a short last one, run as usual."""

    _graph: Any = None
    _batch: Any = None
    _steps = 0

    def _build_optimizer(self) -> torch.optim.Optimizer:
        recipe, device = self._setup.recipe, self._inputs[0].device
        # A graph freezes Python numbers, so a rate that changes has to live on the card.
        self._lr: Any = self._rate if recipe.schedule.is_constant else torch.tensor(self._rate, device=device)
        self._stream = _side_stream(device)
        capturable = {} if recipe.name == "sgd" else {"capturable": True}
        return recipe.build(self._moves or self._inputs, True, lr=self._lr, **capturable)

    def backward(self, batch: Any, share: float = 1.0) -> None:
        if self._steps != _EAGER_STEPS:
            super().backward(batch)
            return
        with SyncWatcher() as watcher:
            super().backward(batch)
        if watcher.seen:
            raise CannotStackError("its step waits for the host, which a graph can't do")

    def step(self, batch: Any, factor: float, share: float = 1.0) -> None:
        """Steps of several batches are never graphed, so `share` is 1."""
        if isinstance(self._lr, Tensor):
            self._lr.fill_(self._rate * factor)
        if self._batch is None:
            self._batch = map_tensors(torch.clone, batch)
        held, given = tensors_in(self._batch), tensors_in(batch)
        if [tensor.shape for tensor in held] != [tensor.shape for tensor in given]:
            self._step_at(batch, self._lr)
            return
        for place, tensor in zip(held, given, strict=True):
            place.copy_(tensor)
        self._steps += 1
        with torch.cuda.device(self._stream.device):
            if self._steps <= _EAGER_STEPS:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    self._step_at(self._batch, self._lr)
                torch.cuda.current_stream().wait_stream(self._stream)
                return
            if self._graph is None:
                self._capture()
                self._take_checked_step()
            else:
                self._graph.replay()

    def _capture(self) -> None:
        """Records the step without taking it. The outer context restores the stream if the capture fails."""
        self._graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), torch.cuda.graph(self._graph, stream=self._stream):
            self._step_at(self._batch, self._lr)

    def _take_checked_step(self) -> None:
        """Replay the step, undo it, and take it as usual. Whatever the graph has frozen shows in the gradients."""
        changed = tensors_in([*self.tensors.values(), *self._optimizer.state.values()])
        before = [tensor.detach().clone() for tensor in changed]
        with Randomness(self._inputs[0].device, []).borrowed():  # so that dropout draws the same twice
            self._graph.replay()
        replayed = self._gradients()
        for tensor, was in zip(changed, before, strict=True):
            tensor.detach().copy_(was)
        self._step_at(self._batch, self._lr)
        if ((self._gradients() - replayed).norm(dim=1) > _REPLAY_TOLERANCE * replayed.norm(dim=1)).any():
            raise CannotStackError("a replay of its step gives other gradients than the step itself")

    def _gradients(self) -> Tensor:
        return torch.cat([w.grad.reshape(self._count, -1) for w in self._inputs if w.grad is not None], dim=1)
