"""A quick estimate of what curves and pairs would gain over a linear model.

The model's errors on a sample are regressed on a few waves along each column, and on their products for the most
promising pairs. The prediction counts as a column too, since a curve in it shows that another link would help.
"""

from collections.abc import Iterator

import numpy as np

from weightdecay.data.rowsets import as_array
from weightdecay.data.source import Chunk
from weightdecay.data.splits import Folds
from weightdecay.families.family import Family
from weightdecay.families.likelihood import Likelihood, offsets
from weightdecay.tables.columns.date import Date
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.findings.bins import N_BINS, Bins, quantile_codes
from weightdecay.tables.model.model import TableModel
from weightdecay.tables.terms.priors import seasons_of

_FEWEST_ROWS, _MOST_ROWS = 60, 2048
_COLUMNS, _WAVES, _PAIRS, _PAIR_WAVES = 10, 6, 8, 3
_DECAY = 3.0  # in rows
_STEPS = np.array([0, 0.5, 1, 2])
_WORTH_SAYING, _CLEAR = 0.03, 2  # of the error, and standard errors
_MOST_OUTPUTS = 30


def room_for_terms(model: TableModel, rows: Chunk, effects: np.ndarray, folds: Folds | None) -> Iterator[str]:
    """`folds` are those that keep groups or times apart."""
    rows, family = rows.take(slice(None, None, len(rows) // (_MOST_ROWS + 1) + 1)), model.family
    if len(rows) < _FEWEST_ROWS or len(model.coef) > _MOST_OUTPUTS:
        return
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights / rows.weights.mean()
    eta = model.sums(rows.X).T
    eta = eta + offsets(rows.Y) if isinstance(family, Likelihood) else eta
    slopes, curvature = _derivatives(family, rows.Y, eta)
    curvature, slopes = weights * np.maximum(curvature, curvature.mean() / 10), weights * slopes
    Z = _features(model, rows.X, effects, eta, slopes)
    change, fold_of = np.zeros_like(eta), np.full(len(rows), -1)
    scaled, decay = Z * np.sqrt(curvature), _DECAY * curvature.mean() * np.eye(len(Z))
    whole = scaled @ scaled.T + decay
    for fold, (train, test) in enumerate(_splits(rows, folds)):
        others = scaled[:, ~train]
        change[:, test] = -np.linalg.solve(whole - others @ others.T, Z @ (slopes * train).T).T @ Z[:, test]
        fold_of[test] = fold
    if (is_tested := fold_of >= 0).sum() < _FEWEST_ROWS // 2:
        return
    losses = (_losses(family, rows.Y, eta + _STEPS[:, None, None] * change) * weights)[:, is_tested]
    before, after = losses[0], losses[np.nan_to_num(losses.mean(axis=1), nan=np.inf).argmin()]
    gain = 1 - family.error(after.mean()) / (family.error(before.mean()) or 1)
    gains, fold_of = before - after, fold_of[is_tested]
    by_fold = np.array([gains[fold_of == fold].mean() for fold in np.unique(fold_of)])
    is_clear = _is_clear(gains) and (folds is None or _is_clear(by_fold))
    if gain >= _WORTH_SAYING and is_clear and before.mean() > 1e-12 * _losses(family, rows.Y, _flat(eta)).mean():
        yield (
            f"Straight lines leave accuracy behind. A quick check suggests that --terms auto would lower the "
            f"{family.error_name} by about {min(max(round(gain * 20), 1) * 5, 95)}%, or more."
        )


def _is_clear(gains: np.ndarray) -> bool:
    return len(gains) > 1 and gains.mean() > _CLEAR * gains.std(ddof=1) / len(gains) ** 0.5


def _flat(eta: np.ndarray) -> np.ndarray:
    return np.broadcast_to(eta.mean(axis=1, keepdims=True), eta.shape)[None]


def _derivatives(family: Family, Y: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(family, Likelihood):
        return eta - Y.T, np.ones(len(Y))
    terms = family.terms(Y[:, 0], eta[None])
    return terms.slope[0], terms.curvature[0].mean(axis=0)


def _losses(family: Family, Y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    return family.losses(Y[:, 0], eta) if isinstance(family, Likelihood) else ((eta - Y.T) ** 2).mean(axis=1)


def _features(
    model: TableModel, values: np.ndarray, effects: np.ndarray, eta: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    """(features, rows)."""
    bins, leading = Bins.of(model.encoder, values, effects), int(np.vecdot(slopes, slopes).argmax())
    errors, n_rows, bins = slopes[leading], len(values), _with_seasons(bins, model.encoder, values)
    frequencies = np.arange(1, _WAVES + 1)[:, None]
    table = np.cos(np.pi * frequencies * (np.arange(N_BINS) + 0.5) / N_BINS) / frequencies
    codes = np.vstack([bins.codes, quantile_codes(eta[leading].round(9))])
    coarse = np.stack([wave.take(codes) for wave in table[:_PAIR_WAVES]], axis=1)
    coarse -= coarse.mean(axis=2, keepdims=True)

    first = coarse[:, 0] / (np.linalg.norm(coarse[:, 0], axis=1, keepdims=True) + 1e-9)
    promise = np.triu(np.abs(first @ (first * errors).T), 1)
    pairs = zip(*np.unravel_index(np.argsort(-promise, axis=None)[:_PAIRS], promise.shape), strict=True)
    products = [(coarse[i, :, None] * coarse[j]).reshape(-1, n_rows) for i, j in pairs if promise[i, j] > 0]

    bent = np.argsort(-bins.surprise(errors))[:_COLUMNS]
    amounts = [model.encoder.amounts.get(bins.places[each]) for each in bent]
    lines = [column.filled(values[:, model.encoder.places[column.name]]) for column in amounts if column]
    straight = np.array([*lines, eta[leading]])  # which the model has already, and the curves may replace
    straight = (straight - straight.mean(axis=1, keepdims=True)) / (straight.std(axis=1, keepdims=True) + 1e-300)
    waves = table.take(codes[[*bent, -1]], axis=1).reshape(-1, n_rows)
    straight = straight.clip(-6, 6)
    scaled = coarse[[*bent, -1], :2].reshape(-1, n_rows) * straight[-1]  # effects that grow with the prediction
    return np.vstack([np.ones(n_rows), straight, np.maximum(straight, 1.5), waves, scaled, *products])


def _with_seasons(bins: Bins, encoder: Encoder, values: np.ndarray) -> Bins:
    places, codes = list(bins.places), [bins.codes]
    for place in bins.places:
        if isinstance(column := encoder.columns[place], Date):
            for season in seasons_of(column, np.sort(column.filled(values[:, place])), N_BINS):
                cells = season.cells(values[:, place], column)
                places.append(place)
                codes.append(cells.touched[:1] * N_BINS // season.steps)
    return Bins(places, np.vstack(codes))


def _splits(rows: Chunk, folds: Folds | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Copies of a row are neighbours in the sample, so runs of rows are held out."""
    if folds is None:
        fold = np.arange(len(rows)) // 8 % 4
        yield from ((fold != each, fold == each) for each in range(4))
        return
    end = int(rows.numbers.max()) + 1
    for split in folds.splits[-5:]:
        train, test = (np.isin(rows.numbers, as_array(side.rows.within(0, end))) for side in (split.train, split.test))
        yield train, test
