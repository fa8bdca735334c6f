"""The objective of many fits at once, so that they share each pass over the rows.

A fit minimizes  Σ weight·ℓ(y, Zθᵀ) + ½·Σ penalty·(θ - pull)²  over its own training rows. `pull` is 0 but at decay 0.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from weightdecay.base.devices import Array, host, is_card, is_tensor, like, on_device
from weightdecay.base.threads import in_threads, threads_for
from weightdecay.data.source import ArraySource, Source
from weightdecay.engines.glm.fitting.design import Design
from weightdecay.engines.glm.fitting.passes import CELL_COST, LOSS_COST, Membership, Rows
from weightdecay.families.likelihood import Likelihood

_STREAMED_CELL_COST = 400  # in multiply-adds, as all costs are
_LARGEST_WHOLE = 1000
_SQUAT = 3  # rows for each feature
_CALL_COST = 10**7
_CARD_SPEED, _CARD_CALL_COST = 500, 6 * 10**7  # against one core; and an iteration's kernels and copies
_LARGEST_ON_HOST = 1000  # θ, beside rows on a device


@dataclass(frozen=True, eq=False)
class Fits:
    """The first axis of each array runs over the fits."""

    alphas: np.ndarray  # the total strength, decay·Σweights
    penalty: np.ndarray  # (fits, 1, features + 1)
    sets: np.ndarray | None = None  # which line of `Objective.uses` gives each fit's rows
    left_out: np.ndarray | None = None  # or the one row that each goes without
    pull: np.ndarray | None = None
    stretch: np.ndarray | None = None  # like `penalty`: the spreads of all rows over those of a fold's own

    def __len__(self) -> int:
        return len(self.alphas)

    def __getitem__(self, chosen: Any) -> Fits:
        return replace(self, **{name: values[chosen] for name, values in vars(self).items() if values is not None})


class Point(NamedTuple):
    """Where each fit stands. θ and the gradient lie where `Objective.placed` puts them."""

    theta: Array  # (fits, outputs, features + 1)
    loss: np.ndarray  # without the penalty
    value: np.ndarray  # with it
    gradient: Array
    curvature: np.ndarray  # (fits, outputs): about the sum of ℓ″ over the rows

    def take(self, chosen: np.ndarray) -> Point:
        return Point(*(values[chosen] for values in self))


@dataclass(frozen=True, eq=False)
class Objective:
    source: Source
    family: Likelihood
    design: Design
    quick: Rows | None  # in float32
    uses: np.ndarray | None = None  # (sets, rows): how often each set of training rows holds each row
    needs_whole_hessians: bool = False
    _interrupted: Event = field(default_factory=Event)

    @staticmethod
    def of(source: Source, family: Likelihood, design: Design, needs_whole_hessians: bool) -> Objective:
        return Objective(source, family, design, Rows(source, design, family).in_float32(), None, needs_whole_hessians)

    def rows(self, exact: bool) -> Rows:
        return Rows(self.source, self.design, self.family) if exact or self.quick is None else self.quick

    @property
    def size(self) -> int:
        """Of one fit's θ."""
        return self.family.n_outputs * (self.source.n_features + 1)

    @property
    def n_blocks(self) -> int:
        """A Hessian of many classes is too large, and is cut down to each class's own block."""
        return self.family.n_outputs if self.size > _LARGEST_WHOLE and not self.needs_whole_hessians else 1

    @property
    def hessian_cells(self) -> int:
        return self.size**2 // self.n_blocks

    @cached_property
    def _has_device(self) -> bool:
        return self.source.device is not None and not (self.is_streamed or self.source.is_sparse)

    @cached_property
    def is_on_card(self) -> bool:
        return self._has_device and is_card(self.source.device)

    def placed(self, theta: np.ndarray) -> Array:
        """A large θ joins the rows on their device, or the optimizer's own sums would take longer than the passes."""
        return on_device(theta, self.source.device) if self._has_device and self.size > _LARGEST_ON_HOST else theta

    def at(self, fits: Fits, theta: Array, exact: np.ndarray) -> Point:
        """`exact` marks the fits that need float64."""
        if self._interrupted.is_set():
            raise CancelledError
        if self.quick is None or exact.all() or not exact.any():
            loss, gradient, curvature = self.rows(exact[0]).descent(theta, self._members(fits))
        else:
            loss, gradient, curvature = np.empty(len(fits)), np.empty_like(theta), np.empty(theta.shape[:2])
            for precision in (True, False):
                some = np.flatnonzero(exact == precision)
                found = self.rows(precision).descent(theta[some], self._members(fits, some))
                loss[some], gradient[some], curvature[some] = found
        distance = theta if fits.pull is None else theta - like(fits.pull, theta)
        push = like(fits.penalty, theta) * distance
        gradient += push
        return Point(theta, loss, loss + dot(push, distance) / 2, gradient, curvature)

    def hessians(self, fits: Fits, theta: Array, exact: bool) -> np.ndarray:
        return self.rows(exact).hessians(theta, self._members(fits), self.n_blocks)

    def _members(self, fits: Fits, some: Any = slice(None)) -> Membership:
        if fits.left_out is not None:
            return Membership(left_out=fits.left_out[some])
        return Membership() if fits.sets is None else Membership(self.uses, fits.sets[some])

    @cached_property
    def gradient_cost(self) -> int:
        """For one fit."""
        per_output = (
            self.source.n_rows * (2 * self.source.row_cost + LOSS_COST) + 4 * LOSS_COST * self.source.n_features
        )
        return self.family.n_outputs * per_output // self._speed + 1

    @property
    def _speed(self) -> int:
        return _CARD_SPEED if self.is_on_card else 1

    @cached_property
    def hessian_cost(self) -> int:
        """For one fit, with its inverse."""
        side = self.size // self.n_blocks
        forming = self.source.n_rows * self.size * (side // 2 + CELL_COST) // self._speed + self.gradient_cost
        return 2 * forming + self.n_blocks * (8 * side**3 + _CALL_COST // 3)

    @property
    def is_streamed(self) -> bool:
        return not isinstance(self.source, ArraySource)

    def threads_for_fits(self, n_fits: int) -> int:
        """Passes share the rows among the cores. With few rows for each feature, it is better to share the fits."""
        is_squat = self.source.n_rows < _SQUAT * self.source.n_features
        on_this_machine = not self.is_streamed and self.source.device is None
        return threads_for(n_fits * self.gradient_cost) if is_squat and on_this_machine else 1

    def side_by_side(self, work: Callable[[Any], Any], batches: Sequence[Any], threads: int) -> list[Any]:
        """The results of work on batches of fits, in order. Ctrl-C ends each at its next pass."""
        if threads == 1 or len(batches) == 1:
            return list(map(work, batches))
        return in_threads(np.errstate(all="ignore")(work), batches, cancel=self._interrupted.set)

    @cached_property
    def pass_cost(self) -> int:
        """What a pass costs however few the fits are."""
        cell_cost = _STREAMED_CELL_COST if self.is_streamed else CELL_COST
        reading = self.source.n_rows * self.source.row_cost * cell_cost
        return (_CARD_CALL_COST if self.is_on_card else _CALL_COST) + reading // self._speed


def dot(left: Array, right: Array) -> np.ndarray:
    """For each fit."""
    left, right = left.reshape(len(left), -1), right.reshape(len(right), -1)
    return host((left * right).sum(axis=1)) if is_tensor(left) else np.vecdot(left, right)


def largest(values: Array) -> np.ndarray:
    """The largest size among each fit's."""
    flat = values.reshape(len(values), -1)
    return host(flat.abs().amax(axis=1)) if is_tensor(flat) else np.maximum(flat.max(axis=1), -flat.min(axis=1))
