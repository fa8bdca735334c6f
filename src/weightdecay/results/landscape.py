"""The verdict's sentences on runs at several learning rates."""

from collections.abc import Iterator

import numpy as np

from weightdecay.base.text import counted
from weightdecay.results.parts import Runs, Scores

GOOD = 0.05  # above the lowest loss
CLEAR = 2  # standard errors; one would be too few, because the best of many runs was picked


def edges(runs: Runs, best: int) -> Iterator[str]:
    assert runs.lrs is not None and runs.pulls is not None
    lr, decay = runs.lrs[best], runs.decays[best]
    is_grid = np.unique(runs.lrs, return_counts=True)[1].min() > 1 or np.ptp(runs.decays) == 0
    if side := _side(runs.lrs, lr):
        advice = (
            f"Try {side.removesuffix('st')}r ones too"
            if is_grid
            else "Allow more runs, or a wider lr_range if you gave one"
        )
        yield f"The best learning rate, {lr:.3g}, is the {side} that was tried. {advice}."
    side = _side(runs.pulls[runs.lrs == lr] if is_grid else runs.pulls, runs.pulls[best])
    if side and decay > 0 and np.ptp(runs.decays):
        end, direction = ("lower", "weaker") if side == "lowest" else ("upper", "stronger")
        yield f"The best decay, {decay:.3g}, is at the {end} edge of those tried. Try {direction} ones too."


def _side(values: np.ndarray, value: float) -> str:
    return "highest" if value == values.max() else "lowest" if value == values.min() else ""


def fair_gain(runs: Runs, scores: Scores, best: int, undecayed: int) -> Iterator[str]:
    """Against no decay at the best of its own rates."""
    assert runs.lrs is not None
    rates, lr, loss = runs.lrs[runs.decays == 0], runs.lrs[undecayed], scores.loss
    if best == undecayed:
        return
    share = f", {1 - loss[best] / loss[undecayed]:.1%} less" if loss[best] > 0 else ""
    tried = f"was tried only at lr {lr:.3g}" if len(rates) == 1 else f"does best at lr {lr:.3g} (of {len(rates)} tried)"
    text = f"No decay {tried}, with a held-out loss of {loss[undecayed]:.4g}. The best run has {loss[best]:.4g}{share}."
    if _side(rates, lr) and loss[undecayed] - loss[best] > GOOD * abs(loss[best]):
        text += " No decay may do better at a rate outside those tried."
    yield text


def good_region(runs: Runs, scores: Scores, best: int) -> Iterator[str]:
    assert runs.lrs is not None
    gaps = np.where(runs.diverged, np.inf, scores.loss) - scores.loss[best]
    is_good, is_other = gaps <= GOOD * abs(scores.loss[best]), np.arange(len(gaps)) != best
    if is_good.sum() > 1:
        rates, decays = _span(runs.lrs[is_good]), _span(runs.decays[is_good])
        yield f"{is_good.sum()} runs are within {GOOD:.0%} of the lowest loss. They have lr {rates} and decay {decays}."
    elif np.isfinite(gaps[is_other]).any():
        second = int(np.where(is_other, gaps, np.inf).argmin())
        yield (
            f"No other run is within {GOOD:.0%} of the lowest loss. "
            f"The next best, at {runs.name(second)}, has {scores.loss[second]:.4g}."
        )
    if scores.gap_se is not None and (n_tied := int((is_other & (gaps <= CLEAR * scores.gap_se)).sum())):
        yield f"The winner can't be told from {counted(n_tied, 'other run')}, within {CLEAR} standard errors of it."
    elif scores.gap_se is None and is_good.sum() > 1:
        yield "With one seed, the winner can't be told from those neighbours."


def _span(values: np.ndarray) -> str:
    return f"{values.min():.3g}" + (f" to {values.max():.3g}" if np.ptp(values) else "")
