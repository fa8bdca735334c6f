"""The global random generators, which models and loaders draw from and which belong to the caller."""

import pickle
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

# ruff: noqa: NPY002  (users' data sets draw from NumPy's global generator)


_SHARED = (random, np.random, torch.default_generator)


def _get(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def _set(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)


def state_of(generator: Any) -> bytes:
    state = generator.get_state().tolist() if isinstance(generator, torch.Generator) else generator
    return pickle.dumps(state)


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

    @property
    def _card(self) -> Any:
        return None if self.device.type == "cpu" else torch.get_device_module(self.device)

    def state(self) -> tuple[Any, ...]:
        of_card = self._card.get_rng_state(self.device) if self._card else None
        return of_card, *map(_get, (*_SHARED, *self.generators))

    def restore(self, state: tuple[Any, ...]) -> None:
        for generator, own in zip((*_SHARED, *self.generators), state[1:], strict=True):
            _set(generator, own)
        if self._card and state[0] is not None:
            self._card.set_rng_state(state[0], self.device)

    @contextmanager
    def borrowed(self, seed: int | None = None, reseed_callers: bool = False) -> Iterator[None]:
        """Whatever is drawn inside is undone on the way out."""
        before = self.state()
        try:
            if seed is not None:
                for generator in (*_SHARED, *(self.generators if reseed_callers else ())):
                    _reseed(generator, seed)
                if self._card:  # torch.manual_seed would also reseed every other card
                    self._card.set_rng_state(torch.Generator(self.device).manual_seed(seed).get_state(), self.device)
            yield
        finally:
            self.restore(before)
