"""`feature_groups`: a sweep over one multiplier of strengths that were learnt for groups of an array's columns."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from weightdecay.base.devices import Array, host, is_sparse
from weightdecay.base.progress import Callback
from weightdecay.data.arrays import LARGEST_VALUE
from weightdecay.data.scaling import Centre, Options, Scatter
from weightdecay.data.source import Chunk, Job, Source
from weightdecay.data.sparse import sparse_scatter, subtract_sparse
from weightdecay.data.splits import Folds
from weightdecay.engines.banded.design import Design
from weightdecay.engines.banded.evidence import Effort
from weightdecay.engines.banded.many import fit_many
from weightdecay.engines.banded.outcome import Outcome, default_multipliers, make_sweep, outcome_of
from weightdecay.engines.banded.rows import Rows
from weightdecay.engines.banded.trials import Trial, Trials
from weightdecay.families.family import Family
from weightdecay.families.likelihood import Likelihood
from weightdecay.results.generalized import GlmPath
from weightdecay.results.linear import StoredPath
from weightdecay.results.scorecard import Grader
from weightdecay.results.sweep import Sweep

_EFFORT = Effort(tolerance=0.01, kinship=0.003)
_CHUNK_CELLS = 2**20


@dataclass(frozen=True, eq=False)
class _Columns:
    """The cells [1, X - centre]. Of a sparse X, only columns that are mostly filled are centred."""

    centre: Centre
    has_intercept: bool

    def __call__(self, X: Array) -> Array:
        first = np.full((X.shape[0], 1), float(self.has_intercept))
        if is_sparse(X) and not self.centre.offset[self.centre.origin == 0].any():  # else it was trained on dense rows
            return sparse.hstack([sparse.csr_array(first), subtract_sparse(X, self.centre)[0]], format="csr")
        return np.hstack([first, self.centre.subtract_from(host(X))])


def _scatter(chunk: Chunk) -> Scatter:
    found = (sparse_scatter if is_sparse(chunk.X) else Scatter.of)(chunk.X, chunk.weights)
    if not found.squares.sum() + (found.centre.mean**2).sum() + np.abs(chunk.Y).max() ** 2 < LARGEST_VALUE**2:
        chunk.require_finite()
    return found


def _design(trial: Trial, groups: np.ndarray, options: Options) -> Design:
    source = trial.source
    chunk_rows = max(_CHUNK_CELLS // (source.row_cost + 1), 256)
    (scatter,) = source.run([Job(_scatter, chunk_rows, trial.train.rows, 30 * source.row_cost)])
    centre = scatter.centre if options.fit_intercept else Centre.zero(source.n_features)
    if source.is_sparse:
        centre = Centre(centre.origin, np.where(centre.origin != 0, centre.offset, 0))
    scale = options.scale_of(scatter.squares, scatter.weight)
    return Design(
        encode=_Columns(centre, options.fit_intercept),
        filled=source.row_cost + 1,
        bases=[1 + source.n_features],
        groups=np.append(0, groups),
        shape=np.append(0, scale**2),
        kinds=np.zeros(groups.max() + 1, np.intp),
    )


def _learn(groups: np.ndarray, options: Options, multipliers: np.ndarray, grader: Grader, trial: Trial) -> Outcome:
    design, family = _design(trial, groups, options), grader.family
    if isinstance(family, Likelihood) or trial.source.n_targets == 1:
        fit = trial.fit(design, family, _EFFORT, fit_intercept=options.fit_intercept)
    else:
        centre = trial.baseline.intercept(family) * options.fit_intercept
        fit = fit_many(Rows(trial.source, trial.train, design), trial.baseline, centre, _EFFORT)
    return outcome_of(trial, fit, multipliers, grader)


def solve(
    source: Source,
    scheme: Folds | Source,
    family: Family,
    options: Options,
    labels: list[Any],
    groups: np.ndarray,
    multipliers: np.ndarray | None,
    callback: Callback | None,
) -> Sweep:
    """`groups` gives each column's position in `labels`."""
    trials, multipliers = Trials(source, scheme, family, callback), default_multipliers(family, multipliers)
    side = min(source.n_rows, source.n_features)
    work = partial(_learn, groups, options, multipliers, trials.grader(family))
    outcomes = trials.each(work, n_bytes=32 * (1 + getattr(family, "n_outputs", 1)) * side * source.n_features)
    fit, thetas = outcomes[0].final
    columns = fit.rows.design.encode
    assert isinstance(columns, _Columns)
    coefs, scale = thetas[..., 1:], np.sqrt(fit.rows.design.shape[1:])
    parts = source.layout, scale, coefs, thetas[..., 0] - coefs @ columns.centre.mean
    models = GlmPath(*parts, family, source.n_targets > 1) if isinstance(family, Likelihood) else StoredPath(*parts)
    return make_sweep(trials, outcomes, multipliers, models, labels, options)
