"""Whoever wants more of the held-out predictions than their loss. An engine makes them once, and shows them to each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import Any

import numpy as np

from weightdecay.results.linear import SAMPLE_TARGETS, HeldOutSample, LinearPath, sample_stride


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Some rows, as predicted by models that were not fitted to them."""

    numbers: np.ndarray  # (rows,)
    truth: np.ndarray  # (targets, rows)
    residuals: np.ndarray  # (targets, strengths, rows): truth minus prediction

    @staticmethod
    def in_row_order(parts: Sequence[HeldOut]) -> HeldOut:
        if len(parts) == 1:
            return parts[0]
        joined = (np.concatenate([getattr(part, name) for part in parts], axis=-1) for name in vars(parts[0]))
        whole = HeldOut(*joined)
        return whole.take(whole.numbers.argsort(kind="stable"))

    def take(self, rows: np.ndarray | slice, n_targets: int | None = None) -> HeldOut:
        return HeldOut(self.numbers[rows], self.truth[:n_targets, rows], self.residuals[:n_targets, :, rows])


class Consumer:
    """Override `take` for residuals, `see_fold` for each fold's models, or both."""

    n_targets: int = 0  # `take` gets so many of the first targets
    needs_models: bool = False

    def wants(self, numbers: np.ndarray) -> np.ndarray:
        """Marks the rows that `take` gets."""
        return np.full(len(numbers), self.n_targets > 0)

    def take(self, held_out: HeldOut) -> Any:
        """Called for each chunk, maybe on a worker. The results must add with +."""
        return [held_out]

    def see_fold(self, models: LinearPath, alphas: np.ndarray, test_rows: np.ndarray) -> None:
        """Called for each fold in turn, if `needs_models`. `alphas` are the models' total penalties."""


class Residuals(Consumer):
    """Keeps them all."""

    def __init__(self, n_targets: int) -> None:
        self.n_targets = n_targets


class Sample(Consumer):
    """Keeps evenly spread rows, or the `chosen` ones, for pictures and intervals."""

    def __init__(self, n_rows: int, chosen: np.ndarray | None = None, n_targets: int = SAMPLE_TARGETS) -> None:
        self._stride, self._chosen, self.n_targets = sample_stride(n_rows), chosen, n_targets

    def wants(self, numbers: np.ndarray) -> np.ndarray:
        if self._chosen is None:
            return numbers % self._stride == 0
        return np.isin(numbers, self._chosen)

    @staticmethod
    def finish(parts: list[HeldOut] | None) -> HeldOutSample | None:
        if not parts:
            return None
        rows = HeldOut.in_row_order(parts)
        return HeldOutSample(rows.truth, rows.residuals, rows.numbers)


@dataclass(frozen=True, eq=False)
class Consumers:
    """Several, as one."""

    members: Sequence[Consumer]

    @cached_property
    def n_targets(self) -> int:
        return max(member.n_targets for member in self.members)

    def wanted(self, numbers: np.ndarray) -> np.ndarray:
        """The positions of the rows that any of them wants."""
        return np.flatnonzero(reduce(or_, (member.wants(numbers) for member in self.members)))

    def take(self, held_out: HeldOut) -> tuple[Any, ...]:
        results: list[Any] = []
        for member in self.members:
            is_wanted = member.wants(held_out.numbers)
            own = held_out.take(slice(None) if is_wanted.all() else is_wanted, member.n_targets)
            results.append(member.take(own) if len(own.numbers) else None)
        return tuple(results)

    def for_rows_only(self) -> Consumers:
        """What can travel to a worker: those that only see folds stay behind."""
        return Consumers([member if member.n_targets else Consumer() for member in self.members])
