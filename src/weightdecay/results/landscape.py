"""The verdict's sentences on runs at several learning rates."""

from collections.abc import Iterator

import numpy as np

from weightdecay.base.text import counted
from weightdecay.results.parts import Runs, Scores

GOOD = 0.05  # above the lowest loss
_FLAT, _WIDE = 0.01, 10  # of the loss, and times the lowest rate
CLEAR = 2  # standard errors; one would be too few, because the best of many runs was picked


def flat(runs: Runs, scores: Scores) -> Iterator[str]:
    """By the training loss, if that is known."""
    assert runs.lrs is not None
    name, losses = ("held-out", scores.loss) if np.isnan(runs.train_loss).all() else ("training", runs.train_loss)
    losses, rates = losses[~runs.diverged], runs.lrs[~runs.diverged]
    slowest = losses[rates.argmin()]
    if rates.max() > _WIDE * rates.min() and losses.min() > slowest - _FLAT * abs(slowest):
        yield (
            f"No run has a {name} loss that is {_FLAT:.0%} below the {slowest:.4g} of the lowest rate. If the model "
            "has learnt nothing, train for longer, or try rates outside these."
        )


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
    side = "highest" if decay == runs.decays.max() else side
    if side and decay > 0 and np.ptp(runs.decays):
        end, direction = ("lower", "weaker") if side == "lowest" else ("upper", "stronger")
        yield f"The best decay, {decay:.4g}, is at the {end} edge of those tried. Try {direction} ones too."


def _side(values: np.ndarray, value: float) -> str:
    return "highest" if value == values.max() else "lowest" if value == values.min() else ""


def fair_gain(runs: Runs, scores: Scores, best: int, undecayed: int) -> Iterator[str]:
    """Against no decay at the best of its own rates."""
    assert runs.lrs is not None
    rates, lr, loss = runs.lrs[runs.decays == 0], runs.lrs[undecayed], scores.loss
    if best == undecayed:
        return
    share = f", {1 - loss[best] / loss[undecayed]:.1%} less" if loss[best] > 0 else ""
    rate = f"{lr:.3g}, the only rate tried" if len(rates) == 1 else f"{lr:.3g}, the best of {len(rates)} rates"
    text = f"Without decay, the held-out loss is {loss[undecayed]:.4g}, at lr {rate}. With it, {loss[best]:.4g}{share}."
    if _side(rates, lr) and loss[undecayed] - loss[best] > GOOD * abs(loss[best]):
        text += " Decay 0 may do better at a rate outside those tried."
    yield text


def good_region(runs: Runs, scores: Scores, best: int) -> Iterator[str]:
    assert runs.lrs is not None
    gaps = np.where(runs.diverged, np.inf, scores.loss) - scores.loss[best]
    is_good, is_other = gaps <= GOOD * abs(scores.loss[best]), np.arange(len(gaps)) != best
    if is_good.sum() > 1:
        yield f"{is_good.sum()} runs are within {GOOD:.0%} of the lowest loss. They have {extent(runs, is_good)}."
    elif np.isfinite(gaps[is_other]).any():
        second = int(np.where(is_other, gaps, np.inf).argmin())
        yield (
            f"No other run is within {GOOD:.0%} of the lowest loss. "
            f"The next best, at {runs.name(second)}, has {scores.loss[second]:.4g}."
        )
    if scores.gap_se is not None and (n_tied := int((is_other & (gaps <= CLEAR * scores.gap_se)).sum())):
        opening = "The winner" if is_good.sum() > 1 else "But the held-out loss is noisy. The winner"
        yield f"{opening} can't be told from {counted(n_tied, 'other run')}, within {CLEAR} standard errors of it."
    elif scores.gap_se is None and is_good.sum() > 1:
        yield "With one seed, the winner can't be told from those neighbours."


def extent(runs: Runs, marked: np.ndarray) -> str:
    assert runs.lrs is not None
    return f"lr {_span(runs.lrs[marked])} and decay {_span(runs.decays[marked])}"


def _span(values: np.ndarray) -> str:
    return f"{values.min():.4g}" + (f" to {values.max():.4g}" if np.ptp(values) else "")
