"""A quick estimate of what curves and pairs would gain over a linear model.

The model's errors on a sample are regressed on a few waves along each column, and on their products for the most
promising pairs. The prediction counts as a column too, since a curve in it shows that another link would help.
"""

from collections.abc import Iterator
from shlex import quote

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
_MANY_LEVELS, _FEW_ROWS = 100, 10


def room_for_terms(model: TableModel, rows: Chunk, effects: np.ndarray, folds: Folds | None) -> Iterator[str]:
    """`folds` are those that keep groups or times apart."""
    rows, family = rows.take(slice(None, None, len(rows) // (_MOST_ROWS + 1) + 1)), model.family
    if len(rows) < _FEWEST_ROWS or len(model.coef) > _MOST_OUTPUTS:
        return
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights / rows.weights.mean()
    sums = model.sums(rows.X).T  # without the exposure, which no term can use
    eta = sums + offsets(rows.Y) if isinstance(family, Likelihood) else sums
    slopes, curvature = _derivatives(family, rows.Y, eta)
    curvature, slopes = weights * np.maximum(curvature, curvature.mean() / 10), weights * slopes
    bins = Bins.of(model.encoder, rows.X, effects)
    bins, change = _with_seasons(bins, model.encoder, rows.X), np.zeros((2, *eta.shape))
    fold_of = np.full(len(rows), -1)
    for fold, (train, test) in enumerate(_splits(rows, folds)):
        straight, bent = _features(model, rows.X, bins, sums, slopes * train)  # picked without the held-out errors
        Z = np.vstack([straight, bent])
        scaled = Z[:, train] * np.sqrt(curvature[train])
        hessian, gradient = scaled @ scaled.T + _DECAY * curvature.mean() * np.eye(len(Z)), Z @ (slopes * train).T
        for own, k in zip(change, (len(straight), len(Z)), strict=True):
            own[:, test] = -np.linalg.solve(hessian[:k, :k], gradient[:k]).T @ Z[:k, test]
        fold_of[test] = fold
    if (is_tested := fold_of >= 0).sum() < _FEWEST_ROWS // 2:
        return
    # The model has seen these rows, so merely undoing its decay would look like a gain. Straight lines can do that.
    losses = ((_losses(family, rows.Y, eta + _STEPS[:, None, None] * own) * weights)[:, is_tested] for own in change)
    before, after = (each[np.nan_to_num(each.mean(axis=1), nan=np.inf).argmin()] for each in losses)
    gain = 1 - family.error(after.mean()) / (family.error(before.mean()) or 1)
    gains, fold_of = before - after, fold_of[is_tested]
    by_fold = np.array([gains[fold_of == fold].mean() for fold in np.unique(fold_of)])
    is_clear = _is_clear(gains) and (folds is None or _is_clear(by_fold))
    if gain >= _WORTH_SAYING and is_clear and before.mean() > 1e-12 * _losses(family, rows.Y, _flat(eta)).mean():
        yield (
            f"Straight lines leave accuracy behind. A quick check suggests that --terms auto would lower the "
            f"{family.error_name} by about {min(max(round(gain * 20), 1) * 5, 95)}%."
        )


def rare_levels(encoder: Encoder) -> Iterator[str]:
    for column in encoder.categories.values():
        if _MANY_LEVELS <= len(column.levels) > sum(column.counts) / _FEW_ROWS:
            yield (
                f"{column.name} has {len(column.levels):,} levels with few rows each. The decay that holds those back "
                f"weakens every other feature too. Try --terms auto, or --drop {quote(column.name)}."
            )
            return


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
    model: TableModel, values: np.ndarray, bins: Bins, eta: np.ndarray, slopes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The straight ones and the others, each (features, rows)."""
    leading = int(np.vecdot(slopes, slopes).argmax())
    errors, n_rows = slopes[leading], len(values)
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
    return np.vstack([np.ones(n_rows), straight]), np.vstack([np.maximum(straight, 1.5), waves, scaled, *products])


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
