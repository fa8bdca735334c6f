"""All repeats of a sweep: their progress, the fall-back from stacking, and their pooled results."""

from typing import Any

import numpy as np
from torch import nn

from weightdecay.base.progress import Callback, History, Progress
from weightdecay.engines.nets.copies.single import Setup
from weightdecay.engines.nets.plan import Plan, first_line
from weightdecay.engines.nets.training import NORM, TRAIN_LOSS, VALID_LOSS, Experiment, Repeat
from weightdecay.results.metrics import Metric, direction_of
from weightdecay.results.parts import Runs, Scores, has_blown_up


class Runner:
    def __init__(
        self,
        experiment: Experiment,
        repeats: int,
        n_metrics: int,
        plans: list[Plan],
        obstacle: str | None,
        callback: Callback | None,
    ) -> None:
        self.plans, self._experiment, self._callback = plans, experiment, callback
        self.reasons = {"not_stacked_because": obstacle} if obstacle else {}
        self.models: dict[int, nn.Module] = {}
        quantities = VALID_LOSS + (0 if experiment.valid is None else 1 + n_metrics)
        self._curves = np.full((repeats, quantities, len(experiment.marks), len(experiment.decays)), np.nan)
        self._influences: list[dict[int, np.ndarray]] = [{} for _ in range(repeats)]

    def run(self, repeat: int, setup: Setup, seed: int) -> None:
        """A later batch may take a branch that can't be stacked. The repeat then starts again by the next plan."""
        experiment, in_callback = self._experiment, False
        per_repeat = setup.recipe.epochs * len(experiment.decays)

        def report(done: int, evaluated: bool) -> None:
            nonlocal in_callback
            if self._callback:
                history = self._history(repeat + 1, unfinished=True) if evaluated else None
                in_callback = True
                total = len(self._curves) * per_repeat
                self._callback(Progress(repeat * per_repeat + done, total, experiment.decays, history, "Training"))
                in_callback = False

        while True:
            plan = self.plans[0]
            try:
                models = None if repeat else self.models
                Repeat(experiment, setup, seed, self._curves[repeat], self._influences[repeat], models, report).run(
                    plan
                )
                return
            except Exception as error:
                if in_callback or len(self.plans) == 1:
                    raise
                self.plans = self.plans[1:]
                self.reasons["not_stacked_because" if len(self.plans) == 1 else "no_graph_because"] = first_line(error)

    def _history(self, repeats: int, unfinished: bool = False) -> History:
        curves, marks = self._curves[:repeats], self._experiment.marks
        with np.errstate(all="ignore"):
            mean = np.nansum(curves, axis=0) / (~np.isnan(curves)).sum(axis=0) if unfinished else curves.mean(axis=0)
        count = len(marks) - int(np.isnan(mean[NORM]).all(axis=1)[::-1].argmin()) if unfinished else len(marks)
        mean = mean[:, :count]
        return History(
            marks[:count],
            mean[TRAIN_LOSS],
            None if self._experiment.valid is None else mean[VALID_LOSS],
            mean[NORM],
        )

    def runs(self, lr: float, start_loss: float, start_norm: float) -> Runs:
        """A run has diverged if its loss has blown up and its weights have grown too, or if anything is not finite."""
        history, final = self._history(len(self._curves)), self._curves[:, :, -1]  # (repeats, quantities, strengths)
        blown_up = has_blown_up(final[:, TRAIN_LOSS], abs(start_loss)) & (final[:, NORM] > 2 * start_norm)
        return Runs(
            decays=self._experiment.decays,
            lrs=np.full(len(self._experiment.decays), lr),
            train_loss=history.train_loss[-1],
            weight_norm=history.weight_norm[-1],
            diverged=(blown_up | ~np.isfinite(final[:, : VALID_LOSS + 1]).all(axis=1)).any(axis=0),
            history=history,
        )

    def scores(self, functions: dict[str, Any]) -> Scores | None:
        """`functions` are the metrics', by name."""
        if self._experiment.valid is None:
            return None
        final = self._curves[:, VALID_LOSS:, -1]  # (repeats, the loss and each metric, strengths)
        with np.errstate(all="ignore"):
            means, errors = final.mean(axis=0), _between_repeats(final)
            gain_se = self._gain_se(_between_repeats(final[:, 0] - final[:, 0, :1]))
        metrics = {
            name: Metric(means[row], None if errors is None else errors[row], direction_of(name if callable(f) else f))
            for row, (name, f) in enumerate(functions.items(), 1)
        }
        return Scores(loss=means[0], se=None if errors is None else errors[0], gain_se=gain_se, metrics=metrics)

    def _gain_se(self, between_repeats: np.ndarray | None) -> np.ndarray | None:
        """Of each strength's difference from the first: other seeds would move it, and so would other held-out rows.

        With u a row's influence, averaged over the repeats, the rows add the variance Σ(u - u₀)²·n/(n - 1).
        """
        sizes = {len(influence) for found in self._influences for influence in found.values()}
        if len(sizes) != 1 or (n_rows := sizes.pop()) < 2:
            return None
        lost, strengths = np.full(n_rows, np.nan), range(len(self._experiment.decays))
        with np.errstate(all="ignore"):
            mean = np.array([np.mean([found.get(i, lost) for found in self._influences], axis=0) for i in strengths])
            variance = ((mean - mean[0]) ** 2).sum(axis=1) * n_rows / (n_rows - 1)
            return np.sqrt(variance + (0 if between_repeats is None else between_repeats**2))


def _between_repeats(values: np.ndarray) -> np.ndarray | None:
    """The standard error of the mean over the first axis."""
    return values.std(axis=0, ddof=1) / len(values) ** 0.5 if len(values) > 1 else None
