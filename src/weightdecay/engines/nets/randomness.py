"""The global random generators, which models and loaders draw from and which belong to the caller."""

import inspect
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

# ruff: noqa: NPY002  (users' data sets draw from NumPy's global generator)


GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


def _restorer(generator: Any) -> Callable[[], object]:
    """A call that puts a generator back in its present state."""
    if isinstance(generator, np.random.Generator):
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    if hasattr(generator, "getstate"):
        return partial(generator.setstate, generator.getstate())
    return partial(generator.set_state, generator.get_state())


def state_of(generator: Any) -> bytes:
    state = generator.get_state().tolist() if isinstance(generator, torch.Generator) else generator
    return pickle.dumps(state)


def held_by(function: Any) -> list[Any]:
    """What a function reaches by name, in its closure or its module."""
    if not inspect.isfunction(function):
        return []
    try:
        names = inspect.getclosurevars(function)
    except ValueError:  # a name that is not bound yet
        return []
    return [*names.nonlocals.values(), *names.globals.values()]


def _reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        getattr(generator, "manual_seed", generator.seed)(seed % 2**32)


@dataclass(frozen=True)
class Randomness:
    device: torch.device
    generators: Sequence[Any]  # those of the caller's loaders and data sets

    def python_state(self) -> tuple[Any, ...]:
        numpy_state: Any = np.random.get_state()
        return random.getstate(), numpy_state[1].tobytes(), *numpy_state[2:]

    def torch_state(self) -> bytes:
        return torch.get_rng_state().numpy().tobytes()

    @contextmanager
    def borrowed(self, seed: int | None = None, reseed_callers: bool = False) -> Iterator[None]:
        """Whatever is drawn inside is undone on the way out."""
        shared = [random, np.random, torch.default_generator]
        with ExitStack() as stack:
            for generator in (*shared, *self.generators):
                stack.callback(_restorer(generator))
            card = None if self.device.type == "cpu" else torch.get_device_module(self.device)
            if card:
                stack.callback(card.set_rng_state, card.get_rng_state(self.device), self.device)
            if seed is not None:
                for generator in (*shared, *(self.generators if reseed_callers else ())):
                    _reseed(generator, seed)
                if card:  # torch.manual_seed would also reseed every other card
                    card.set_rng_state(torch.Generator(self.device).manual_seed(seed).get_state(), self.device)
            yield
