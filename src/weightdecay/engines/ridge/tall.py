"""More rows than features: factorize a summary of the rows."""

from typing import Any

import numpy as np

from weightdecay.base.devices import eigh
from weightdecay.data.scaling import Centre, column_squares
from weightdecay.engines.ridge import careful
from weightdecay.engines.ridge.moments import Means, Moments, Triangle
from weightdecay.engines.ridge.spectrum import EPSILON, TOLERANCE, Frame, Options, Spectrum, is_near_zero


def _frame(means: Means, squares: np.ndarray, options: Options, fast: bool) -> Frame:
    scale = options.scale_of(squares, means.weight)
    if not options.fit_intercept:
        return Frame(means.count, means.weight, Centre.zero(len(scale)), Centre.zero(len(means.y.origin)), scale, True)
    return Frame(
        means.count,
        means.weight,
        means.x,
        means.y,
        scale,
        fast and is_near_zero(means.x.mean, squares, means.weight),
    )


def from_moments(moments: Moments, options: Options, least_alpha: float, device: Any) -> Spectrum | None:
    """The fast route, or None where the gate forbids it."""
    frame = _frame(moments.means, moments.xx.diagonal(), options, fast=True)
    if not options.fit_intercept:
        moments = moments.with_row(*moments.means.row(), moments.means)
    live = np.flatnonzero(moments.xx.diagonal())
    if len(live) == 0:
        return Spectrum(frame, np.zeros(0), moments.xy[:0], moments.yy, np.zeros((len(frame.scale), 0)), EPSILON)
    gram = moments.xx if len(live) == len(frame.scale) else moments.xx[np.ix_(live, live)]
    scale = frame.scale[live, None]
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
        return None

    s = np.maximum(s, noise)
    basis = np.zeros((len(frame.scale), len(s)))
    basis[live] = V / scale / np.sqrt(s)
    z = basis.T @ moments.xy
    spectrum = Spectrum(frame, s, z, moments.yy - column_squares(z), basis, noise)
    # The residuals are a difference of sums, which a near-perfect fit loses to rounding.
    least = np.array([least_alpha])
    rounding = noise * spectrum.squared_norms(least) + EPSILON * moments.yy[:, None]
    return spectrum if (rounding <= TOLERANCE * spectrum.residual_squares(least)).all() else None


def _set_apart(gram: np.ndarray, scale: np.ndarray, runs: list[np.ndarray]) -> tuple[np.ndarray, int]:
    """A centred run of one-hot features adds up to zero. That direction gets a negative eigenvalue, to be dropped."""
    gram, usual = gram.copy(), gram.diagonal().mean()
    parts = [slice(*ends) for ends in runs if ends[1] - ends[0] > 1]
    for part in parts:
        gram[part, part] -= np.outer(scale[part], scale[part] * (usual / (scale[part] @ scale[part])))
    return gram, len(parts)


def from_triangle(triangle: Triangle, options: Options) -> Spectrum:
    """The careful route."""
    means, R, RY = triangle.means, triangle.R, triangle.RY
    frame = _frame(means, column_squares(R), options, fast=False)
    if not options.fit_intercept:
        R, RY = (np.vstack(pair) for pair in zip(means.row(), (R, RY), strict=True))
    factors = careful.factorize(R / frame.scale, RY, None, careful.rank_tolerance(means.count, R.shape[1]))
    floor = triangle.leftover + column_squares(factors.hat.null_z)
    return Spectrum(frame, factors.s, factors.z, floor, factors.basis / frame.scale[:, None])
