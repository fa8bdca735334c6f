"""One exact sweep on any source of rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from weightdecay.base.devices import card_memory
from weightdecay.base.machine import require_memory
from weightdecay.data.inputs import Scheme, copies_note, describe
from weightdecay.data.rowsets import Everything, RowSet
from weightdecay.data.scaling import Options
from weightdecay.data.source import Job, Source, TargetsOnly
from weightdecay.data.splits import Folds, require_two_rows
from weightdecay.engines.ridge import few
from weightdecay.engines.ridge.fitted import FinalFit
from weightdecay.engines.ridge.routes.route import DeclinedError
from weightdecay.engines.ridge.scoring.folds import fold_scores, pooled
from weightdecay.engines.ridge.scoring.leave_one_out import leave_one_out
from weightdecay.engines.ridge.scoring.residuals import Scored, Scorer
from weightdecay.engines.ridge.scoring.small_folds import score_small_folds
from weightdecay.engines.ridge.spectrum import GRID_SIZE
from weightdecay.engines.ridge.summaries import NoWeightError, Summaries, require_room
from weightdecay.families.gaussian import GAUSSIAN
from weightdecay.results.consumers import Consumer, Consumers, Sample
from weightdecay.results.parts import Method
from weightdecay.results.sweep import Sweep

MOST_SCALED_APART = 100  # folds
_BLOCK_BYTES = 2**30  # past this, folds are summarized one at a time


@dataclass(frozen=True, eq=False)
class Solution:
    sweep: Sweep
    target_means: np.ndarray
    loss_by_fold: np.ndarray | None  # (T, A, folds)
    consumed: Sequence[Any]  # what each consumer made of the held-out residuals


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
    sample = sample or Sample(scheme.n_rows if isinstance(scheme, Source) else source.n_rows)
    summaries = partial(Summaries, source, consumers=Consumers([sample, *consumers]).for_rows_only())
    fit: FinalFit | few.Inverses
    by_fold = None
    if isinstance(scheme, Folds):
        watchers = [consumer for consumer in consumers if consumer.needs_models]
        fit, ((losses, consumed), by_fold) = _by_folds(summaries, source, scheme, options, decays, watchers)
    elif isinstance(scheme, Source):
        data = summaries(options, [Everything()])
        fit = FinalFit.of(data, decays, careful=False)
        scorer = Scorer.of(fit.path, scheme.n_rows, fit.route.is_careful, data.consumers)
        ((losses, consumed),) = scheme.run([Job(scorer, scorer.chunk_rows)])
    else:
        fit, (losses, consumed) = _by_leave_one_out(summaries(options, [Everything()]), decays)
    sampled, *others = consumed or [None] * (1 + len(consumers))

    scores = losses.scores(sample=sample.finish(sampled), validation=describe(scheme))
    if not options.fit_intercept:
        scores = replace(scores, baseline_by_target=_baseline(source, scheme), mean_gain_se=None)
    method = Method(
        engine="exact",
        family=GAUSSIAN,
        n_targets=source.n_targets,
        standardize=options.standardize,
        is_wide=source.n_features + options.fit_intercept > fit.path.scaling.count,
        notes=copies_note(source, scheme),
        details={"route": fit.kind, "fit_intercept": options.fit_intercept},
    )
    sweep = Sweep(runs=fit.runs(), scores=scores, models=fit.path, method=method)
    return Solution(sweep, fit.path.scaling.y.mean, None if by_fold is None else by_fold[:, :-1], others)


def _require_room(source: Source, scheme: Scheme, n_strengths: int) -> None:
    if not isinstance(scheme, Source):
        require_two_rows(source.n_rows)
    require_room(source.n_rows, source.n_features, source.n_targets)
    per_strength = 6 * (source.n_targets + min(source.n_rows, source.n_features)) + 8192
    require_memory(8 * n_strengths * per_strength, f"Scoring {n_strengths:,} strengths on {source.n_targets:,} targets")


def _by_leave_one_out(data: Summaries, decays: np.ndarray | None) -> tuple[FinalFit | few.Inverses, Scored]:
    with suppress(DeclinedError, NoWeightError):
        return few.leave_one_out(data, decays)
    with suppress(DeclinedError):
        return (fit := FinalFit.of(data, decays, careful=False)), leave_one_out(data, fit)
    return (fit := FinalFit.of(data, decays, careful=True)), leave_one_out(data, fit)


def _by_folds(
    summaries: Callable[[Options, list[RowSet]], Summaries],
    source: Source,
    folds: Folds,
    options: Options,
    decays: np.ndarray | None,
    watchers: Sequence[Consumer],
) -> tuple[FinalFit, tuple[Scored, np.ndarray]]:
    """Very many folds are scaled once, on all rows, as leave-one-out is. That gives them a closed form too."""
    fit, found = None, {}
    if len(folds.splits) > MOST_SCALED_APART and folds.is_each_against_the_rest(source.n_rows):
        data = summaries(options, [Everything()])
        fit = FinalFit.of(data, decays, careful=False)
        options = replace(options, scale=fit.path.scale)
        found = {} if watchers else score_small_folds(data, folds, fit)
    numbers = [number for number in range(len(folds.splits)) if number not in found]
    rest = folds.only(numbers, source.n_rows) if found else folds
    if 16 * len(rest.blocks) * source.n_features**2 > _BLOCK_BYTES:
        rest = rest.unblocked()
    data = summaries(options, rest.blocks)
    fit = fit or FinalFit.of(data, decays, careful=False)
    found |= fold_scores(data, rest, numbers, fit.alphas, watchers)
    return fit, pooled([found[number] for number in range(len(folds.splits))])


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
