"""Warnings about the table itself: a column that gives the target away, and rows that aren't independent."""

import re
from collections.abc import Iterator
from shlex import quote

import numpy as np

from weightdecay.base.text import listing
from weightdecay.results.linear import LinearPath
from weightdecay.results.sweep import Sweep
from weightdecay.tables import cells
from weightdecay.tables.block import Block
from weightdecay.tables.infer import IDENTIFIER, is_id_name
from weightdecay.tables.prepare import Prepared, with_targets

_ROWS, _CELLS = 5_000, 2**23  # of the table's first rows, that are examined
_FEWEST_ROWS = 15
_LEAK_LIMITS = (1e-3, 1e-4, 1e-4, 1e-8, 1e-8, 1e-8)  # the variance left unexplained by 1, 2, ... features
_NEIGHBOUR_CORRELATION = 0.3
_GROUP_NAME = re.compile(r"(?i)(?:.*[\W_])?(?:subject|patient|participant|person|user|customer|client|student|animal)")


def findings(prepared: Prepared, sweep: Sweep) -> tuple[str, ...]:
    path, encoder, roles = sweep.models, prepared.encoder, prepared.roles
    assert isinstance(path, LinearPath)
    first = prepared.first_block().take(slice(max(min(_ROWS, _CELLS // len(encoder.features)), 50)))
    block, Y = with_targets(first, roles)
    if len(block) < _FEWEST_ROWS or sweep.lowest_index is None:
        return ()
    values = encoder.parse(block)
    X, model = encoder.expand(values), path.model(np.full(sweep.n_targets, sweep.lowest_index))
    owners = np.repeat([column.name for column in encoder.columns], np.diff(encoder.starts))

    notes, leaky = [], np.zeros(sweep.n_targets, np.bool_)
    features, effects = X - X.mean(axis=0), np.abs(model.coef) * X.std(axis=0)
    for target, name in enumerate(roles.targets):
        culprits = list(dict.fromkeys(owners[_giveaway(features, Y[:, target], effects[target])].tolist()))
        if 0 < len(culprits) < len(encoder.columns):
            leaky[target] = True
            notes.append(
                f"{name} follows almost exactly from {listing(culprits)}, which may give the target away. "
                f"Use --drop on what won't be known when you predict."
            )
    if roles.time is None and roles.group is None:
        residuals = (Y - model.predict(X))[:, ~leaky]
        notes += [*_grouped(prepared, block)][:1] or [*_ordered(prepared, values, Y[:, ~leaky], residuals)][:1]
    return tuple(notes)


def _giveaway(features: np.ndarray, y: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """The fewest features that reproduce y: the best correlated one, or the model's largest."""
    y = y - y.mean()
    largest = np.argsort(-effects)[: min(len(_LEAK_LIMITS), len(y) // 5)]
    correlation = np.abs(y @ features) / (np.sqrt(np.vecdot(features.T, features.T)) + 1e-300)
    for chosen in (
        correlation.argmax(keepdims=True),
        *(largest[:count] for count in range(2, len(largest) + 1)),
    ):
        A = features[:, chosen] / (np.abs(features[:, chosen]).max(axis=0) + 1e-300)
        left = y - A @ np.linalg.lstsq(A, y)[0]
        if left @ left < _LEAK_LIMITS[len(chosen) - 1] * (y @ y):
            return np.sort(chosen)
    return largest[:0]


def _grouped(prepared: Prepared, block: Block) -> Iterator[str]:
    left_out, parts = prepared.schema.left_out, prepared.roles.parts()
    for name in prepared.table.names:
        if name in parts or not (left_out.get(name) == IDENTIFIER or _GROUP_NAME.fullmatch(name) or is_id_name(name)):
            continue
        if name in block.texts:
            text = block.texts[name]
            labels = text.codes[~np.array([cells.is_missing(word) for word in text.values])[text.codes]]
        else:
            labels = block.numbers[:, block.number_names.index(name)]
            labels = labels[~np.isnan(labels)]
        if 5 <= len(np.unique(labels)) <= 0.8 * len(labels):
            yield (
                f"Rows look grouped: several share each {name}. If you will predict for new ones, "
                f"this estimate of the error is too low; use fit with --group {quote(name)}."
            )


def _ordered(prepared: Prepared, values: np.ndarray, Y: np.ndarray, residuals: np.ndarray) -> Iterator[str]:
    advice = "If you will predict later rows, this estimate of the error is too low; use fit with --time"
    dates = [(index, column.name) for index, column in enumerate(prepared.encoder.columns) if column.kind == "date"]
    for index, name in dates:
        if _is_sorted(values[:, index]):
            yield f"Rows are in time order by {name}. {advice} {quote(name)}."
    limit = max(_NEIGHBOUR_CORRELATION, 3.5 / len(Y) ** 0.5)
    for y, errors in zip(Y.T, residuals.T, strict=True):
        errors = errors - errors.mean()
        if errors @ errors <= 1e-12 * y.var() * len(y) or _is_sorted(y):  # sorting by the target also lines errors up
            continue
        for index, name in dates:
            if _likeness(errors[values[:, index].argsort(kind="stable")]) > limit:
                yield f"Rows that are close in {name} have similar errors. {advice} {quote(name)}."
        if _likeness(errors) > limit:
            yield (
                f"Rows look ordered or grouped: neighbours have similar errors (correlation {_likeness(errors):.2f}), "
                "so this estimate of the error may be too low. If so, use fit with --time COL or --group COL."
            )


def _is_sorted(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


def _likeness(errors: np.ndarray) -> float:
    return float(errors[1:] @ errors[:-1] / (errors @ errors))
