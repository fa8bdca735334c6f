"""The verdict: plain sentences on how far to trust a sweep's choice."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from weightdecay.results.sweep import Sweep

_STILL_FALLING = 0.02  # of the loss, over the last quarter of training
_NO_GAIN = 1e-3
_NOTABLE = 0.01  # of the loss
_CLEAR = 2  # standard errors; one would be too few, because the best of many strengths was picked
_NEGLIGIBLE = 1e-4  # of the loss's natural size


def verdict(sweep: Sweep) -> list[str]:
    notes = list(_divergence(sweep))
    best = sweep.lowest_index
    if best is not None:
        useless = list(_no_better_than_mean(sweep, best))
        notes += [*useless, *_grid_edge(sweep, best, advise=not useless), *_no_effect(sweep, best)]
        notes += _stopping_early(sweep, best)
    if not sweep.diverged.all():
        notes += _not_settled(sweep, int(sweep.diverged.argmin()) if best is None else best)
    return [*sweep.data_notes, *notes]


def all_diverged(sweep: Sweep) -> str:
    return f"Training diverged at every strength with lr={sweep.settings['lr']:g}. Use a smaller lr."


def _divergence(sweep: Sweep) -> Iterator[str]:
    lost = sweep.decays[sweep.diverged]
    if sweep.diverged.all():
        yield all_diverged(sweep)
    elif len(lost):
        which = ", ".join(f"{decay:.3g}" for decay in lost)
        if len(lost) > 3:
            which = f"{lost[0]:.3g} to {lost[-1]:.3g} ({len(lost)} strengths)"
        yield (
            f"Training diverged at decay {which}, which can't be chosen. "
            f"An lr below {sweep.settings['lr']:g} may hold it."
        )


def _no_better_than_mean(sweep: Sweep, best: int) -> Iterator[str]:
    if sweep.baseline_loss is None or sweep.valid_loss is None:
        return
    gain = sweep.baseline_loss - sweep.valid_loss[best]
    if gain <= (0 if sweep.mean_gain_se is None else sweep.mean_gain_se[best]):
        margin = ", to within one standard error of the difference" if gain > 0 else ""
        yield (
            f"The best model is no better than predicting the mean{margin} "
            f"(held-out MSE {sweep.valid_loss[best]:.4g} against {sweep.baseline_loss:.4g})."
        )


def _grid_edge(sweep: Sweep, best: int, advise: bool) -> Iterator[str]:
    last = len(sweep.decays) - 1
    if last == 0 or best not in (0, last) or sweep.decays[best] == 0:
        return
    end, direction = ("lower", "weaker") if best == 0 else ("upper", "stronger")
    advice = f" Try {direction} ones too." if advise else ""
    yield f"The best decay, {sweep.decays[best]:.3g}, is at the {end} edge of the grid.{advice}"


def _no_effect(sweep: Sweep, best: int) -> Iterator[str]:
    if sweep.valid_loss is None or sweep.metric or len(sweep.decays) == 1 or sweep.decays[0] != 0 or sweep.diverged[0]:
        return
    if sweep.per_target and len(np.unique(sweep.best_decay)) > 1:  # the pooled loss speaks for none of them
        return
    gain, se = sweep.valid_loss[0] - sweep.valid_loss[best], sweep.gain_se
    remark = " Decay 0 is here the smallest-norm fit, which is itself a regulariser." if sweep.is_wide else ""
    if best == 0:
        harm = sweep.valid_loss[1] - sweep.valid_loss[0]
        size = max(_NOTABLE * abs(sweep.valid_loss[0]), _NEGLIGIBLE * (sweep.baseline_loss or 0))
        if sweep.diverged[1] or (se is not None and harm > max(_CLEAR * se[1], size)):
            remark += f" The weakest decay tried, {sweep.decays[1]:.3g}, is clearly too strong; a weaker one may help."
        yield f"Decay does not help here: no decay has the lowest held-out loss.{remark}"
    elif gain <= _NO_GAIN * abs(sweep.valid_loss[0]):
        yield f"Decay makes no difference: its gain over no decay is under {_NO_GAIN:.1%} of the held-out loss.{remark}"
    elif se is not None and gain <= _CLEAR * se[best]:
        yield (
            "Decay makes no clear difference: the best strength can't be told apart from no decay, "
            f"since its gain is within {_CLEAR} standard errors.{remark}"
        )
    elif se is None:
        yield "There is no standard error, so the gain over no decay may be noise. More held-out rows would tell."
    elif sweep.valid_se is None:
        yield "With one seed, the gain over no decay may be the luck of that run. Repeats would tell."


def _stopping_early(sweep: Sweep, best: int) -> Iterator[str]:
    history = sweep.history
    if history is None or history.valid_loss is None or sweep.decays[0] != 0 or sweep.metric:
        return
    undecayed, chosen = history.valid_loss[:, 0], history.valid_loss[-1, best]
    early = int(np.where(np.isnan(undecayed), np.inf, undecayed).argmin())
    if undecayed[early] < chosen - _NOTABLE * abs(chosen):
        yield (
            f"Stopping early beats decay here: with no decay, the held-out loss was {undecayed[early]:.4g} after epoch "
            f"{history.epochs[early]}, and the best strength ends at {chosen:.4g}."
        )


def _not_settled(sweep: Sweep, index: int) -> Iterator[str]:
    history = sweep.history
    if history is None or len(history.epochs) < 2:
        return
    start = min(len(history.epochs) * 3 // 4, len(history.epochs) - 2)
    curve = history.train_loss[:, index]
    tail = curve[start:]
    drop = tail[0] - tail[-1]
    # A settled run jitters, so its net drop is a small part of the distance that it travels.
    steady = drop >= 0.8 * np.abs(np.diff(tail)).sum()
    size = curve[0] if sweep.baseline_loss is None else sweep.baseline_loss
    if steady and drop > max(_STILL_FALLING * abs(tail[0]), _NEGLIGIBLE * abs(size)) and tail[0] > 0:
        yield (
            f"Training has not settled at decay {sweep.decays[index]:.3g}: the training loss fell another "
            f"{drop / tail[0]:.0%} after epoch {history.epochs[start]}. More epochs may change the choice."
        )
