"""A sweep's arguments as a source of rows, and a scheme for holding some of them out."""

from typing import Any

import numpy as np

from weightdecay.base import checks
from weightdecay.base.devices import exact_device, is_tensor
from weightdecay.base.errors import InputError
from weightdecay.base.text import counted
from weightdecay.data.arrays import Data, as_weights, held_out_data, is_dask, require_same_order, training_data
from weightdecay.data.source import ArraySource, Chunk, Source
from weightdecay.data.splits import DEFAULT_FOLDS, Folds, make_folds, require_few_folds

Scheme = Folds | Source | None  # folds, held-out rows, or leave-one-out


def make_source(X: Any, y: Any, sample_weight: Any, groups: Any, device: Any) -> Source:
    device = device_for(X, device)
    if is_dask(X):
        from weightdecay.data.cluster import DaskRows

        return DaskRows({"X": X, "y": y, "sample_weight": sample_weight}, groups).source(device)
    require_same_order({"X": X, "y": y, "sample_weight": sample_weight, "groups": groups})
    data = training_data(X, y, keep_tensor=device is not None)
    return array_source(data, as_weights(sample_weight, len(data.Y)), device)


def device_for(X: Any, device: Any) -> Any:
    """The given one, or the card that X is on."""
    if device is None and is_tensor(X) and X.device.type != "cpu":
        device = X.device
    return None if device is None else exact_device(device)


def array_source(data: Data, weights: np.ndarray | None, device: Any) -> ArraySource:
    return ArraySource.of(
        Chunk(data.X, data.Y, weights, range(len(data.Y)), data.layout.feature_names), data.layout, device
    )


def make_scheme(source: Source, cv: Any, valid: Any, groups: Any, seed: int, X: Any = None, y: Any = None) -> Scheme:
    seed = checks.whole_number("seed", seed, 0)
    if valid is not None:
        require_hold_out_alone(cv, groups)
        return array_source(
            held_out_data(valid, source.layout, source.n_features, source.n_targets), None, source.device
        )
    if groups is None and (cv is None or is_loo(cv)):
        return None
    return make_folds(cv, source.n_rows, groups, seed, y, X)


def is_loo(cv: Any) -> bool:
    return isinstance(cv, str) and cv == "loo"


def literal_folds(cv: Any, groups: Any, n_rows: int) -> Any:
    """Strengths are learnt again in each fold, so leave-one-out has no shortcut."""
    if groups is not None:
        return cv
    return max(min(DEFAULT_FOLDS, n_rows), 2) if cv is None else require_few_folds(n_rows) if is_loo(cv) else cv


def require_hold_out_alone(cv: Any, groups: Any) -> None:
    if cv is not None or groups is not None:
        raise InputError("valid is a hold-out, so it can't be combined with cv or groups. Give one of them.")


def copies_note(source: Source, scheme: Scheme) -> tuple[str, ...]:
    is_literal = scheme is None or (isinstance(scheme, Folds) and not scheme.grouped)
    if not (is_literal and (copies := source.copies())):
        return ()
    method = "Leave-one-out is literal here, so a copy helps" if scheme is None else "A copy in another fold helps"
    return (
        f"Rows are repeated: about {copies:,} of {source.n_rows:,} are copies of another. {method} to predict "
        "its twin, which makes the held-out loss too low and the chosen decay too weak. Drop the copies, or keep them "
        "together with groups=.",
    )


def describe(scheme: Scheme) -> str:
    if isinstance(scheme, Folds):
        return ", ".join(filter(None, [counted(len(scheme.splits), "fold"), scheme.manner]))
    return "leave-one-out" if scheme is None else f"{scheme.n_rows:,} held-out rows"
