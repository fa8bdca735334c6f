"""The global random generators, which models and loaders draw from and which belong to the caller."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

# ruff: noqa: NPY002  (users' data sets draw from NumPy's global generator)


@dataclass(frozen=True)
class Randomness:
    device: torch.device
    generators: Sequence[torch.Generator]  # those of the caller's loaders

    def python_state(self) -> tuple[Any, ...]:
        numpy_state: Any = np.random.get_state()
        return random.getstate(), numpy_state[1].tobytes(), *numpy_state[2:]

    def torch_state(self) -> bytes:
        return torch.get_rng_state().numpy().tobytes()

    @contextmanager
    def borrowed(self, seed: int | None = None) -> Iterator[None]:
        """Whatever is drawn inside is undone on the way out."""
        own = [generator.get_state() for generator in self.generators]
        python_state, numpy_state = random.getstate(), np.random.get_state()
        on_cpu = self.device.type == "cpu"
        card = None if on_cpu else torch.get_device_module(self.device)
        cpu_state, card_state = torch.get_rng_state(), card and card.get_rng_state(self.device)
        try:
            if seed is not None:
                random.seed(seed)
                np.random.seed(seed % 2**32)
                torch.default_generator.manual_seed(seed)
                if card:  # torch.manual_seed would also reseed every other card
                    card.set_rng_state(torch.Generator(self.device).manual_seed(seed).get_state(), self.device)
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            torch.set_rng_state(cpu_state)
            if card:
                card.set_rng_state(card_state, self.device)
            for generator, state in zip(self.generators, own, strict=True):
                generator.set_state(state)
