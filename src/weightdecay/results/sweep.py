"""The result of every engine."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from weightdecay.base.checks import finite_number, positive_number, whole_number
from weightdecay.base.errors import InputError
from weightdecay.base.files import PathLike
from weightdecay.base.text import counted
from weightdecay.results.choice import Choice
from weightdecay.results.linear import LinearPath
from weightdecay.results.metrics import Metric
from weightdecay.results.parts import Method, Models, NoModels, Runs, Scores
from weightdecay.results.verdict import Winner, all_diverged, verdict


def _field_of(part: str, name: str) -> Any:
    """A documented attribute that lives in one of the parts. It is None if that part is."""
    return property(lambda sweep: getattr(getattr(sweep, part), name, None))


def _named(values: np.ndarray, wanted: float, subject: str, noun: str) -> np.ndarray:
    """The positions of the value that `wanted` stands for."""
    nearest = values[np.abs(values - wanted).argmin()]
    printed = {float(f"{nearest:.{digits}g}") for digits in (3, 4, 5)}
    if abs(nearest - wanted) > 1e-5 * nearest and wanted not in printed:
        raise InputError(f"{subject} {wanted:g} is not on the grid; the nearest {noun} is {nearest:g}.")
    return np.flatnonzero(values == nearest)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Sweep:
    """Losses, norms and models at A strengths, and the choice among them.

    Losses never include the penalty. For linear models they are the family's, averaged over targets.
    """

    runs: Runs
    scores: Scores | None  # None without held-out data
    models: Models
    method: Method
    choice: Choice = field(default_factory=Choice)
    optimum: Sweep | None = None  # the exact answer that training is heading for

    decays = _field_of("runs", "decays")
    lrs = _field_of("runs", "lrs")
    errors = _field_of("runs", "errors")
    train_loss = _field_of("runs", "train_loss")
    weight_norm = _field_of("runs", "weight_norm")
    diverged = _field_of("runs", "diverged")
    dof = _field_of("runs", "dof")
    timescales = _field_of("runs", "timescales")
    kept_at = _field_of("runs", "kept_at")
    history = _field_of("runs", "history")
    valid_loss = _field_of("scores", "loss")
    valid_se = _field_of("scores", "se")
    gain_se = _field_of("scores", "gain_se")
    mean_gain_se = _field_of("scores", "mean_gain_se")
    valid_loss_by_target = _field_of("scores", "loss_by_target")
    valid_se_by_target = _field_of("scores", "se_by_target")
    baseline_loss = _field_of("scores", "baseline")

    @property
    def metrics(self) -> dict[str, Metric]:
        return {} if self.scores is None else self.scores.metrics

    @property
    def settings(self) -> dict[str, Any]:
        """What ran, automatic choices included."""
        method, validation = self.method, None if self.scores is None else self.scores.validation
        found = {"engine": method.engine, "validation": validation, "standardize": method.standardize}
        return {name: value for name, value in found.items() if value is not None} | method.details

    @property
    def linear(self) -> LinearPath | None:
        """The models, if they are linear."""
        return self.models if isinstance(self.models, LinearPath) else None

    @cached_property
    def best_index(self) -> np.ndarray | None:
        """The chosen position in `decays`, for each target."""
        return self._index(self.choice)

    @cached_property
    def lowest_index(self) -> int | None:
        """Where the pooled held-out score is best, whatever the rule."""
        index = self._index(Choice(metric=self.choice.metric, direction=self.choice.direction))
        return None if index is None else int(index[0])

    def _index(self, choice: Choice) -> np.ndarray | None:
        if self.scores is None or self.runs.diverged.all():
            return None
        return choice.index(self.scores, self.runs, self.method.n_targets)

    @property
    def best_decay(self) -> Any:
        """The chosen strength: a number, an array after `select(per_target=True)`, or None without held-out data."""
        if self.best_index is None:
            return None
        return self.decays[self.best_index] if self.choice.per_target else float(self.decays[self.best_index[0]])

    @property
    def best_lr(self) -> float | None:
        """The learning rate of the chosen run, where there is training."""
        return None if self.best_index is None or self.lrs is None else float(self.lrs[self.best_index[0]])

    @property
    def group_decays(self) -> dict[Any, Any] | None:
        """With `feature_groups`, each label's strength at the choice: a number, or an array for several targets."""
        if self.runs.group_decays is None:
            return None
        return {label: learnt * self.best_decay for label, learnt in self.runs.group_decays.items()}

    @property
    def notes(self) -> list[str]:
        """The verdict in plain words. Empty when there is nothing to say."""
        winner = None
        if self.lowest_index is not None and self.best_index is not None:
            unanimous, by_loss = len(np.unique(self.best_decay)) == 1, self.choice.metric is None
            chosen = int(self.best_index[0]) if unanimous and by_loss and self.choice.rule == "1se" else None
            winner = Winner(self.lowest_index, by_loss, unanimous, chosen)
        return verdict(self.runs, self.scores, self.method, winner)

    def noting(self, *notes: str) -> Sweep:
        """With these findings ahead of its own."""
        return replace(self, method=replace(self.method, notes=(*notes, *self.method.notes)))

    def select(
        self, rule: str = "min", *, per_target: bool = False, metric: str | None = None, direction: str | None = None
    ) -> Sweep:
        """The same sweep with another choice.

        "min" takes the best held-out score, and "1se" the strongest decay within one standard error of it.
        `metric` names one of `metrics` to use in place of the loss, and `direction` says whether its "min" or its
        "max" is best. That is needed unless the metric has a standard name, such as "accuracy" or "rmse".
        """
        if self.scores is None:
            raise InputError("There is no held-out data to select by. Pass valid= to the sweep.")
        chosen = replace(self, choice=Choice.checked(self.scores, rule, per_target, metric, direction))
        _ = chosen.best_index  # a rule that can't be applied fails here, not at first use
        return chosen

    def model(self, decay: float | None = None, lr: float | None = None) -> Any:
        """The chosen model, or that of a strength on the grid: at the rate `lr`, or else at its best one."""
        if isinstance(self.models, NoModels):
            return self.models.model(np.zeros(1))
        if self.diverged.all():
            raise InputError(all_diverged(self.runs))
        if decay is not None:
            return self.models.model(np.full(self.method.n_targets, self.index_of(decay, lr)))
        if lr is not None:
            raise InputError("lr picks among the runs of one strength. Call model(decay, lr).")
        if self.best_index is not None:
            return self.models.model(self.best_index)
        if len(self.decays) > 1:
            raise InputError("Without held-out data no strength is chosen. Call model(decay), or pass valid=.")
        return self.model(self.decays[0])

    def index_of(self, decay: float, lr: float | None = None) -> int:
        """The position of a usable run. The digits that the notes or `repr` print are enough to name it."""
        found = _named(self.decays, finite_number("decay", decay), "Decay", "strength")
        if lr is not None:
            if self.lrs is None:
                raise InputError("An exact fit has no learning rate. Leave out lr.")
            found = found[_named(self.lrs[found], finite_number("lr", lr), f"At decay {decay:g}, lr", "rate")]
        usable = found[~self.diverged[found]]
        if len(usable) == 0:
            raise InputError(f"Training diverged at decay {self.decays[found[0]]:g} with lr={self.lrs[found[0]]:g}.")
        if len(usable) > 1 and self.valid_loss is None:
            raise InputError(f"Decay {decay:g} has runs at several rates. Call model(decay, lr), or pass valid=.")
        return int(usable[self.valid_loss[usable].argmin() if len(usable) > 1 else 0])

    def decay_for(self, *, batch_size: int | None = None, times_the_data: float = 1.0) -> float:
        """A rule of thumb: the decay that keeps the chosen timescale, in epochs and at the same learning rate."""
        if self.timescales is None or self.best_decay is None:
            raise InputError("Only a chosen decay of AdamW or SGD, on data with a length, has a timescale to keep.")
        ratio = 1 if batch_size is None else whole_number("batch_size", batch_size) / self.settings["batch_size"]
        return self.best_decay * ratio / positive_number("times_the_data", times_the_data)

    def save(self, folder: PathLike) -> Path:
        """Write JSON and safetensors files, which `load_sweep` opens."""
        from weightdecay.results.saving import save

        return save(folder, self.runs, self.scores, self.method, self.choice, self.models)

    def columns(self) -> dict[str, np.ndarray]:
        """The table behind `to_frame`, as plain arrays."""
        columns = {
            "lr": self.lrs if self.runs.compares_rates else None,
            "decay": self.decays,
            "timescale": self.timescales,
            "kept_at": self.kept_at,
            "train_loss": self.train_loss,
            "valid_loss": self.valid_loss,
            "valid_se": self.valid_se,
            **{name: metric.values for name, metric in self.metrics.items()},
            "weight_norm": self.weight_norm,
            "dof": self.dof,
            "diverged": self.diverged,
            "chosen": np.isin(np.arange(len(self.decays)), [] if self.best_index is None else self.best_index),
        }
        unknown = [] if self.errors is None else ["train_loss", "weight_norm"]  # a function need not return them
        unknown = [name for name in unknown if np.isnan(columns[name]).all()]
        return {name: values for name, values in columns.items() if values is not None and name not in unknown}

    def to_frame(self) -> pd.DataFrame:
        """A row for each run."""
        return pd.DataFrame(self.columns())

    def __repr__(self) -> str:
        from weightdecay.show.overview import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from weightdecay.show.overview import as_html

        return as_html(self)


def hand_over(error: BaseException, sweep: Sweep | None) -> None:
    """Let an exception carry the runs that had finished."""
    error.sweep = sweep  # type: ignore[attr-defined]
    if sweep is not None:
        finished = counted(len(sweep.decays), sweep.runs.noun)
        error.add_note(f"{finished} finished: this exception's .sweep, or sys.last_value.sweep at a prompt, has them.")
