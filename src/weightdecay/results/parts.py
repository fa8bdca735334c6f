"""What an engine hands to `Sweep`. Arrays have an entry for each of A runs, and some for each of T targets."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.progress import History
from weightdecay.base.text import figure
from weightdecay.families.family import Family
from weightdecay.results.linear import HeldOutSample
from weightdecay.results.metrics import Metric
from weightdecay.results.points import run_name

_BLOW_UP = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class Runs:
    """What was fitted, and how it ended on the training rows."""

    decays: np.ndarray  # ascending, within each rate if rates are compared
    train_loss: np.ndarray
    weight_norm: np.ndarray
    diverged: np.ndarray
    lrs: np.ndarray | None = None  # where there is training
    dof: np.ndarray | None = None  # effective degrees of freedom, without the intercept
    history: History | None = None
    timescales: np.ndarray | None = None  # in epochs
    kept_at: np.ndarray | None = None  # the epoch or step at which each run is taken, if not always the last
    from_start: bool = False  # norms are distances from the starting weights
    group_decays: dict[Any, Any] | None = None  # learnt strengths; `decays` then multiply them all
    pulls: np.ndarray | None = None  # only where rates are compared: the strengths on one scale for all rates
    errors: list[str | None] | None = None  # what a function of the user's raised; such runs count as diverged

    @property
    def compares_rates(self) -> bool:
        return self.pulls is not None

    @property
    def noun(self) -> str:
        return "run" if self.compares_rates else "strength"

    @property
    def failed(self) -> np.ndarray:
        return np.zeros(len(self.decays), bool) if self.errors is None else np.array([bool(e) for e in self.errors])

    def name(self, index: int) -> str:
        return run_name(self.decays, self.lrs if self.compares_rates else None, index)

    def weakest(self, loss: np.ndarray) -> int:
        """The run that gains are measured from: the weakest decay, at its own best rate."""
        alike = np.flatnonzero(self.decays == self.decays.min())
        return int(alike[np.where(self.diverged[alike], np.inf, loss[alike]).argmin()])


def has_blown_up(loss: np.ndarray, natural_size: Any) -> np.ndarray:
    """Marks losses that are not finite, or a hundred times the size that a stable run would have."""
    return ~(loss <= _BLOW_UP * natural_size)


@dataclass(frozen=True, eq=False)
class ClassScores:
    """Of the held-out rows, with their weights."""

    shares: np.ndarray  # of each class
    effective_rows: float  # (Σw)²/Σw²
    calibration: np.ndarray  # (A, 3, tenths of the probability): the rows, their Σprobability, and those that came true
    confusion: np.ndarray | None  # (A, true class, predicted class); None for very many classes

    @property
    def base_rate(self) -> tuple[float, float]:
        """The share of the commonest class, and its standard error."""
        share = float(self.shares.max())
        return share, (share * (1 - share) / max(self.effective_rows - 1, 1)) ** 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class Scores:
    """How each run did on held-out data. Standard errors are None where there is nothing to take them over."""

    loss: np.ndarray
    se: np.ndarray | None = None
    gain_se: np.ndarray | None = None  # of the paired difference from the weakest strength, at its own best rate
    gap_se: np.ndarray | None = None  # and, where rates are compared, from the run with the lowest loss
    mean_gain_se: np.ndarray | None = None  # and from the baseline
    loss_by_target: np.ndarray | None = None  # (A, T)
    se_by_target: np.ndarray | None = None
    baseline_by_target: np.ndarray | None = None  # (T,): the loss of the model without features
    metrics: dict[str, Metric] = field(default_factory=dict)
    sample: HeldOutSample | None = None
    classes: ClassScores | None = None
    validation: str | None = None  # how rows were held out, in words

    @property
    def baseline(self) -> float | None:
        return None if self.baseline_by_target is None else float(self.baseline_by_target.mean())


@dataclass(frozen=True, eq=False, kw_only=True)
class Method:
    """How the runs were made."""

    engine: str
    family: Family | None = None  # None for a loss of the user's own
    n_targets: int = 1
    standardize: bool | None = None
    is_wide: bool = False  # many models fit the rows exactly, and decay 0 gives the one of smallest norm
    grid_has_grown: bool = False  # as far as the loss kept falling, so a choice at its edge calls for no wider one
    notes: tuple[str, ...] = ()  # findings about the input, which lead the verdict
    call: str = ""  # Python that repeats the run
    details: dict[str, Any] = field(default_factory=dict)  # only ever shown, as part of `Sweep.settings`

    @property
    def loss_name(self) -> str:
        return "loss" if self.family is None else self.family.loss_name

    @property
    def error_name(self) -> str:
        return "loss" if self.family is None else self.family.error_name

    def error(self, loss: float) -> str:
        """A loss as people read it."""
        return figure(loss if self.family is None else float(self.family.error(np.array(loss))))


class Models(Protocol):
    def model(self, index: np.ndarray) -> Any:
        """The model of run `index[t]` for target t. A network has one target."""


@dataclass(frozen=True)
class NoModels:
    def model(self, index: np.ndarray) -> Any:
        raise InputError(
            "sweep_function keeps no models. Save each in your function, or train at best_lr and best_decay."
        )
