"""The result of every engine."""

from __future__ import annotations

import html
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from weightdecay.base.checks import finite_number, one_of
from weightdecay.base.errors import InputError
from weightdecay.base.progress import History
from weightdecay.results import notes, selection
from weightdecay.results.linear import HeldOutSample
from weightdecay.results.metrics import DIRECTIONS, Metric
from weightdecay.results.origin import Origin

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_ROWS = 12


class Models(Protocol):
    def model(self, index: np.ndarray) -> Any:
        """The model with the strength `index[t]` for target t. A network has one target."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Sweep:
    """Losses, norms and models at A strengths, and the choice among them.

    Losses never include the penalty. For linear models they are mean squared errors, averaged over targets.
    """

    decays: np.ndarray  # (A,), ascending
    train_loss: np.ndarray
    weight_norm: np.ndarray
    diverged: np.ndarray
    valid_loss: np.ndarray | None = None
    valid_se: np.ndarray | None = None
    gain_se: np.ndarray | None = None  # standard error of the difference from the weakest strength
    mean_gain_se: np.ndarray | None = None  # and of the difference from predicting the mean
    valid_loss_by_target: np.ndarray | None = None  # (A, T)
    valid_se_by_target: np.ndarray | None = None
    baseline_loss_by_target: np.ndarray | None = None  # (T,)
    dof: np.ndarray | None = None  # effective degrees of freedom, without the intercept
    history: History | None = None
    metrics: dict[str, Metric] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # what ran, automatic choices included
    call: str = ""  # Python that repeats the run
    models: Models
    sample: HeldOutSample | None = None
    data_notes: tuple[str, ...] = ()  # findings about the input, which lead the verdict
    origin: Origin | None = None
    optimum: Sweep | None = None  # the exact answer that training is heading for
    n_targets: int = 1
    is_wide: bool = False  # many models fit the rows exactly, and decay 0 gives the one of smallest norm
    rule: str = "min"
    per_target: bool = False
    metric: str | None = None
    direction: str = "min"
    fixed_index: np.ndarray | None = None  # a choice that a scikit-learn scorer made

    @property
    def baseline_loss(self) -> float | None:
        """Held-out loss of predicting the training mean."""
        return None if self.baseline_loss_by_target is None else float(self.baseline_loss_by_target.mean())

    @cached_property
    def lowest_index(self) -> int | None:
        """Where the pooled held-out score is best, whatever the rule."""
        index = self._choose("min", per_target=False)
        return None if index is None else int(index[0])

    @cached_property
    def best_index(self) -> np.ndarray | None:
        """The chosen position in `decays`, for each target."""
        return self._choose(self.rule, self.per_target) if self.fixed_index is None else self.fixed_index

    @property
    def best_decay(self) -> Any:
        """The chosen strength: a number, an array after `select(per_target=True)`, or None without held-out data."""
        if self.best_index is None:
            return None
        return self.decays[self.best_index] if self.per_target else float(self.decays[self.best_index[0]])

    @property
    def notes(self) -> list[str]:
        """The verdict in plain words. Empty when there is nothing to say."""
        return notes.verdict(self)

    def select(
        self, rule: str = "min", *, per_target: bool = False, metric: str | None = None, direction: str | None = None
    ) -> Sweep:
        """The same sweep with another choice.

        "min" takes the best held-out score, and "1se" the strongest decay within one standard error of it.
        `metric` names one of `metrics` to use in place of the loss, and `direction` says whether its "min" or its
        "max" is best. That is needed unless the metric has a standard name, such as "accuracy" or "rmse".
        """
        one_of("rule", rule, selection.RULES)
        if self.valid_loss is None:
            raise InputError("There is no held-out data to select by. Pass valid= to the sweep.")
        if metric is not None and metric not in self.metrics:
            raise InputError(f"This sweep has no metric {metric!r}; it has {list(self.metrics) or 'none'}.")
        if per_target and self.valid_loss_by_target is None:
            raise InputError("per_target=True needs a linear model: a network has one decay for all outputs.")
        if per_target and metric is not None and self.metrics[metric].by_target is None and self.n_targets > 1:
            raise InputError(
                f"The metric {metric!r} has one value for all targets, so it can't choose for each. "
                "Leave out metric= or per_target=, or fit RidgeCV with alpha_per_target=True."
            )
        best = self._direction(metric, direction)
        chosen = replace(self, rule=rule, per_target=per_target, metric=metric, direction=best, fixed_index=None)
        _ = chosen.best_index  # a rule that can't be applied fails here, not at first use
        return chosen

    def _direction(self, metric: str | None, given: str | None) -> str:
        if metric is None:
            if given not in (None, "min"):
                raise InputError("direction goes with metric=. The best loss is always the lowest.")
            return "min"
        direction = given or self.metrics[metric].direction
        if direction is None:
            raise InputError(f'Is a low or a high {metric!r} better? Say which with direction="min" or "max".')
        one_of("direction", direction, DIRECTIONS)
        return direction

    @property
    def criterion(self) -> str:
        """What the choice goes by, in words."""
        return f"{'lowest' if self.direction == 'min' else 'highest'} held-out {self.metric or 'loss'}"

    def model(self, decay: float | None = None) -> Any:
        """The chosen model, or that of a strength on the grid."""
        if self.diverged.all():
            raise InputError(notes.all_diverged(self))
        if decay is not None:
            return self.models.model(np.full(self.n_targets, self.index_of(decay)))
        if self.best_index is not None:
            return self.models.model(self.best_index)
        if len(self.decays) > 1:
            raise InputError("Without held-out data no strength is chosen. Call model(decay), or pass valid=.")
        return self.model(self.decays[0])

    def shown_index(self, target: int = 0) -> int:
        """The strength that pictures and tables describe: the chosen one, or else the weakest usable one."""
        return int(self.diverged.argmin() if self.best_index is None else self.best_index[target])

    def index_of(self, decay: float) -> int:
        """The position of a usable strength. The digits that the notes or `repr` print are enough to name it."""
        distance = np.abs(self.decays - finite_number("decay", decay))
        index = int(distance.argmin())
        nearest = self.decays[index]
        printed = {float(f"{nearest:.{digits}g}") for digits in (3, 4, 5)}
        if distance[index] > 1e-5 * nearest and decay not in printed:
            raise InputError(f"Decay {decay:g} is not on the grid; the nearest strength is {nearest:g}.")
        if self.diverged[index]:
            raise InputError(f"Training diverged at decay {nearest:g} with lr={self.settings['lr']:g}.")
        return index

    def _choose(self, rule: str, per_target: bool) -> np.ndarray | None:
        if self.valid_loss is None or self.diverged.all():
            return None
        if self.metric is None:
            score = Metric(self.valid_loss, self.valid_se, by_target=self.valid_loss_by_target)
            se_by_target = self.valid_se_by_target
        else:
            score, se_by_target = self.metrics[self.metric], None
        if not np.isfinite(score.values[~self.diverged]).any():
            raise InputError(
                f"The held-out {self.metric or 'loss'} is not a number at any strength, so it can't choose one."
            )
        sign = 1 if self.direction == "min" else -1
        if per_target and score.by_target is not None:
            baseline = 0.0 if self.baseline_loss_by_target is None else self.baseline_loss_by_target
            return selection.choose(sign * score.by_target, se_by_target, self.diverged, rule, baseline)
        se = None if score.se is None else score.se[:, None]
        index = selection.choose(sign * score.values[:, None], se, self.diverged, rule, self.baseline_loss or 0.0)
        return index.repeat(self.n_targets)

    def columns(self) -> dict[str, np.ndarray]:
        """The table behind `to_frame`, as plain arrays."""
        columns = {
            "decay": self.decays,
            "train_loss": self.train_loss,
            "valid_loss": self.valid_loss,
            "valid_se": self.valid_se,
            **{name: metric.values for name, metric in self.metrics.items()},
            "weight_norm": self.weight_norm,
            "dof": self.dof,
            "diverged": self.diverged,
            "chosen": np.isin(np.arange(len(self.decays)), [] if self.best_index is None else self.best_index),
        }
        return {name: values for name, values in columns.items() if values is not None}

    def to_frame(self) -> pd.DataFrame:
        """A row for each strength."""
        import pandas as pd

        return pd.DataFrame(self.columns())

    def digest(self, most: int = _SHOWN_ROWS) -> list[list[str]]:
        """A header and about `most` rows as text: evenly spread strengths, and the chosen one."""
        columns = self.columns()
        chosen, diverged = columns.pop("chosen"), columns.pop("diverged")
        spread = np.linspace(0, len(self.decays) - 1, most).round().astype(int)
        table = [[*columns, ""]]
        for index in np.union1d(spread, np.flatnonzero(chosen)[:most]):
            cells = [f"{values[index]:.{6 if name == 'decay' else 4}g}" for name, values in columns.items()]
            table.append([*cells, "chosen" if chosen[index] else "diverged" if diverged[index] else ""])
        return table

    def _headline(self) -> str:
        count = len(self.decays)
        text = f"Sweep of {count} strength{'s' * (count > 1)} ({self.settings.get('engine', 'linear')})"
        if self.best_index is None:
            return f"{text}: none chosen"
        choice = "one decay per target" if self.per_target else f"best decay {self.best_decay:g}"
        return f"{text}: {choice} (rule {self.rule}, by the {self.criterion})"

    def __repr__(self) -> str:
        table = self.digest()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)).rstrip() for row in table]
        if len(table) - 1 < len(self.decays):
            lines.append(f"({len(table) - 1} rows shown; to_frame() has all)")
        return "\n".join([self._headline(), *lines, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        def wrap(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        header, *rows = self.digest()
        body = "".join(f"<tr>{wrap('td', row)}</tr>" for row in rows)
        table = f"<table><tr>{wrap('th', header)}</tr>{body}</table>"
        return wrap("p", [self._headline()]) + table + wrap("p", self.notes)
