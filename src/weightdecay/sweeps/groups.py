"""What `feature_groups` changes, for either call."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from weightdecay.base.devices import untensored
from weightdecay.base.errors import InputError
from weightdecay.base.progress import Callback
from weightdecay.base.text import listing
from weightdecay.data.inputs import Scheme, copies_note
from weightdecay.data.scaling import Options
from weightdecay.data.source import Source
from weightdecay.families.family import Family
from weightdecay.results.sweep import Sweep


def sweep_groups(
    source: Source,
    scheme: Scheme,
    family: Family,
    options: Options,
    feature_groups: Any,
    multipliers: np.ndarray | None,
    callback: Callback | None,
) -> Sweep:
    from weightdecay.engines.banded.arrays import solve

    if source.device is not None:
        raise InputError("`feature_groups=` computes on the CPU. Leave out `device=`, and pass X from the CPU.")
    assert scheme is not None
    labels = _labels(feature_groups, source)
    position = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    groups = np.array([position[label] for label in labels])
    source.callback = None
    sweep = solve(source, scheme, family, options, list(position), groups, multipliers, callback)
    return sweep.noting(*copies_note(source, scheme))


def _labels(given: Any, source: Source) -> list[Any]:
    """One for each column. A dict, or a Series with names for its index, is matched to a DataFrame's columns."""
    names = source.layout.feature_names
    is_named_series = hasattr(given, "to_dict") and given.index.dtype.kind not in "iu"
    if isinstance(given, Mapping) or (is_named_series and names is not None):
        if names is None:
            raise InputError("X has no column names, so feature_groups must be a list with a label for each column.")
        by_name = {str(name): label for name, label in given.items()}
        if absent := [str(name) for name in names if str(name) not in by_name]:
            raise InputError(f"feature_groups gives no label for {listing(absent)}. It maps each column to its label.")
        given = [by_name[str(name)] for name in names]
    labels = np.asarray(untensored(given), object)
    if labels.shape != (source.n_features,) or not all(map(np.isscalar, labels)):
        raise InputError(
            f"feature_groups must have a number or a name for each of X's {source.n_features:,} columns, "
            f"and has shape {labels.shape}."
        )
    if (is_nan := labels != labels).any():
        raise InputError(f"feature_groups has a missing label at column {is_nan.argmax()} (counted from 0).")
    return [label.item() if isinstance(label, np.generic) else label for label in labels]
