"""Convert between our decay and the number that gives the same optimum in another library.

Our objective is mean(ℓ) + decay·‖w‖²/2, with ℓ = (Xw + b - y)²/2 for least squares.
X must be scaled alike on both sides.
"""

from typing import Any

import numpy as np

from weightdecay.base.checks import one_of, positive_number, strengths, whole_number
from weightdecay.base.errors import InputError
from weightdecay.data.arrays import as_numbers

LIBRARIES = ("d2l", "ridge", "himalaya", "sgdregressor", "torch", "glmnet", "logistic", "glm")


def from_decay(
    decay: Any,
    library: str,
    *,
    n_rows: float | None = None,
    n_targets: int = 1,
    y: Any = None,
    sample_weight: Any = None,
) -> Any:
    """The value to give `library` for our `decay` (a number or an array).

    - "d2l": `lambd` of the from-scratch trainer.
    - "ridge", "himalaya": `alpha`. Needs `n_rows` or `sample_weight`.
    - "sgdregressor": `alpha`. Takes `sample_weight`.
    - "torch": SGD's `weight_decay` under `nn.MSELoss` on `n_targets` outputs. For the same steps as well as
      the same optimum, also multiply lr by n_targets/2.
    - "glmnet": `lambda`, with alpha=0. Needs `y`, and takes `sample_weight`. That is for least squares.
    - "logistic": `C` of scikit-learn's `LogisticRegression`. Needs `n_rows` or `sample_weight`. Its newer `alpha` is
      that of "ridge".
    - "glm": glmnet's `lambda` for its other families, and `alpha` of glum and of scikit-learn's `PoissonRegressor`,
      `GammaRegressor` and `TweedieRegressor`.

    >>> from_decay(0.25, "ridge", n_rows=4)
    1.0
    """
    factor = _factor(library, n_rows, n_targets, y, sample_weight)
    return _reciprocal(decay, factor) if library == "logistic" else _scaled(decay, factor)


def to_decay(
    value: Any,
    library: str,
    *,
    n_rows: float | None = None,
    n_targets: int = 1,
    y: Any = None,
    sample_weight: Any = None,
) -> Any:
    """Our decay for the `value` that `library` was given: the inverse of `from_decay`."""
    factor = _factor(library, n_rows, n_targets, y, sample_weight)
    return _reciprocal(value, factor) if library == "logistic" else _scaled(value, 1 / factor)


def _reciprocal(values: Any, factor: float) -> Any:
    """1/(factor·values), under which 0 and infinity stand for each other."""
    numbers = as_numbers(values, "The strength").astype(np.float64)
    strengths(np.where(numbers == np.inf, 1, numbers), "The strength")
    with np.errstate(divide="ignore"):
        result = 1 / (factor * numbers)
    return result if result.ndim else float(result)


def _scaled(values: Any, factor: float) -> Any:
    strengths(values, "The strength")
    result = np.asarray(values, dtype=np.float64) * factor
    return result if result.ndim else float(result)


def _factor(library: str, n_rows: float | None, n_targets: int, y: Any, sample_weight: Any) -> float:
    if library in ("adam", "adamw"):
        raise InputError("Adam and AdamW have no equivalent strength; tune theirs with sweep_torch.")
    one_of("library", library, LIBRARIES)
    weights = None if sample_weight is None else as_numbers(sample_weight, "sample_weight")
    if library in ("d2l", "glm"):
        return 1.0
    if library == "torch":
        return 2 / whole_number("n_targets", n_targets)
    if library == "sgdregressor":
        return 1.0 if weights is None else positive_number("The mean sample_weight", weights.mean())
    if library == "glmnet":
        if y is None or np.ndim(y) != 1:
            raise InputError("glmnet's lambda depends on the spread of one target; pass it as y=.")
        spread = np.sqrt(np.cov(as_numbers(y, "y"), aweights=weights, bias=True))
        return positive_number("The standard deviation of y", float(spread))
    if n_rows is None and weights is None:
        raise InputError(f"The strength of {library} depends on the rows; pass n_rows= or sample_weight=.")
    return positive_number("n_rows", n_rows if weights is None else weights.sum())
