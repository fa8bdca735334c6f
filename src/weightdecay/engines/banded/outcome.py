"""From what each training set has learnt to a `Sweep` over one multiplier of all strengths."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.data.scaling import Options
from weightdecay.engines.banded.design import Design
from weightdecay.engines.banded.fit import Fit
from weightdecay.engines.banded.trials import Trial, Trials
from weightdecay.families.family import Family
from weightdecay.families.likelihood import Likelihood
from weightdecay.results.parts import Method, Models, Runs
from weightdecay.results.scorecard import Grader, Scorecard
from weightdecay.results.sweep import Sweep

_MULTIPLIERS = (0.01, 0.1, 0.3, 1, 3, 10, 100, 1e4)


def default_multipliers(family: Family, given: np.ndarray | None) -> np.ndarray:
    if not isinstance(family, Likelihood):
        return np.array([0, *_MULTIPLIERS]) if given is None else given
    if given is not None and given[0] == 0:
        raise InputError(f"With learnt strengths, the {family.name} family needs `decays=` above 0.")
    return np.array(_MULTIPLIERS) if given is None else given


@dataclass(frozen=True, eq=False)
class Outcome:
    """A fold leaves only its scores."""

    card: Scorecard | None
    fit: Fit | None = None
    thetas: np.ndarray | None = None

    @property
    def final(self) -> tuple[Fit, np.ndarray]:
        assert self.fit is not None and self.thetas is not None
        return self.fit, self.thetas


def outcome_of(
    trial: Trial, fit: Fit, multipliers: np.ndarray, grader: Grader, design: Design | None = None
) -> Outcome:
    """Held-out rows are scored through `design`, if that differs from the fit's own."""
    thetas = fit.path(multipliers, trial.is_final)
    card = trial.score(design or fit.rows.design, thetas, grader)
    return Outcome(card, fit, thetas) if trial.is_final else Outcome(card)


def make_sweep(
    trials: Trials,
    outcomes: Sequence[Outcome],
    multipliers: np.ndarray,
    models: Models,
    labels: list[Any],
    options: Options,
) -> Sweep:
    fit, thetas = outcomes[0].final
    design, family = fit.rows.design, fit.family
    on_training_rows = trials.all[0].graded(fit.rows, thetas, trials.grader(family))
    assert on_training_rows is not None
    runs = Runs(
        decays=multipliers,
        train_loss=on_training_rows.losses.mean[-1, :-1],
        weight_norm=np.sqrt((thetas**2 @ design.shape).sum(axis=1)),
        diverged=np.zeros(len(multipliers), np.bool_),
        group_decays=dict(zip(labels, (fit.strengths / fit.weight).T, strict=True)),
    )
    method = Method(
        engine="banded",
        family=family,
        n_targets=1 if isinstance(family, Likelihood) else trials.source.n_targets,
        standardize=options.standardize,
        is_wide=design.n_weights > fit.baseline.n_rows,
        notes=tuple(trials.notes()),
        details={"family": family.name, "fit_intercept": options.fit_intercept, "groups": design.n_groups},
    )
    return Sweep(runs=runs, scores=trials.scores([each.card for each in outcomes]), models=models, method=method)
