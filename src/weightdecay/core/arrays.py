"""Turn the caller's features and targets into checked arrays, without changing or needlessly copying them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.core.errors import InputError

Names = tuple[Hashable, ...]

LARGEST_VALUE = 1e140  # sums of squares must stay finite
CHUNK_CELLS = 2**16  # half a megabyte of float64, which stays in a core's cache


@dataclass(frozen=True)
class Layout:
    """How the caller named and shaped the data, so that results come back the same way."""

    feature_names: Names | None
    target_names: Names | None
    flat_target: bool


@dataclass(frozen=True)
class Data:
    X: np.ndarray  # (n, p)
    Y: np.ndarray  # (n, T)
    layout: Layout


def slices(length: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def row_chunks(array: np.ndarray) -> Iterator[slice]:
    return slices(len(array), max(CHUNK_CELLS // max(array.shape[1], 1), 16))


def as_numbers(values: Any, name: str) -> np.ndarray:
    """An array of real numbers, in the caller's own type and memory where possible."""
    if hasattr(values, "tocsr"):
        raise InputError(f"{name} is a sparse matrix, which is not supported; pass {name}.toarray().")
    if hasattr(values, "detach"):
        values = values.detach().cpu()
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
    if hasattr(values, "columns"):
        return tuple(values.columns)
    label = getattr(values, "name", None)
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
    X: Any, name: str = "X", *, names: Names | None = None, width: int | None = None
) -> np.ndarray:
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


def training_data(X: Any, y: Any) -> Data:
    """Checked, but for the values of X: each engine tests those on its first pass."""
    features, targets = as_features(X), as_numbers(y, "y")
    layout = Layout(column_names(X), column_names(y), flat_target=targets.ndim == 1)
    return Data(features, _as_targets(targets, len(features), "X", "y"), layout)


def held_out_data(valid: Any, train: Data) -> Data:
    if not isinstance(valid, tuple | list) or len(valid) != 2:
        raise InputError("valid must be a pair (X, y).")
    layout = train.layout
    X = as_features(valid[0], "valid X", names=layout.feature_names, width=train.X.shape[1])
    y = as_numbers(_in_order(valid[1], layout.target_names, "valid y"), "valid y")
    Y = _as_targets(y, len(X), "valid X", "valid y")
    if Y.shape[1] != train.Y.shape[1]:
        raise InputError(f"valid y has {Y.shape[1]} targets, but y has {train.Y.shape[1]}.")
    require_finite(X, "valid X", layout.feature_names)
    return Data(X, Y, layout)


def require_finite(array: np.ndarray, name: str, names: Names | None = None) -> None:
    """Name the first cell of a 2-D array that is NaN, infinite or too large to square."""
    if array.dtype.kind != "f" or array.size == 0:
        return
    if float(array.min()) > -LARGEST_VALUE and float(array.max()) < LARGEST_VALUE:
        return
    for rows in row_chunks(array):
        for row, column in np.argwhere(~(np.abs(array[rows], dtype=np.float64) < LARGEST_VALUE))[:1]:
            value = array[rows][row, column]
            what = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}"
            label = repr(names[column]) if names else column
            raise InputError(
                f"{name} holds {what} at row {rows.start + row}, column {label} (counted from 0). "
                f"Every value must be finite and smaller than {LARGEST_VALUE:g}."
            )
