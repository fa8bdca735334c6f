"""All repeats of a sweep: their progress, the fall-back from stacking, and their pooled results."""

from typing import Any

import numpy as np
from torch import nn

from weightdecay.base.progress import Callback, History, Progress
from weightdecay.engines.nets.plan import Plan, first_line
from weightdecay.engines.nets.single import Setup
from weightdecay.engines.nets.training import NORM, TRAIN_LOSS, VALID_LOSS, Course, Repeat
from weightdecay.results.metrics import Metric, direction_of
from weightdecay.results.tally import tally

_BLOW_UP = 100  # a run has diverged if its loss has grown this much, and its weights have grown too


class Runner:
    def __init__(
        self,
        course: Course,
        repeats: int,
        n_metrics: int,
        plans: list[Plan],
        obstacle: str | None,
        callback: Callback | None,
    ) -> None:
        self.plans, self._course, self._callback = plans, course, callback
        self.reasons = {"not_stacked_because": obstacle} if obstacle else {}
        self.models: dict[int, nn.Module] = {}
        quantities = VALID_LOSS + (0 if course.valid is None else 1 + n_metrics)
        self._curves = np.full((repeats, quantities, len(course.marks), len(course.decays)), np.nan)
        self._influences: list[dict[int, np.ndarray]] = [{} for _ in range(repeats)]

    def run(self, repeat: int, setup: Setup, seed: int) -> None:
        """A later batch may take a branch that can't be stacked. The repeat then starts again by the next plan."""
        course, in_callback = self._course, False
        per_repeat = setup.recipe.epochs * len(course.decays)

        def report(done: int, evaluated: bool) -> None:
            nonlocal in_callback
            if self._callback:
                history = self._history(repeat + 1, unfinished=True) if evaluated else None
                in_callback = True
                total = len(self._curves) * per_repeat
                self._callback(Progress(repeat * per_repeat + done, total, course.decays, history, "Training"))
                in_callback = False

        while True:
            plan = self.plans[0]
            try:
                models = None if repeat else self.models
                Repeat(course, setup, seed, self._curves[repeat], self._influences[repeat], models, report).run(plan)
                return
            except Exception as error:
                if in_callback or len(self.plans) == 1:
                    raise
                self.plans = self.plans[1:]
                self.reasons["not_stacked_because" if len(self.plans) == 1 else "no_graph_because"] = first_line(error)

    def _history(self, repeats: int, unfinished: bool = False) -> History:
        curves, marks = self._curves[:repeats], self._course.marks
        with np.errstate(all="ignore"):
            mean = np.nansum(curves, axis=0) / (~np.isnan(curves)).sum(axis=0) if unfinished else curves.mean(axis=0)
        count = len(marks) - int(np.isnan(mean[NORM]).all(axis=1)[::-1].argmin()) if unfinished else len(marks)
        mean = mean[:, :count]
        return History(
            marks[:count],
            mean[TRAIN_LOSS],
            None if self._course.valid is None else mean[VALID_LOSS],
            mean[NORM],
        )

    def sweep_fields(self, scores: dict[str, Any], start_loss: float, start_norm: float) -> dict[str, Any]:
        history, final = (
            self._history(len(self._curves)),
            self._curves[:, :, -1],
        )  # (repeats, quantities, strengths)
        blown_up = (final[:, TRAIN_LOSS] > _BLOW_UP * abs(start_loss)) & (final[:, NORM] > 2 * start_norm)
        diverged = (blown_up | ~np.isfinite(final[:, : VALID_LOSS + 1]).all(axis=1)).any(axis=0)
        fields: dict[str, Any] = {"decays": self._course.decays, "history": history, "diverged": diverged}
        fields |= {"train_loss": history.train_loss[-1], "weight_norm": history.weight_norm[-1]}
        if history.valid_loss is None:
            return fields

        with np.errstate(all="ignore"):
            loss, *others = (
                tally([final[:, row].T[None]], 1).sweep_fields(len(diverged))
                for row in range(VALID_LOSS, final.shape[1])
            )
        pairs = zip(scores.items(), others, strict=True)
        metrics = {
            name: Metric(each["valid_loss"], each["valid_se"], direction_of(name if callable(score) else score))
            for (name, score), each in pairs
        }
        return fields | {
            "valid_loss": history.valid_loss[-1],
            "valid_se": loss["valid_se"],
            "gain_se": self._gain_se(loss["gain_se"]),
            "metrics": metrics,
        }

    def _gain_se(self, between_repeats: np.ndarray | None) -> np.ndarray | None:
        """Of each strength's difference from the first: other seeds would move it, and so would other held-out rows.

        With u a row's influence, averaged over the repeats, the rows add the variance Σ(u - u₀)²·n/(n - 1).
        """
        sizes = {len(influence) for found in self._influences for influence in found.values()}
        if len(sizes) != 1 or (n_rows := sizes.pop()) < 2:
            return None
        lost, strengths = np.full(n_rows, np.nan), range(len(self._course.decays))
        with np.errstate(all="ignore"):
            mean = np.array([np.mean([found.get(i, lost) for found in self._influences], axis=0) for i in strengths])
            variance = ((mean - mean[0]) ** 2).sum(axis=1) * n_rows / (n_rows - 1)
            return np.sqrt(variance + (0 if between_repeats is None else between_repeats**2))
