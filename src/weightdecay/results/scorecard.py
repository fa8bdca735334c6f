"""What held-out predictions add up to: the losses, and for classes the accuracy, AUC and calibration."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weightdecay.base.text import counted, listing
from weightdecay.data.source import Chunk, combine, total_of
from weightdecay.families.family import Family
from weightdecay.families.likelihood import Likelihood
from weightdecay.families.logistic import Logistic
from weightdecay.results import ranking
from weightdecay.results.consumers import HeldOut, Sample
from weightdecay.results.metrics import Metric
from weightdecay.results.parts import ClassScores, Scores
from weightdecay.results.tally import Tally, tally

_CALIBRATION_BINS = 10
_MOST_CONFUSED = 100  # classes; a larger table can't be read


@dataclass(frozen=True, eq=False)
class Scorecard:
    """Each tally has a column for each model, and a last one for the model without features."""

    losses: Tally
    sample: list[HeldOut] | None = None
    other: Tally | None = None  # of right answers, or of squared errors
    class_weights: np.ndarray | None = None
    ranks: Any = None
    calibration: np.ndarray | None = None
    confusion: np.ndarray | None = None
    by_row: Scorecard | None = None  # where the tallies are of folds

    def __add__(self, other: Scorecard) -> Scorecard:
        return Scorecard(*map(combine, vars(self).values(), vars(other).values(), strict=True))

    @staticmethod
    def of_folds(cards: Sequence[Scorecard]) -> Scorecard:
        """Standard errors then come from the spread between the folds, and not between the rows."""
        total = total_of(cards)
        if len(cards) == 1:
            return total
        weights = np.array([card.losses.weight for card in cards])

        def between(tallies: list[Any]) -> Tally:
            means = np.stack([each.mean[:-1] for each in tallies], axis=-1)
            return tally([means], len(means), weights)

        other = total.other and between([card.other for card in cards])
        return replace(total, losses=between([card.losses for card in cards]), other=other, by_row=total)

    def scores(self, validation: str | None = None) -> Scores:
        if self.other is None:
            return self.losses.scores(validation=validation, sample=Sample.finish(self.sample))
        mean, se = self.other.mean[0, :-1], self.other.standard_error()
        se = None if se is None else se[0, :-1]
        if self.class_weights is None or self.calibration is None:
            rmse = Metric(np.sqrt(mean), None if se is None else se / (2 * np.sqrt(mean) + 1e-300), "min")
            return self.losses.scores(validation=validation, metrics={"rmse": rmse}, sample=Sample.finish(self.sample))

        metrics = {"accuracy": Metric(mean, _no_less(se, (self.by_row or self).other), "max")}
        weights, squares = self.class_weights
        effective_rows = weights.sum() ** 2 / squares.sum()
        counts = self.ranks.counts() if isinstance(self.ranks, ranking.Scored) else self.ranks
        if auc := ranking.area(counts, effective_rows):
            metrics["auc"] = auc
        classes = ClassScores(weights / weights.sum(), effective_rows, self.calibration, self.confusion)
        scores = self.losses.scores(validation=validation, metrics=metrics, classes=classes)
        wider = _no_less(scores.se, (self.by_row or self).losses)
        return scores if wider is None else replace(scores, se=wider, se_by_target=wider[:, None])


def _no_less(se: np.ndarray | None, by_row: Tally | None) -> np.ndarray | None:
    """Stratified folds are more alike than new samples are, so their spread alone can be far too small."""
    least = None if by_row is None else by_row.standard_error()
    return se if se is None or least is None else np.fmax(se, least[0, :-1])


@dataclass(frozen=True, eq=False)
class Grader[Kind: Family]:
    family: Kind
    n_rows: int  # that will be graded in all
    widths: np.ndarray  # for each model, about how far its η strays from the baseline's
    sample: Sample

    def __call__(self, rows: Chunk, eta: np.ndarray) -> Scorecard:
        """η is (models + 1, outputs, rows), with the baseline last."""
        family, y = self.family, rows.Y[:, 0]
        if isinstance(family, Logistic):
            return self._of_classes(family, y, eta, rows.weights)
        truth = rows.Y.T[: eta.shape[1]]
        residuals, shown = truth[:, None] - family.predict(eta).transpose(1, 0, 2), self.sample.wants(rows.numbers)
        kept = HeldOut(rows.numbers, truth, residuals[:, :-1]).take(shown, self.sample.n_targets)
        squares, sample = tally([residuals**2], len(truth), rows.weights), [kept] if shown.any() else None
        if not isinstance(family, Likelihood):
            return Scorecard(squares, sample)
        return Scorecard(tally([family.losses(y, eta)[None]], 1, rows.weights), sample, squares)

    def of_known_classes(self, rows: Chunk, eta: np.ndarray, counts: np.ndarray) -> Scorecard | None:
        """Leaves out the rows of a class that has no training rows in `counts`."""
        if isinstance(self.family, Logistic) and not counts.all():
            known = np.flatnonzero(counts[rows.Y[:, 0].astype(np.intp)])
            rows, eta = rows.take(known), eta[..., known]
        return self(rows, eta) if len(rows) else None

    def _of_classes(self, family: Logistic, y: np.ndarray, eta: np.ndarray, weights: np.ndarray | None) -> Scorecard:
        is_large = self.n_rows * family.n_outputs > ranking.EXACT_CELLS
        if is_large:  # rounding then averages out over the rows
            y, eta = (
                y.astype(np.float32),
                eta.clip(-1e30, 1e30, out=np.empty(eta.shape, np.float32), casting="same_kind"),
            )
        truth, n_classes, forecast = y.astype(np.intp), len(family.classes), family.forecast(y, eta)
        is_right = forecast.choice == truth
        # Each fold's own base rates would rank its rows against the other folds', so they are taken off.
        scores = forecast.evidence[:-1] - forecast.evidence[-1]
        inside = truth == np.arange(n_classes)[-family.n_outputs :, None]
        ranks = (
            ranking.binned(scores, inside, weights, self.widths)
            if is_large
            else ranking.Scored(scores, inside, weights)
        )

        w = np.ones(len(y)) if weights is None else weights
        confusion = None
        if n_classes <= _MOST_CONFUSED:
            confusion = _sums(forecast.choice[:-1] + n_classes * truth, weights, n_classes**2)
        came_true = inside if n_classes == 2 else is_right[:-1]
        return Scorecard(
            losses=tally([forecast.loss[None].astype(np.float64)], 1, weights),
            other=tally([is_right[None].astype(np.float64)], 1, weights),
            class_weights=np.array([np.bincount(truth, each, n_classes) for each in (w, w * w)]),
            ranks=ranks,
            calibration=_calibration(forecast.confidence[:-1], came_true, weights),
            confusion=None if confusion is None else confusion.reshape(-1, n_classes, n_classes),
        )


def rare_class_note(family: Family, unscored: Any) -> Iterator[str]:
    """`unscored` counts the rows of each class that were left out."""
    if isinstance(family, Logistic) and np.any(unscored):
        rare = listing([str(label) for label in family.classes[np.flatnonzero(unscored)].tolist()])
        yield (
            f"Too rare to be learnt and held out at once: {rare}. The model has every class, but the held-out "
            f"scores leave out {counted(int(np.sum(unscored)), 'row')} whose class was not among the training rows."
        )


def _calibration(confidence: np.ndarray, came_true: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    bins = (confidence * (_CALIBRATION_BINS - 1e-5)).astype(np.intp)
    said = _sums(bins, confidence if weights is None else confidence * weights, _CALIBRATION_BINS)
    bins += _CALIBRATION_BINS * came_true
    wrong, right = np.split(_sums(bins, weights, 2 * _CALIBRATION_BINS), 2, axis=1)
    return np.stack([wrong + right, said, right], axis=1)


def _sums(bins: np.ndarray, values: np.ndarray | None, n_bins: int) -> np.ndarray:
    """Of `values` in each model's bins, (models, bins). None counts the rows."""
    numbered = bins + n_bins * np.arange(len(bins))[:, None]
    flat = None if values is None else np.broadcast_to(values, bins.shape).ravel()
    return np.bincount(numbered.ravel(), flat, len(bins) * n_bins).reshape(-1, n_bins).astype(np.float64)
