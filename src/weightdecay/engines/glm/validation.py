"""Which rows a GLM holds out, when the caller hasn't said exactly."""

from numbers import Integral
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.machine import require_memory
from weightdecay.data.copies import Fingerprints
from weightdecay.data.inputs import is_loo
from weightdecay.data.source import Chunk, Job, Source
from weightdecay.data.splits import DEFAULT_FOLDS, Folds, dealt_folds, make_folds
from weightdecay.families.family import Family
from weightdecay.families.likelihood import Likelihood
from weightdecay.families.logistic import Logistic

MAX_LEFT_OUT_SIZE = 5000  # weights, or for wide data rows × outputs
_CHEAP = 2 * 10**8  # rows × size²
_NARROW, _ROWS_PER_WEIGHT = 256, 100
_CHUNK_ROWS = 2**14


def _size(n_rows: int, n_features: int, family: Likelihood) -> int:
    return min(n_rows, n_features + 1) * family.n_outputs


def affords_leave_one_out(n_rows: int, n_features: int, family: Likelihood) -> bool:
    """It needs Hessians, and refits that grow with the weights for each row. Folds need neither."""
    size = _size(n_rows, n_features, family)
    is_tall = family.n_outputs == 1 and size <= _NARROW and n_rows >= _ROWS_PER_WEIGHT * size
    return is_tall or n_rows * size**2 <= _CHEAP


def require_room_to_leave_out(source: Source, family: Likelihood, n_strengths: int) -> None:
    size = _size(source.n_rows, source.n_features, family)
    if size > MAX_LEFT_OUT_SIZE:
        raise InputError(
            f"Leave-one-out would need a Hessian of {size:,} weights, and the limit is {MAX_LEFT_OUT_SIZE:,}. "
            "Use `cv=5`."
        )
    require_memory(40 * n_strengths * size**2, f"Leave-one-out at {n_strengths:,} strengths (`cv=5` needs far less)")


def choose_folds(source: Source, family: Family, cv: Any, groups: Any, seed: int, X: Any, y: Any) -> Folds | None:
    """None stands for leave-one-out. `X` and `y` are for a splitter."""
    is_affordable = isinstance(family, Likelihood) and affords_leave_one_out(source.n_rows, source.n_features, family)
    if groups is None and (is_loo(cv) or (cv is None and is_affordable)):
        return None
    if groups is None and not (cv is None or isinstance(cv, Integral)):
        return make_folds(cv, source.n_rows, None, seed, y, X)
    keys, classes = np.zeros(source.n_rows, np.uint64), np.zeros(source.n_rows, np.int32)
    (found,) = source.run([Job(_keys, _CHUNK_ROWS, cost=50 * source.row_cost, is_for_cores=True)])
    for numbers, own_keys, targets in found or ():
        keys[numbers] = own_keys
        if isinstance(family, Logistic):
            classes[numbers] = targets
    strata = classes if isinstance(family, Logistic) else None
    if groups is not None:
        return make_folds(cv, source.n_rows, groups, seed, y, X, strata)
    ranks = np.empty(len(keys), np.intp)  # by their content, so that the order of the rows plays no part
    ranks[keys.argsort()] = np.arange(len(keys))
    return dealt_folds(ranks, min(DEFAULT_FOLDS, len(keys)) if cv is None else cv, seed, strata)


def _keys(chunk: Chunk) -> list[tuple[Any, np.ndarray, np.ndarray]]:
    rest = chunk.Y if chunk.weights is None else np.column_stack([chunk.Y, chunk.weights])
    return [(chunk.numbers, Fingerprints.of(chunk.X, rest).rows, chunk.Y[:, 0].astype(np.float32))]
