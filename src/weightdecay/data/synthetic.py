"""The chapter's problem: many more features than training rows."""

import numpy as np

from weightdecay.base.checks import finite_number, positive_number, whole_number
from weightdecay.base.machine import require_memory

Pair = tuple[np.ndarray, np.ndarray]


def synthetic(
    *,
    n_train: int = 20,
    n_test: int = 100,
    n_features: int = 200,
    weight: float = 0.01,
    bias: float = 0.05,
    noise: float = 0.01,
    seed: int = 0,
) -> tuple[Pair, Pair]:
    """Training and test pairs (X, y), with standard normal X and y = weight·ΣX + bias + noise·N(0, 1).

    >>> (X, y), (X_test, y_test) = synthetic(seed=0)
    >>> X.shape, y_test.shape
    ((20, 200), (100,))
    """
    sizes = whole_number("n_train", n_train), whole_number("n_test", n_test)
    require_memory(8 * sum(sizes) * whole_number("n_features", n_features), "This synthetic data")
    weight, bias = finite_number("weight", weight), finite_number("bias", bias)
    noise = positive_number("noise", noise, or_zero=True)
    rng = np.random.default_rng(whole_number("seed", seed, 0))

    def draw(n_rows: int) -> Pair:
        X = rng.standard_normal((n_rows, n_features))
        return X, weight * X.sum(axis=1) + bias + noise * rng.standard_normal(n_rows)

    return draw(n_train), draw(n_test)
