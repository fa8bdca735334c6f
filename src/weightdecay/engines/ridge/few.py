"""Leave-one-out at a few strengths, on wide or nearly square data: a Cholesky factor of the kernel for each.

That is a sixth of the time of an eigendecomposition. With G = (K + αI)⁻¹, less its part along the intercept,

    row weights a = G·y     residuals = α·a     leave-one-out residuals = a/diag(G)     dof = rows - α·trace(G)
"""

from dataclasses import dataclass

import numpy as np

from weightdecay.base.threads import single_threaded_blas
from weightdecay.data.scaling import column_squares
from weightdecay.engines.ridge.kernel import Kernel
from weightdecay.engines.ridge.routes import choice
from weightdecay.engines.ridge.routes.route import DeclinedError
from weightdecay.engines.ridge.scoring.residuals import Scored, score
from weightdecay.engines.ridge.spectrum import EPSILON, TOLERANCE, RidgePath
from weightdecay.engines.ridge.summaries import Summaries
from weightdecay.results.parts import Runs

_FEWEST_ROWS, _ROWS_PER_MODEL = 100, 8
_BUDGET = 8  # factors of a square that one eigendecomposition of it is worth
_HEAVIEST = 0.5  # share of one row


@dataclass(frozen=True, eq=False)
class Inverses:
    path: RidgePath
    found: Runs
    kind: str = "few strengths, fast"

    def runs(self) -> Runs:
        return self.found


def leave_one_out(data: Summaries, decays: np.ndarray | None) -> tuple[Inverses, Scored]:
    if decays is None or not _pays(data, len(decays)):
        raise DeclinedError("an eigendecomposition is cheaper")
    import scipy.linalg  # noqa: F401  (loaded first, so that its threads are limited too)

    # NumPy and SciPy each bring a BLAS, whose idle threads spin. NumPy's stay asleep around SciPy's work.
    with single_threaded_blas():
        products, columns = data.row_products(data.all_rows)
        scaling, chunk = columns.scaling, columns.chunk
        kernel = Kernel.of(products, columns.Y, chunk.weights, scaling, data.options)
    alphas = decays * scaling.weight
    if scaling.count < 3 or kernel.least_outside < _HEAVIEST:
        raise DeclinedError("one row is nearly the intercept itself")
    if not EPSILON * alphas[-1] < TOLERANCE * kernel.mean_eigenvalue / 100:
        raise DeclinedError("the kernel is lost beside a penalty")

    noise = kernel.noise(column_squares(kernel.matrix).sum() ** 0.5)
    row_weights, diagonals = map(np.array, zip(*(_inverse(kernel, alpha, noise) for alpha in alphas), strict=True))
    roots, by_target = kernel.root_weights, row_weights.transpose(2, 0, 1)  # (T, A, n)
    with single_threaded_blas():  # SciPy's threads are still spinning
        basis = columns.coefficients((roots * by_target).reshape(-1, len(roots)).T)
    path = RidgePath.spanned(data.source.layout, scaling, basis, np.eye(len(alphas), len(alphas) + 1))
    runs = Runs(
        decays=decays,
        train_loss=alphas**2 * (row_weights**2).sum(axis=1).mean(axis=1) / scaling.weight,
        weight_norm=np.sqrt(column_squares(basis * scaling.scale[:, None]).reshape(-1, len(alphas)).sum(axis=0)),
        dof=len(roots) - kernel.n_dropped - alphas * diagonals.sum(axis=1),
        diverged=np.zeros(len(alphas), np.bool_),
    )
    of_mean = columns.Y.T[:, None] / (1 - kernel.n_dropped * roots**2 / scaling.weight)
    held_out = np.concatenate([by_target / (diagonals * roots), of_mean], axis=1)
    return Inverses(path, runs), score(chunk, iter([(slice(0, len(held_out)), held_out)]), data.consumers)


def _pays(data: Summaries, n_strengths: int) -> bool:
    source = data.source
    if (forced := choice.forced()) is not None:
        return choice.CHOLESKY in forced and source.n_features > 0
    return (
        source.device is None
        and source.n_rows >= max(_FEWEST_ROWS, _ROWS_PER_MODEL * n_strengths * source.n_targets)
        and n_strengths * source.n_rows**3 <= _BUDGET * min(source.n_rows, source.n_features) ** 3
    )


def _inverse(kernel: Kernel, alpha: float, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """G·y and diag(G). With K + αI = L·Lᵀ, G is the product of L⁻¹ with itself.

    The relative error is about noise/(s_min + α), and s_min + α is at least α and at least 1/trace(G).
    """
    from scipy.linalg import blas, lapack

    matrix, roots = kernel.positive(), kernel.root_weights
    matrix[np.diag_indices_from(matrix)] += alpha
    factor, failure = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
    if failure:
        raise DeclinedError("the kernel is not positive, to rounding")
    inverse, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)
    weights = blas.dtrmm(1.0, inverse, blas.dtrmm(1.0, inverse, kernel.Y, lower=True), lower=True, trans_a=True)
    of_intercept = kernel.n_dropped * roots**2 / kernel.scaling.weight / (kernel.mean_eigenvalue + alpha)
    diagonal = column_squares(inverse) - of_intercept
    if not noise < TOLERANCE * max(alpha, 1 / diagonal.sum()):
        raise DeclinedError("the kernel is too ill-conditioned for the weakest decay")
    return weights, diagonal
