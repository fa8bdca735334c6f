"""The kernel K = D·Dᵀ of wide data, which holds the product of every two rows.

With more features than rows, ridge regression is cheaper in its dual form: the coefficients are Dᵀa, for the weights
a = (K + αI)⁻¹y on the rows. Here D and y are centred, and each row is multiplied by the root of its weight.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weightdecay.base.devices import eigh
from weightdecay.data.scaling import Options, Standardization, shares
from weightdecay.engines.ridge.spectrum import EPSILON


@dataclass(frozen=True, eq=False)
class Kernel:
    """Centring gives K the eigenvalue 0 along the intercept, and repeated rows give it more zeros.

    To tell them apart, the intercept's is moved to -`mean_eigenvalue`. It then sorts first, and is dropped.
    """

    matrix: np.ndarray
    Y: np.ndarray
    root_weights: np.ndarray
    scaling: Standardization
    n_dropped: int  # directions with that negative eigenvalue
    mean_eigenvalue: float
    cancelled: float  # the size of what centring took off, which still counts towards the rounding
    least_outside: float  # the least share of any row that lies outside the dropped directions
    _eigen: list[np.ndarray] = field(default_factory=list, init=False)

    @staticmethod
    def of(
        products: np.ndarray, Y: np.ndarray, weights: np.ndarray | None, scaling: Standardization, options: Options
    ) -> Kernel:
        """From the rows' unweighted `products`, in which each column may be off by a constant, and centred targets."""
        n_rows, total_weight = len(products), scaling.weight
        share = shares(n_rows, weights)
        root_weights = np.sqrt(share * total_weight)
        trace = products.diagonal() @ share * total_weight
        mean_eigenvalue = trace / n_rows if trace else 1.0

        matrix, cancelled, least_outside = products, 0.0, 1.0
        if options.fit_intercept:
            # Centring is K[i, j] - m[i] - m[j] + g, for the row means m and their mean g. The constant
            # -mean_eigenvalue/Σw is added as well, and each of the two subtractions takes half of both.
            row_means = products @ share
            grand_mean = row_means @ share
            shift = row_means + (mean_eigenvalue / total_weight - grand_mean) / 2
            matrix = products - shift[:, None]
            matrix -= shift
            cancelled = total_weight * abs(grand_mean)
            if weights is not None:
                least_outside = np.sort(share)[:-1].sum()  # 1 less the heaviest row's share, without cancellation
        if weights is not None:
            matrix = matrix * root_weights[:, None] * root_weights
        return Kernel(
            matrix=matrix,
            Y=root_weights[:, None] * Y,
            root_weights=root_weights,
            scaling=scaling,
            n_dropped=int(options.fit_intercept),
            mean_eigenvalue=mean_eigenvalue,
            cancelled=cancelled,
            least_outside=least_outside,
        )

    def positive(self) -> np.ndarray:
        """A new matrix, of which only the lower triangle counts, with the intercept's eigenvalue positive.

        Solvers need that, and the centred targets have no part in it.
        """
        from scipy.linalg import blas

        flip = 2 * self.n_dropped * self.mean_eigenvalue / self.scaling.weight
        return blas.dsyr(flip, self.root_weights, lower=True, a=self.matrix.T)

    def eigen(self, device: Any) -> tuple[np.ndarray, np.ndarray]:
        """Ascending eigenvalues and their vectors, without the dropped ones. They are found once."""
        if not self._eigen:
            self._eigen.extend(eigh(self.matrix, device))
        return self._eigen[0][self.n_dropped :], self._eigen[1][:, self.n_dropped :]

    def noise(self, largest_eigenvalue: float) -> float:
        """How far rounding can move an eigenvalue.

        A very heavy row is nearly the intercept itself, so its entries are small. They err as much as the rest.
        """
        size = max(largest_eigenvalue, self.mean_eigenvalue, self.cancelled)
        return EPSILON * size / (self.least_outside**0.5 + EPSILON)
