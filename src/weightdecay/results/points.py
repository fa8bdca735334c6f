"""A learning rate with a decay, and how hard the two pull together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Point(NamedTuple):
    lr: float
    decay: float


def rates_and_decays(points: Sequence[Point]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([point.lr for point in points]), np.array([point.decay for point in points])


def run_name(decays: np.ndarray, lrs: np.ndarray | None, index: int) -> str:
    return ("" if lrs is None else f"lr {lrs[index]:.3g}, ") + f"decay {decays[index]:.3g}"


@dataclass(frozen=True)
class Scale:
    """The pull of a decay is lr·decay·steps/(1 - momentum): alone, it would shrink a weight by exp(-pull).

    The best pull hardly moves with the rate, though the best decay does. Coupled Adam rescales the decay with the
    gradient, so there it counts against the gradient's size, and the pull is the decay itself.
    """

    steps: int
    momentum: float = 0.0  # SGD's, which repeats each step's decay
    is_coupled: bool = False

    def pull(self, lr: Any, decay: Any) -> Any:
        return decay * self._per_decay(lr)

    def decay(self, lr: Any, pull: Any) -> Any:
        return pull / self._per_decay(lr)

    def _per_decay(self, lr: Any) -> Any:
        return 1.0 if self.is_coupled else lr * self.steps / (1 - self.momentum)

    def overshoots(self, lr: Any, decay: Any) -> Any:
        """Whether one step would take over half of a weight."""
        return (lr * decay > 0.5 * (1 + 1e-9)) & (not self.is_coupled)
