"""Rules that pick a run by its held-out score."""

from dataclasses import dataclass

import numpy as np

from weightdecay.base.checks import one_of
from weightdecay.base.errors import InputError
from weightdecay.results.metrics import DIRECTIONS, Metric
from weightdecay.results.parts import Runs, Scores

RULES = ("min", "1se")

# Losses this close are equal but for rounding: relative to the loss, and to the baseline for perfect fits.
_TIE_OF_LOSS = 1e-12
_TIE_OF_BASELINE = 1e-26


@dataclass(frozen=True, eq=False)
class Choice:
    rule: str = "min"
    per_target: bool = False
    metric: str | None = None  # in place of the loss
    direction: str = "min"
    given: np.ndarray | None = None  # each target's run, where scikit-learn's conventions have chosen it

    @staticmethod
    def checked(scores: Scores, rule: str, per_target: bool, metric: str | None, direction: str | None) -> Choice:
        one_of("rule", rule, RULES)
        if per_target and scores.loss_by_target is None:
            raise InputError("per_target=True needs a linear model: a network has one decay for all outputs.")
        if metric is None:
            if direction not in (None, "min"):
                raise InputError("direction goes with metric=. The best loss is always the lowest.")
            return Choice(rule, per_target)

        if metric not in scores.metrics:
            raise InputError(f"This sweep has no metric {metric!r}; it has {list(scores.metrics) or 'none'}.")
        several_targets = scores.loss_by_target is not None and scores.loss_by_target.shape[1] > 1
        if per_target and several_targets and scores.metrics[metric].by_target is None:
            raise InputError(
                f"The metric {metric!r} has one value for all targets, so it can't choose for each. "
                "Leave out metric= or per_target=, or fit RidgeCV with alpha_per_target=True."
            )
        direction = direction or scores.metrics[metric].direction
        if direction is None:
            raise InputError(f'Is a low or a high {metric!r} better? Say which with direction="min" or "max".')
        one_of("direction", direction, DIRECTIONS)
        return Choice(rule, per_target, metric, direction)

    @property
    def criterion(self) -> str:
        """What it goes by, in words."""
        return f"{'lowest' if self.direction == 'min' else 'highest'} held-out {self.metric or 'loss'}"

    def index(self, scores: Scores, runs: Runs, n_targets: int) -> np.ndarray:
        """The chosen run for each target."""
        if self.given is not None:
            return self.given
        if self.metric is None:
            score, se_by_target = Metric(scores.loss, scores.se, by_target=scores.loss_by_target), scores.se_by_target
        else:
            score, se_by_target = scores.metrics[self.metric], None
        if not np.isfinite(score.values[~runs.diverged]).any():
            raise InputError(
                f"The held-out {self.metric or 'loss'} is not a number at any strength, so it can't choose one."
            )
        sign = 1 if self.direction == "min" else -1
        if self.per_target and score.by_target is not None:
            baseline = 0.0 if scores.baseline_by_target is None else scores.baseline_by_target
            return self._best(sign * score.by_target, se_by_target, runs, baseline)
        se = None if score.se is None else score.se[:, None]
        return self._best(sign * score.values[:, None], se, runs, scores.baseline or 0.0).repeat(n_targets)

    def _best(self, loss: np.ndarray, se: np.ndarray | None, runs: Runs, baseline: float | np.ndarray) -> np.ndarray:
        """In each column of `loss` (runs, columns). Ties go to the stronger decay."""
        loss = np.where(runs.diverged[:, None] | ~np.isfinite(loss), np.inf, loss)
        lowest = loss.min(axis=0)
        limit = lowest + _TIE_OF_LOSS * np.abs(lowest) + _TIE_OF_BASELINE * baseline
        best = _strongest(loss <= limit, runs)
        if self.rule == "min":
            return best
        if se is None:
            raise InputError(
                'The "1se" rule needs a standard error, and this sweep has none. '
                "Use more held-out rows or folds, or for a network more repeats."
            )
        return _strongest(loss <= limit + se[best, np.arange(len(best))], runs)


def _strongest(allowed: np.ndarray, runs: Runs) -> np.ndarray:
    if runs.pulls is not None:
        return np.where(allowed, runs.pulls[:, None], -1).argmax(axis=0)
    return len(allowed) - 1 - allowed[::-1].argmax(axis=0)
