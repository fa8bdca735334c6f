"""One exact sweep on any source of rows."""

from dataclasses import dataclass

import numpy as np

from weightdecay.base.devices import card_memory
from weightdecay.base.errors import InputError
from weightdecay.base.machine import require_memory
from weightdecay.data.rowsets import Everything
from weightdecay.data.source import Job, Source, TargetsOnly
from weightdecay.data.splits import Folds, require_two_rows
from weightdecay.engines.ridge.fitter import Fitter, require_room
from weightdecay.engines.ridge.folds import cross_validate
from weightdecay.engines.ridge.leave_one_out import leave_one_out
from weightdecay.engines.ridge.residuals import Piece, Sampling, Scorer, assemble
from weightdecay.engines.ridge.spectrum import GRID_SIZE, Options, Path, Spectrum
from weightdecay.results.linear import SAMPLE_ROWS, SAMPLE_TARGETS, sample_stride
from weightdecay.results.sweep import Sweep
from weightdecay.results.tally import Tally

_BLOCK_BYTES = 2**30  # past this, folds are summarized one at a time

Scheme = Folds | Source | None  # folds, held-out rows, or leave-one-out


@dataclass(frozen=True, eq=False)
class Solution:
    sweep: Sweep
    loss_by_fold: np.ndarray | None  # (T, A, folds)


@card_memory("Free some of it, or leave out device= to compute on the CPU.")
def solve(
    source: Source, scheme: Scheme, options: Options, decays: np.ndarray | None, keep_residuals: bool = False
) -> Solution:
    """`keep_residuals` makes the sweep's sample hold every row and target."""
    n_rows, n_targets = source.n_rows, source.n_targets
    if not isinstance(scheme, Source):
        require_two_rows(n_rows)
    require_room(n_rows, source.n_features, n_targets)
    n_strengths = GRID_SIZE + 1 if decays is None else len(decays)
    per_strength = 6 * (n_targets + min(n_rows, source.n_features)) + 8192 + keep_residuals * 3 * n_rows * n_targets
    require_memory(8 * n_strengths * per_strength, f"Scoring {n_strengths:,} strengths on {n_targets:,} targets")

    if isinstance(scheme, Folds) and 16 * len(scheme.blocks) * source.n_features**2 > _BLOCK_BYTES:
        scheme = scheme.unblocked()
    scored_rows = scheme.n_rows if isinstance(scheme, Source) else n_rows
    sampling = Sampling(1, n_targets) if keep_residuals else Sampling(sample_stride(scored_rows), SAMPLE_TARGETS)
    fitter = Fitter(source, options, scheme.blocks if isinstance(scheme, Folds) else [Everything()], sampling)

    for careful in (False, True):
        least_decay = 0.0 if decays is None else float(decays[0])
        spectrum = fitter.fit(fitter.all_rows, least_decay.__mul__, careful)
        if spectrum is None:
            raise InputError("Every sample weight is zero, so there is nothing to fit.")
        if scheme is None and spectrum.frame.count < 2:
            raise InputError("Leave-one-out needs at least 2 rows with a weight above zero.")
        grid = spectrum.automatic_decays() if decays is None else decays
        alphas = np.minimum(grid, 1e300 / spectrum.frame.weight) * spectrum.frame.weight
        path = spectrum.path(alphas, source.layout)
        if scores := _held_out(fitter, scheme, spectrum, path, alphas):
            break
    assert scores is not None and spectrum is not None
    tally, pieces, by_fold = scores

    sweep = Sweep(
        decays=grid,
        train_loss=np.maximum(spectrum.residual_squares(alphas).mean(axis=0), 0) / spectrum.frame.weight,
        weight_norm=np.sqrt(spectrum.squared_norms(alphas).sum(axis=0)),
        dof=spectrum.gain(alphas).sum(axis=0),
        diverged=np.zeros(len(grid), np.bool_),
        baseline_loss_by_target=tally.mean[:-1, -1] if options.fit_intercept else _baseline(source, scheme),
        models=path,
        sample=assemble(pieces, n_rows if keep_residuals else SAMPLE_ROWS),
        n_targets=n_targets,
        mean_gain_se=tally.gain_standard_error(over=-1, count=len(grid)) if options.fit_intercept else None,
        is_wide=source.n_features + options.fit_intercept > spectrum.frame.count,
        data_notes=() if isinstance(scheme, Source) or (scheme and scheme.grouped) else _copies_note(source, scheme),
        settings={
            "engine": "exact",
            "validation": _describe(scheme),
            "route": f"{'wide' if spectrum.hat else 'tall'}, {'fast' if spectrum.noise else 'careful'}",
            "standardize": options.standardize,
            "fit_intercept": options.fit_intercept,
        },
        **tally.sweep_fields(len(grid)),
    )
    return Solution(sweep, None if by_fold is None else by_fold[:, :-1])


def _held_out(
    fitter: Fitter, scheme: Scheme, spectrum: Spectrum, path: Path, alphas: np.ndarray
) -> tuple[Tally, list[Piece], np.ndarray | None] | None:
    if isinstance(scheme, Folds):
        return cross_validate(fitter, scheme, alphas)
    if scheme is None:
        scored = leave_one_out(fitter, spectrum, path, alphas)
    else:
        scorer = Scorer.of(path, scheme.n_rows, spectrum.noise == 0, fitter.sampling)
        (scored,) = scheme.run([Job(scorer, scorer.chunk_rows)])
    return None if scored is None else (*scored, None)


def _baseline(source: Source, scheme: Scheme) -> np.ndarray | None:
    """With an intercept the baseline is the model of infinite decay. Without one it is a sweep of its own."""

    def bare(inner: Source) -> Source:
        return TargetsOnly(
            inner=inner, n_rows=inner.n_rows, n_features=0, n_targets=inner.n_targets, layout=inner.layout
        )

    held_out = bare(scheme) if isinstance(scheme, Source) else scheme
    return solve(bare(source), held_out, Options(False, True), np.ones(1)).sweep.baseline_loss_by_target


def _copies_note(source: Source, scheme: Scheme) -> tuple[str, ...]:
    if not (copies := source.copies()):
        return ()
    method = "Leave-one-out is literal here, so a copy helps" if scheme is None else "A copy in another fold helps"
    return (
        f"Rows are repeated: about {copies:,} of {source.n_rows:,} are copies of another. {method} to predict "
        "its twin, which makes the held-out loss too low and the chosen decay too weak. Drop the copies, or keep them "
        "together with groups=.",
    )


def _describe(scheme: Scheme) -> str:
    if isinstance(scheme, Folds):
        return f"{len(scheme.splits)} fold{'s' * (len(scheme.splits) > 1)}"
    return "leave-one-out" if scheme is None else f"{scheme.n_rows:,} held-out rows"
