"""One exact sweep on any source of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weightdecay.base.devices import card_memory
from weightdecay.base.errors import InputError
from weightdecay.base.machine import require_memory
from weightdecay.data.inputs import Scheme, copies_note, describe
from weightdecay.data.rowsets import Everything, RowSet
from weightdecay.data.scaling import Options
from weightdecay.data.source import Job, Source, TargetsOnly
from weightdecay.data.splits import Folds, require_two_rows
from weightdecay.engines.ridge.routes.choice import spectrum_of
from weightdecay.engines.ridge.routes.route import DeclinedError, Problem, Route
from weightdecay.engines.ridge.scoring.folds import cross_validate
from weightdecay.engines.ridge.scoring.leave_one_out import leave_one_out
from weightdecay.engines.ridge.scoring.residuals import Scored, Scorer
from weightdecay.engines.ridge.spectrum import GRID_SIZE, RidgePath, Spectrum
from weightdecay.engines.ridge.summaries import NoWeightError, Summaries, require_room
from weightdecay.families.gaussian import GAUSSIAN
from weightdecay.results.consumers import Consumer, Consumers, Sample
from weightdecay.results.parts import Method, Runs
from weightdecay.results.sweep import Sweep

_BLOCK_BYTES = 2**30  # past this, folds are summarized one at a time


@dataclass(frozen=True, eq=False)
class Solution:
    sweep: Sweep
    target_means: np.ndarray
    loss_by_fold: np.ndarray | None  # (T, A, folds)
    consumed: Sequence[Any]  # what each consumer made of the held-out residuals


@dataclass(frozen=True, eq=False)
class _FinalFit:
    route: Route
    spectrum: Spectrum
    decays: np.ndarray
    alphas: np.ndarray  # the total penalties: decay·Σweights
    path: RidgePath

    @staticmethod
    def of(data: Summaries, decays: np.ndarray | None, careful: bool) -> "_FinalFit":
        problem = Problem(data, data.all_rows, least_decay=0.0 if decays is None else float(decays[0]), careful=careful)
        try:
            route, spectrum = spectrum_of(problem)
        except NoWeightError:
            raise InputError("Every sample weight is zero, so there is nothing to fit.") from None
        grid, weight = spectrum.automatic_decays() if decays is None else decays, spectrum.scaling.weight
        alphas = np.minimum(grid, 1e300 / weight) * weight
        return _FinalFit(route, spectrum, grid, alphas, spectrum.path(alphas, data.source.layout))

    def runs(self) -> Runs:
        spectrum, alphas = self.spectrum, self.alphas
        return Runs(
            decays=self.decays,
            train_loss=np.maximum(spectrum.residual_squares(alphas).mean(axis=0), 0) / spectrum.scaling.weight,
            weight_norm=np.sqrt(spectrum.squared_norms(alphas).sum(axis=0)),
            dof=spectrum.gain(alphas).sum(axis=0),
            diverged=np.zeros(len(alphas), np.bool_),
        )


@card_memory("Free some of it, or leave out device= to compute on the CPU.")
def solve(
    source: Source,
    scheme: Scheme,
    options: Options,
    decays: np.ndarray | None,
    consumers: Sequence[Consumer] = (),
    sample: Sample | None = None,
) -> Solution:
    _require_room(source, scheme, GRID_SIZE + 1 if decays is None else len(decays))
    if isinstance(scheme, Folds) and 16 * len(scheme.blocks) * source.n_features**2 > _BLOCK_BYTES:
        scheme = scheme.unblocked()
    sample = sample or Sample(scheme.n_rows if isinstance(scheme, Source) else source.n_rows)
    blocks: list[RowSet] = scheme.blocks if isinstance(scheme, Folds) else [Everything()]
    data = Summaries(source, options, blocks, Consumers([sample, *consumers]).for_rows_only())

    fit, by_fold = _FinalFit.of(data, decays, careful=False), None
    if isinstance(scheme, Folds):
        watchers = [consumer for consumer in consumers if consumer.needs_models]
        (losses, consumed), by_fold = cross_validate(data, scheme, fit.alphas, watchers)
    elif isinstance(scheme, Source):
        scorer = Scorer.of(fit.path, scheme.n_rows, fit.route.is_careful, data.consumers)
        ((losses, consumed),) = scheme.run([Job(scorer, scorer.chunk_rows)])
    else:
        try:
            losses, consumed = _leave_one_out(data, fit)
        except DeclinedError:
            fit = _FinalFit.of(data, decays, careful=True)
            losses, consumed = _leave_one_out(data, fit)
    sampled, *others = consumed or [None] * (1 + len(consumers))

    scores = losses.scores(sample=sample.finish(sampled), validation=describe(scheme))
    if not options.fit_intercept:
        scores = replace(scores, baseline_by_target=_baseline(source, scheme), mean_gain_se=None)
    method = Method(
        engine="exact",
        family=GAUSSIAN,
        n_targets=source.n_targets,
        standardize=options.standardize,
        is_wide=source.n_features + options.fit_intercept > fit.spectrum.scaling.count,
        notes=copies_note(source, scheme),
        details={"route": fit.route.kind, "fit_intercept": options.fit_intercept},
    )
    sweep = Sweep(runs=fit.runs(), scores=scores, models=fit.path, method=method)
    return Solution(sweep, fit.spectrum.scaling.y.mean, None if by_fold is None else by_fold[:, :-1], others)


def _require_room(source: Source, scheme: Scheme, n_strengths: int) -> None:
    if not isinstance(scheme, Source):
        require_two_rows(source.n_rows)
    require_room(source.n_rows, source.n_features, source.n_targets)
    per_strength = 6 * (source.n_targets + min(source.n_rows, source.n_features)) + 8192
    require_memory(8 * n_strengths * per_strength, f"Scoring {n_strengths:,} strengths on {source.n_targets:,} targets")


def _leave_one_out(data: Summaries, fit: _FinalFit) -> Scored:
    if fit.spectrum.scaling.count < 2:
        raise InputError("Leave-one-out needs at least 2 rows with a weight above zero.")
    return leave_one_out(data, fit.route, fit.spectrum, fit.path, fit.alphas)


def _baseline(source: Source, scheme: Scheme) -> np.ndarray | None:
    """With an intercept the baseline is the model of infinite decay. Without one it is a sweep of its own."""

    def bare(inner: Source) -> Source:
        return TargetsOnly(
            inner=inner, n_rows=inner.n_rows, n_features=0, n_targets=inner.n_targets, layout=inner.layout
        )

    held_out = bare(scheme) if isinstance(scheme, Source) else scheme
    scores = solve(bare(source), held_out, Options(False, True), np.ones(1)).sweep.scores
    assert scores is not None
    return scores.baseline_by_target
