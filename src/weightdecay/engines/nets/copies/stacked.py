"""Copies of the model stacked along a new first dimension, and run as one under `vmap`.

The real optimizer runs on the stacked tensors with no decay, since its rules are elementwise. Each copy's
decay is one more step beside it: on the weights for AdamW, and on the gradient for SGD and Adam.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from weightdecay.engines.nets.batches import map_tensors, tensors_in
from weightdecay.engines.nets.copies.copying import copy_model, set_training
from weightdecay.engines.nets.copies.single import Setup
from weightdecay.engines.nets.copies.watching import SyncWatcher

_EAGER_STEPS = 3  # before a capture, so that the optimizer's state and the libraries' workspaces exist
_REPLAY_TOLERANCE = 1e-4


class CannotStackError(Exception):
    """The model does something that stacked copies would get wrong."""


class Stacked:
    def __init__(self, setup: Setup, decays: np.ndarray) -> None:
        self._setup, self._count, self._model = setup, len(decays), copy_model(setup.template)
        self._trainable = [name for name, parameter in self._model.named_parameters() if parameter.requires_grad]
        own = {name: self._model.get_parameter(name) for name in self._trainable} | dict(self._model.named_buffers())
        self.state = {name: torch.stack([tensor.detach()] * len(decays)) for name, tensor in own.items()}
        self._inputs = [self.state[name].requires_grad_() for name in self._trainable]

        # Every place that holds one of the tensors, so that tied weights and shared layers all see the copy's.
        position = {id(tensor): index for index, tensor in enumerate(own.values())}
        self._slots: list[tuple[Any, str, int]] = [
            (holder, key, position[id(tensor)])
            for module in self._model.modules()
            for holder in (module._parameters, module._buffers)
            for key, tensor in holder.items()
            if id(tensor) in position
        ]
        self._decayed = [
            (weights, weights.new_tensor(decays).reshape(-1, *[1] * (weights.ndim - 1)))
            for weights in (self.state[name] for name in self._trainable if name in setup.decayed)
        ]
        self._optimizer = self._build_optimizer()

    def _build_optimizer(self) -> torch.optim.Optimizer:
        return self._setup.recipe.build(self._inputs, self._setup.fused)

    def map(self, function: Callable[[nn.Module], Any]) -> Any:
        def one_copy(*tensors: Tensor) -> Any:
            for holder, key, index in self._slots:
                holder[key] = tensors[index]
            result = function(self._model)
            if any(holder[key] is not tensors[index] for holder, key, index in self._slots):
                raise CannotStackError("it replaces a buffer or a parameter while it runs")
            return result

        return torch.func.vmap(one_copy, randomness="same")(*self.state.values())

    def set_training(self, training: bool) -> None:
        set_training(self._model, training, self._setup.held_in_eval)

    def backward(self, batch: Any) -> None:
        for weights in self._inputs:
            weights.grad = None
        self.map(lambda model: self._setup.task.loss(model, batch)).sum().backward(inputs=self._inputs)

    def step(self, batch: Any, lr: Any) -> None:
        self.backward(batch)
        recipe = self._setup.recipe
        with torch.no_grad():
            for weights, decay in self._decayed:
                if weights.grad is None:  # torch.optim leaves unused parameters alone
                    continue
                if recipe.decouples:
                    weights.mul_(1 - lr * decay)
                else:
                    weights.grad.addcmul_(weights, decay, value=-1 if recipe.options.get("maximize") else 1)
        self._optimizer.param_groups[0]["lr"] = lr
        self._optimizer.step()

    def parameters(self) -> dict[str, Tensor]:
        return {name: self.state[name].detach() for name in self._trainable}

    def modules(self) -> Iterator[nn.Module]:
        for index in range(self._count):
            model = copy_model(self._setup.template)
            for name, tensor in (*model.named_parameters(), *model.named_buffers()):
                if name in self.state:
                    tensor.detach().copy_(self.state[name].detach()[index])
            yield model


class Graphed(Stacked):
    """Replays the whole step as a CUDA graph. Batches of another shape, such as a short last one, run as usual."""

    _graph: Any = None
    _batch: Any = None
    _steps = 0

    def _build_optimizer(self) -> torch.optim.Optimizer:
        recipe, device = self._setup.recipe, self._inputs[0].device
        # A graph freezes Python numbers, so a rate that changes has to live on the card.
        self._lr: Any = recipe.lr if recipe.schedule == "constant" else torch.tensor(recipe.lr, device=device)
        self._stream = torch.cuda.Stream(device)
        return recipe.build(self._inputs, True, lr=self._lr, **({} if recipe.name == "sgd" else {"capturable": True}))

    def backward(self, batch: Any) -> None:
        if self._steps != _EAGER_STEPS:
            super().backward(batch)
            return
        with SyncWatcher() as watcher:
            super().backward(batch)
        if watcher.seen:
            raise CannotStackError("its step waits for the host, which a graph can't do")

    def step(self, batch: Any, lr: float) -> None:
        if isinstance(self._lr, Tensor):
            self._lr.fill_(lr)
        if self._batch is None:
            self._batch = map_tensors(torch.clone, batch)
        held, given = tensors_in(self._batch), tensors_in(batch)
        if [tensor.shape for tensor in held] != [tensor.shape for tensor in given]:
            super().step(batch, self._lr)
            return
        for place, tensor in zip(held, given, strict=True):
            place.copy_(tensor)
        self._steps += 1
        with torch.cuda.device(self._stream.device):
            if self._steps <= _EAGER_STEPS:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    super().step(self._batch, self._lr)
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
            super().step(self._batch, self._lr)

    def _take_checked_step(self) -> None:
        """Replay the step, undo it, and take it as usual. Whatever the graph has frozen shows in the gradients."""
        changed = tensors_in([*self.state.values(), *self._optimizer.state.values()])
        before = [tensor.detach().clone() for tensor in changed]
        self._graph.replay()
        replayed = self._gradients()
        for tensor, was in zip(changed, before, strict=True):
            tensor.detach().copy_(was)
        super().step(self._batch, self._lr)
        if ((self._gradients() - replayed).norm(dim=1) > _REPLAY_TOLERANCE * replayed.norm(dim=1)).any():
            raise CannotStackError("a replay of its step gives other gradients than the step itself")

    def _gradients(self) -> Tensor:
        return torch.cat([w.grad.reshape(self._count, -1) for w in self._inputs if w.grad is not None], dim=1)
