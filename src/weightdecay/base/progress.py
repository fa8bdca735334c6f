"""What an engine tells its callback."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class History:
    """Evaluations during training: `epochs` is (E,), and the others are (E, strengths)."""

    epochs: np.ndarray
    train_loss: np.ndarray
    valid_loss: np.ndarray | None
    weight_norm: np.ndarray
    steps: np.ndarray | None = None  # (E,), where evaluations go by steps; `epochs` is NaN if the data has no length
    metrics: dict[str, np.ndarray] = field(default_factory=dict)
    layer_norms: dict[str, np.ndarray] = field(default_factory=dict)  # of each parameter that decays

    @property
    def unit(self) -> str:
        return "epoch" if self.steps is None else "step"

    @property
    def times(self) -> np.ndarray:
        """In that unit."""
        return self.epochs if self.steps is None else self.steps


@dataclass(frozen=True)
class Progress:
    """`done` of `total` units of work are finished. Training engines add the curves so far."""

    done: int
    total: int
    decays: np.ndarray | None = None
    history: History | None = None
    stage: str = ""
    lrs: np.ndarray | None = None  # beside `decays`, where rates are compared


Callback = Callable[[Progress], object]


def evaluation_epochs(epochs: int, every: int) -> np.ndarray:
    """Each multiple of `every`, and always the last epoch."""
    return np.minimum(np.arange(every, epochs + every, every), epochs)
