"""From curves to pairs, on one training set. Nothing here sees a row that the set holds out."""

from dataclasses import dataclass, replace

import numpy as np

from weightdecay.data.rowsets import Everything
from weightdecay.data.source import ArraySource, Chunk
from weightdecay.data.splits import Subset
from weightdecay.engines.banded.baseline import Baseline
from weightdecay.engines.banded.evidence import Effort
from weightdecay.engines.banded.fit import Fit, Model
from weightdecay.engines.banded.trials import Trial
from weightdecay.families.family import Family
from weightdecay.families.likelihood import Likelihood, offsets
from weightdecay.tables.columns.term import Locator
from weightdecay.tables.terms.catalogue import Catalogue, Side
from weightdecay.tables.terms.pairs import FIRST_WIDTH, Pair, Screen, widened
from weightdecay.tables.terms.pieces import Part, Piece, Structure

EFFORT = Effort(tolerance=2.0, kinship=0.1)
_FIRST_PAIRS, _LATER_PAIRS = 28, 8
_PAIR_WEIGHTS, _WEIGHTS_PER_ROW = 700, 0.5
_PAIRED_COLUMNS = 100  # the most that are screened
_ROWS_PER_GAIN = 5000  # a pair must promise one unit of log likelihood for so many rows, less one unit of doubt
_IDLE = 0.5  # degrees of freedom
_FAINT_SHAPE, _FEWEST_SHAPES = 0.04, 4


@dataclass(frozen=True, eq=False)
class Learnt:
    """What a later step needs of a fit."""

    structure: Structure
    model: Model
    strengths: dict[Piece, np.ndarray]
    dof: dict[Piece, np.ndarray]
    noise: np.ndarray
    curvature: float  # summed over the rows

    @staticmethod
    def of(structure: Structure, fit: Fit) -> Learnt:
        strengths, dof = (
            dict(zip(structure.pieces, structure.by_piece(v), strict=True)) for v in (fit.strengths, fit.dof)
        )
        curvature = float(np.mean([problem.diagonal[0] for problem in fit.problems]))
        return Learnt(structure, fit.model, strengths, dof, fit.noise, curvature)


def fit_pairs(
    trial: Trial, curves: Learnt, family: Family, catalogue: Catalogue, sample: Chunk
) -> tuple[Structure, Fit] | None:
    """Many coarse pairs are tried on the sample. Those that are used become finer, and a few more join them."""
    own = sample.take(np.flatnonzero(trial.trains_on(sample.numbers)))
    sides = _sides(curves, catalogue)
    if len(sides) < 2 or len(own) < 2:
        return None
    screen, least = Screen(sides, Locator(catalogue.encoder, own.X)), len(own) / _ROWS_PER_GAIN - 1
    room = min(_PAIR_WEIGHTS, max(int(_WEIGHTS_PER_ROW * len(own)), _FIRST_PAIRS * FIRST_WIDTH), catalogue.room // 2)

    def screened(learnt: Learnt, known: list[Pair], most: int, least: float) -> list[Pair]:
        slopes, curvature, noise = _residuals(learnt, family, own)
        found = screen.best(slopes, curvature, {pair.sides for pair in known}, min(most, room // FIRST_WIDTH), least)
        return [replace(pair, strength=pair.strength * noise) for pair in found]

    def fitted(on: Trial, pairs: list[Pair], guide: Model) -> tuple[Structure, Fit, list[Piece]]:
        pieces = [pair.piece() for pair in pairs]
        starts = mains | {piece: np.array([pair.strength]) for piece, pair in zip(pieces, pairs, strict=True)}
        structure = Structure.of(catalogue.encoder, list(starts))
        strengths = np.concatenate([starts[piece] for piece in structure.pieces])
        return structure, on.fit(structure.design, family, EFFORT, strengths, guide), pieces

    if not (pairs := screened(curves, [], _FIRST_PAIRS, least)):
        return None
    mains = {_trimmed(piece, strengths, curves.curvature): strengths for piece, strengths in curves.strengths.items()}
    structure, fit, pieces = fitted(_on_sample(trial, own, family), pairs, curves.model)
    coarse = Learnt.of(structure, fit)
    del fit
    mains = {piece: coarse.strengths[piece] for piece in mains}
    used = [
        replace(pair, strength=coarse.strengths[piece].item())
        for pair, piece in zip(pairs, pieces, strict=True)
        if coarse.dof[piece].item() >= _IDLE
    ]
    later = screened(coarse, pairs, _LATER_PAIRS, least + 3)
    return fitted(trial, [*widened(used, curves.curvature, room), *later], coarse.model)[:2]


def _on_sample(trial: Trial, own: Chunk, family: Family) -> Trial:
    baseline = Baseline.of(family, own)
    if not baseline.can_be_fitted(family):
        return trial
    source = ArraySource.of(replace(own, index=range(len(own))), trial.source.layout, None)
    return Trial(source, Subset(Everything(), len(own)), baseline, None, is_final=False)


def _sides(curves: Learnt, catalogue: Catalogue) -> list[Side]:
    """In a very wide table, of the columns that the curves use most."""
    use = dict.fromkeys((piece.axes[0].column for piece in curves.dof), 0.0)
    for piece, dof in curves.dof.items():
        use[piece.axes[0].column] += dof.sum()
    return catalogue.sides(sorted(use, key=lambda name: -round(use[name], 6))[:_PAIRED_COLUMNS])


def _residuals(learnt: Learnt, family: Family, rows: Chunk) -> tuple[np.ndarray, np.ndarray, float]:
    """Slopes and the mean curvature, in units of the noise, and the noise that strengths are measured in."""
    (design, theta), weights = learnt.model, rows.row_weights
    eta = design.sums(design.encode(rows.X), theta)
    if isinstance(family, Likelihood):
        terms, noise = family.terms(rows.Y[:, 0], (eta + offsets(rows.Y))[None]), learnt.noise[0]
        return terms.slope[0] * weights / noise, terms.curvature[0].mean(axis=0) * weights / noise, noise
    weights = weights * family.emphasis(rows.Y)
    return (eta - family.link(rows.Y).T) * weights / np.sqrt(learnt.noise[:, None]), weights, 1.0


def _trimmed(piece: Piece, strengths: np.ndarray, curvature: float) -> Piece:
    """A curve without the shapes that its strength shrinks to nothing."""
    curve = piece.parts[-1]
    if curve.basis is None or curve.variances is None:
        return piece
    width = max(np.count_nonzero(curve.variances * curvature / strengths[-1] > _FAINT_SHAPE), _FEWEST_SHAPES)
    return Piece(piece.axes, (*piece.parts[:-1], Part(curve.kind, curve.basis[:, :width])))
