"""Turn the caller's features and targets into checked arrays, without changing or needlessly copying them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from weightdecay.base.devices import Array, host, is_sparse, is_tensor, require_dense_tensor
from weightdecay.base.errors import InputError

Names = tuple[Hashable, ...]

LARGEST_VALUE = 1e70  # standard errors of squared errors need fourth powers
CHUNK_CELLS = 2**16  # half a megabyte of float64, which stays in a core's cache


@dataclass(frozen=True)
class Layout:
    """How the caller named and shaped the data, so that results come back the same way."""

    feature_names: Names | None
    target_names: Names | None
    flat_target: bool

    def feature_label(self, index: int) -> str:
        return str(self.feature_names[index]) if self.feature_names else f"x{index}"

    def target_label(self, index: int) -> str:
        return str(self.target_names[index]) if self.target_names else "y" if self.flat_target else f"y{index}"


@dataclass(frozen=True)
class Data:
    X: Array  # (n, p): dense, CSR or a tensor
    Y: np.ndarray  # (n, T)
    layout: Layout


def ceil_divide(count: int, size: int) -> int:
    return (count + size - 1) // size


def slices(length: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def row_chunks(array: Array) -> Iterator[slice]:
    return slices(array.shape[0], max(CHUNK_CELLS // max(array.shape[1], 1), 16))


def is_dask(values: Any) -> bool:
    return hasattr(values, "__dask_graph__")


def in_memory(inputs: dict[str, Any]) -> list[Any]:
    """Inputs that go together row by row, after a check that they do. Dask's are computed as one."""
    if any(map(is_dask, inputs.values())):
        from weightdecay.data.pairing import paired

        return paired(inputs).computed()
    require_same_order(inputs)
    return list(inputs.values())


def require_same_order(inputs: dict[str, Any]) -> None:
    """Rows pair by position. Equal pandas labels in another order say that this is not what the caller means."""
    indexes = {name: values.index for name, values in inputs.items() if hasattr(values, "iloc") and not is_dask(values)}
    for (first, mine), (second, theirs) in pairwise(indexes.items()):
        if len(mine) == len(theirs) and not mine.equals(theirs) and mine.isin(theirs).all() and theirs.isin(mine).all():
            raise labels_out_of_order(first, second)


def labels_out_of_order(first: str, second: str) -> InputError:
    return InputError(
        f"The indexes of {first} and {second} hold the same labels in another order, so pairing their rows by position "
        "would mix them up. Put both in one order (y.loc[X.index]), or use reset_index(drop=True) if position is meant."
    )


def as_numbers(values: Any, name: str) -> np.ndarray:
    """An array of real numbers, in the caller's own type and memory where possible."""
    if is_dask(values):
        values = values.compute()
    if is_sparse(values) or is_tensor(values):
        values = host(values)
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked cells; fill or drop them first.")
    try:
        array = _frame_to_array(values, name) if hasattr(values, "iloc") else np.asarray(values)
        if array.dtype.kind in "OUS":
            array = array.astype(np.float64)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from error
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    return array


def _frame_to_array(frame: Any, name: str) -> np.ndarray:
    types = set(frame.dtypes) if frame.ndim == 2 else {frame.dtype}
    if all(dtype.kind in "fiub" for dtype in types):
        if len(types) == 1 and isinstance(types.pop(), np.dtype):
            return frame.to_numpy()
        return frame.to_numpy(dtype=np.float64, na_value=np.nan)
    columns = frame.items() if frame.ndim == 2 else [(frame.name, frame)]
    for label, column in columns:
        try:
            if column.dtype.kind in "mMc":
                raise TypeError(f"its type is {column.dtype}")
            column.to_numpy(dtype=np.float64, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"Column {label!r} of {name} does not hold numbers: {error}") from error
    return frame.to_numpy(dtype=np.float64, na_value=np.nan)


def column_names(values: Any) -> Names | None:
    """A Dask array has a name too, but that is its task's."""
    if hasattr(values, "columns"):
        return tuple(values.columns)
    label = None if is_dask(values) and not hasattr(values, "index") else getattr(values, "name", None)
    return (label,) if isinstance(label, str) and label else None


def _in_order(values: Any, names: Names | None, name: str) -> Any:
    """A frame's columns in the order of `names`. Anything else is taken by position."""
    if names is None or not hasattr(values, "columns") or tuple(values.columns) == names:
        return values
    present = set(values.columns)
    missing = [label for label in names if label not in present]
    if missing:
        raise InputError(f"{name} lacks {len(missing)} of the training columns: {missing[:5]}.")
    return values[list(names)]


def as_features(
    X: Any,
    name: str = "X",
    *,
    names: Names | None = None,
    width: int | None = None,
    keep_tensor: bool = False,
) -> Array:
    """Sparse input stays sparse, as CSR."""
    if is_sparse(X) and X.ndim == 2:
        from scipy.sparse import csr_array

        array = csr_array(X)
        as_numbers(array.data, name)
        if not array.has_canonical_format:
            array = array.copy()  # SciPy would otherwise sort the caller's arrays in place
            array.sum_duplicates()
    elif keep_tensor and is_tensor(X):
        require_dense_tensor(X)
        array = X.detach()
    else:
        array = as_numbers(_in_order(X, names, name), name)
    if array.ndim != 2:
        raise InputError(
            f"{name} must have shape (rows, features), not {array.shape}. For one feature use X.reshape(-1, 1)."
        )
    if width is not None and array.shape[1] != width:
        raise InputError(f"{name} has {array.shape[1]} features, but the training data has {width}.")
    if array.shape[1] == 0:
        raise InputError(f"{name} has no features.")
    return array


def _as_targets(y: np.ndarray, n_rows: int, x_name: str, y_name: str) -> np.ndarray:
    if n_rows == 0:
        raise InputError(f"{x_name} has no rows.")
    if y.ndim not in (1, 2) or y.shape[1:] == (0,):
        raise InputError(f"{y_name} must have shape (rows,) or (rows, targets), not {y.shape}.")
    if len(y) != n_rows:
        raise InputError(f"{x_name} has {n_rows} rows but {y_name} has {len(y)}.")
    Y = y.reshape(n_rows, -1)
    require_finite(Y, y_name)
    return Y


def training_data(X: Any, y: Any, keep_tensor: bool = False) -> Data:
    """Checked, but for the values of X: each engine tests those on its first pass."""
    X, y = in_memory({"X": X, "y": y})
    features, targets = as_features(X, keep_tensor=keep_tensor), as_numbers(y, "y")
    layout = Layout(column_names(X), column_names(y), flat_target=targets.ndim == 1)
    return Data(features, _as_targets(targets, features.shape[0], "X", "y"), layout)


def held_out_data(valid: Any, layout: Layout, n_features: int, n_targets: int) -> Data:
    if not isinstance(valid, tuple | list) or len(valid) != 2:
        raise InputError("valid must be a pair (X, y).")
    X, y = in_memory({"valid X": valid[0], "valid y": valid[1]})
    X = as_features(X, "valid X", names=layout.feature_names, width=n_features)
    y = as_numbers(_in_order(y, layout.target_names, "valid y"), "valid y")
    Y = _as_targets(y, X.shape[0], "valid X", "valid y")
    if Y.shape[1] != n_targets:
        raise InputError(f"valid y has {Y.shape[1]} targets, but y has {n_targets}.")
    require_finite(X, "valid X", layout.feature_names)
    return Data(X, Y, layout)


def require_finite(array: Array, name: str, names: Names | None = None, row_numbers: Any = None) -> None:
    """Name the first cell of a 2-D array that is NaN, infinite or too large to square."""
    values = array.data if is_sparse(array) else array
    if 0 in values.shape or (float(values.min()) > -LARGEST_VALUE and float(values.max()) < LARGEST_VALUE):
        return
    for rows in row_chunks(array):
        chunk = host(array[rows])
        if len(unusable := np.argwhere(~(np.abs(chunk, dtype=np.float64) < LARGEST_VALUE))):
            row, column = unusable[0]
            value, number = chunk[row, column], rows.start + row
            what = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}"
            raise InputError(
                f"{name} holds {what} at row {number if row_numbers is None else row_numbers[number]}, "
                f"column {repr(names[column]) if names else column} (counted from 0). "
                f"Every value must be finite and smaller than {LARGEST_VALUE:g}."
            )


def as_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    return None if sample_weight is None else _for_each_row(sample_weight, n_rows, "sample_weight")


def as_exposure(values: Any, n_rows: int, or_zero: bool = False) -> np.ndarray:
    exposure = _for_each_row(values, n_rows, "exposure")
    if not (or_zero or exposure.all()):
        raise InputError("exposure holds 0, and must be above 0. A row that was never at risk tells nothing: drop it.")
    return exposure


def _for_each_row(values: Any, n_rows: int, name: str) -> np.ndarray:
    """Numbers that are 0 or more."""
    numbers = as_numbers(values, name).astype(np.float64, copy=False)
    if numbers.ndim == 0:
        numbers = np.full(n_rows, numbers)
    if numbers.shape != (n_rows,):
        raise InputError(f"{name} must have shape ({n_rows},), one for each row, not {numbers.shape}.")
    require_finite(numbers[:, None], name)
    if (numbers < 0).any():
        raise InputError(f"{name} holds the negative value {numbers.min():g}.")
    return numbers
