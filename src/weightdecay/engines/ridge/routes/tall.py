"""More rows than features: factorize a summary of the rows."""

import numpy as np

from weightdecay.base.devices import eigh
from weightdecay.data.scaling import Centre, Options, Standardization, column_squares, is_near_zero
from weightdecay.engines.ridge.moments import Means
from weightdecay.engines.ridge.routes import careful
from weightdecay.engines.ridge.routes.route import DeclinedError, Problem
from weightdecay.engines.ridge.spectrum import EPSILON, TOLERANCE, Spectrum

_UNSEEN_MARGIN = 100  # for a fold, whose test rows may lie where the penalty alone decides the model


def _scaling(means: Means, squares: np.ndarray, options: Options, fast: bool) -> Standardization:
    scale = options.scale_of(squares, means.weight)
    if not options.fit_intercept:
        return Standardization(
            means.count, means.weight, Centre.zero(len(scale)), Centre.zero(len(means.y.origin)), scale, True
        )
    return Standardization(
        means.count,
        means.weight,
        means.x,
        means.y,
        scale,
        fast and is_near_zero(means.x.mean, squares, means.weight),
    )


def by_gram(problem: Problem) -> Spectrum:
    """One eigendecomposition of the Gram matrix XᵀX, with a relative error near ε·s_max/(s_min + α)."""
    options, device = problem.data.options, problem.data.source.device
    if options.lone_rows and problem.least_decay == 0:
        raise DeclinedError("a row with a level of its own has leverage 1 at decay 0")
    moments = problem.data.moments(problem.rows)
    least_alpha = problem.least_alpha(moments.means.weight)
    if problem.fold_alphas is not None:
        least_alpha /= _UNSEEN_MARGIN
    scaling = _scaling(moments.means, moments.xx.diagonal(), options, fast=True)
    if not options.fit_intercept:
        moments = moments.with_row(*moments.means.row(), moments.means)
    live = np.flatnonzero(moments.xx.diagonal())
    if len(live) == 0:
        return Spectrum(scaling, np.zeros(0), moments.xy[:0], moments.yy, np.zeros((len(scaling.scale), 0)), EPSILON)
    gram = moments.xx if len(live) == len(scaling.scale) else moments.xx[np.ix_(live, live)]
    scale = scaling.scale[live, None]
    gram = gram / scale / scale.T if options.standardize else gram
    n_null = 0
    if options.one_hot and options.fit_intercept:
        gram, n_null = _set_apart(
            gram, scale[:, 0], [live.searchsorted([run.start, run.stop]) for run in options.one_hot]
        )
    s, V = eigh(gram, device)
    s, V = s[n_null:], V[:, n_null:]
    noise = EPSILON * s[-1]
    if not noise < TOLERANCE * (s[0] + least_alpha):
        raise DeclinedError("the Gram matrix is too ill-conditioned for the weakest decay")

    s = np.maximum(s, noise)
    basis = V / scale
    basis /= np.sqrt(s)
    if len(live) < len(scaling.scale):
        basis, of_live = np.zeros((len(scaling.scale), len(s))), basis
        basis[live] = of_live
    z = basis.T @ moments.xy
    spectrum = Spectrum(scaling, s, z, moments.yy - column_squares(z), basis, noise)
    # The residuals are a difference of sums, which a near-perfect fit loses to rounding.
    least = np.array([least_alpha])
    rounding = noise * spectrum.squared_norms(least) + EPSILON * moments.yy[:, None]
    if not (rounding <= TOLERANCE * spectrum.residual_squares(least)).all():
        raise DeclinedError("the fit is so close that its residuals are lost in rounding")
    return spectrum


def _set_apart(gram: np.ndarray, scale: np.ndarray, runs: list[np.ndarray]) -> tuple[np.ndarray, int]:
    """A centred run of one-hot features adds up to zero. That direction gets a negative eigenvalue, to be dropped."""
    gram, usual = gram.copy(), gram.diagonal().mean()
    parts = [slice(*ends) for ends in runs if ends[1] - ends[0] > 1]
    for part in parts:
        gram[part, part] -= np.outer(scale[part], scale[part] * (usual / (scale[part] @ scale[part])))
    return gram, len(parts)


def by_qr(problem: Problem) -> Spectrum:
    """The careful route: the singular values of the triangle R that Householder QR leaves of the rows."""
    triangle, options = problem.data.triangle(problem.rows), problem.data.options
    means, R, RY = triangle.means, triangle.R, triangle.RY
    scaling = _scaling(means, column_squares(R), options, fast=False)
    if not options.fit_intercept:
        R, RY = (np.vstack(pair) for pair in zip(means.row(), (R, RY), strict=True))
    factors = careful.factorize(R / scaling.scale, RY, None, careful.rank_tolerance(means.count, R.shape[1]))
    floor = triangle.leftover + column_squares(factors.hat.null_z)
    return Spectrum(scaling, factors.s, factors.z, floor, factors.basis / scaling.scale[:, None])
