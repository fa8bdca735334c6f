"""The verdict: plain sentences on how far to trust a sweep's choice."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from weightdecay.base.text import counted, printable
from weightdecay.results import landscape
from weightdecay.results.landscape import CLEAR
from weightdecay.results.parts import Method, Runs, Scores

_STILL_FALLING = 0.02  # of the loss, over the last quarter of training
_NO_GAIN, _NOTABLE = 1e-3, 0.01  # of the loss
_FEWEST_FOR_JITTER = 5  # evaluations
_TINY_RATE = 1e-10
_COSTLY = 0.25  # of the gain over the baseline
_NEGLIGIBLE = 1e-4  # of the loss's natural size


@dataclass(frozen=True)
class Winner:
    """The run with the best pooled held-out score."""

    index: int
    by_loss: bool  # and not by a metric
    speaks_for_all: bool  # no target has chosen otherwise
    chosen: int | None  # the run that the 1se rule takes for all targets


def verdict(runs: Runs, scores: Scores | None, method: Method, winner: Winner | None) -> list[str]:
    notes = [*method.notes, *_errors(runs), *_divergence(runs)]
    if scores is not None and winner is not None:
        useless = list(_no_better_than_baseline(scores, method, winner.index))
        costly = [] if useless else list(_cost_of_the_rule(runs, scores, method, winner))
        notes += useless + costly
        if runs.compares_rates:
            notes += [*landscape.flat(runs, scores), *landscape.edges(runs, winner.index)]
        elif not (method.grid_has_grown and winner.by_loss):
            notes += _grid_edge(runs, winner.index, advise=not useless)
        elif not (useless or costly):
            notes += _against_weakest(runs, scores, winner.index)
        weakest = runs.weakest(scores.loss)
        if winner.by_loss and runs.decays[weakest] == 0:
            if winner.speaks_for_all and not costly and runs.decays.any() and not runs.diverged[weakest]:
                notes += landscape.fair_gain(runs, scores, winner.index, weakest) if runs.compares_rates else ()
                notes += _against_no_decay(runs, scores, method, winner.index, weakest)
            notes += _stopping_early(runs, method, winner.index)
        if winner.by_loss and runs.compares_rates:
            notes += landscape.good_region(runs, scores, winner.index)
    if not runs.diverged.all():
        notes += _not_settled(runs, scores, int(runs.diverged.argmin()) if winner is None else winner.index)
    return notes


def all_diverged(runs: Runs) -> str:
    lowest = _lowest_diverged_rate(runs)
    advice = (
        "Use a smaller lr." if lowest > _TINY_RATE else "So small a rate is not the cause: look for NaN in the data."
    )
    return f"Training diverged at every strength with lr={lowest:g}. {advice}"


def _lowest_diverged_rate(runs: Runs) -> float:
    assert runs.lrs is not None
    return runs.lrs[runs.diverged & ~runs.failed].min()


def _errors(runs: Runs) -> Iterator[str]:
    if runs.errors and runs.failed.any():
        first = int(runs.failed.argmax())
        yield (
            f"{counted(runs.failed.sum(), 'run')} raised an error, and can't be chosen. Each is in sweep.errors. "
            f"At {runs.name(first)}: {printable(runs.errors[first], 200)}"
        )


def _divergence(runs: Runs) -> Iterator[str]:
    is_lost = runs.diverged & ~runs.failed
    lost = runs.decays[is_lost]
    if is_lost.all():
        yield all_diverged(runs)
    elif len(lost) and runs.compares_rates:
        yield f"{counted(len(lost), 'run')} diverged, with {landscape.extent(runs, is_lost)}."
    elif len(lost):
        which = ", ".join(f"{decay:.3g}" for decay in lost)
        if len(lost) > 3:
            which = f"{lost[0]:.3g} to {lost[-1]:.3g} ({len(lost)} strengths)"
        yield (
            f"Training diverged at decay {which}, which can't be chosen. "
            f"An lr below {_lowest_diverged_rate(runs):g} may hold it."
        )


def _no_better_than_baseline(scores: Scores, method: Method, best: int) -> Iterator[str]:
    if scores.baseline is None or method.family is None:
        return
    gain = scores.baseline - scores.loss[best]
    se = 0 if scores.mean_gain_se is None else scores.mean_gain_se[best]
    if gain <= max(se, _NEGLIGIBLE * scores.baseline):
        margin = ", to within one standard error of the difference" if 0 < gain <= se else ""
        yield (
            f"The best model is no better than predicting {method.family.baseline_name}{margin} "
            f"(held-out {method.error_name} {method.error(scores.loss[best])} against {method.error(scores.baseline)})."
        )


def _cost_of_the_rule(runs: Runs, scores: Scores, method: Method, winner: Winner) -> Iterator[str]:
    """One standard error of the loss can be as wide as all that the model has learnt."""
    if scores.baseline is None or method.family is None or winner.chosen is None:
        return
    best, chosen = scores.loss[winner.index], scores.loss[winner.chosen]
    if (share := (chosen - best) / (scores.baseline - best)) > _COSTLY:
        yield (
            f"The 1se rule gives up {'all' if share > 0.995 else f'{share:.0%}'} of the gain over predicting "
            f"{method.family.baseline_name}, because the standard error is so wide. Its held-out {method.error_name} "
            f"is {method.error(chosen)}, against {method.error(best)} at {runs.name(winner.index)}. Use the rule min."
        )


def _grid_edge(runs: Runs, best: int, advise: bool) -> Iterator[str]:
    last = len(runs.decays) - 1
    if last == 0 or best not in (0, last) or runs.decays[best] == 0:
        return
    end, direction = ("lower", "weaker") if best == 0 else ("upper", "stronger")
    advice = f" Try {direction} ones too." if advise else ""
    name = "multiplier" if runs.group_decays else "decay"
    yield f"The best {name}, {runs.decays[best]:.3g}, is at the {end} edge of the grid.{advice}"


def _against_no_decay(runs: Runs, scores: Scores, method: Method, best: int, weakest: int) -> Iterator[str]:
    undecayed, se = scores.loss[weakest], scores.gain_se
    gain = undecayed - scores.loss[best]
    remark = " Decay 0 is here the smallest-norm fit, which is itself a regulariser." if method.is_wide else ""
    if best == weakest:
        notable = max(_NOTABLE * abs(undecayed), _NEGLIGIBLE * (scores.baseline or 0))
        is_harmful = se is not None and scores.loss[1] - undecayed > max(CLEAR * se[1], notable)
        if (runs.diverged[1] or is_harmful) and not runs.compares_rates and not runs.failed[1]:
            remark += f" The weakest decay tried, {runs.decays[1]:.3g}, is clearly too strong; a weaker one may help."
        yield f"Decay does not help here: decay 0 has the lowest held-out loss.{remark}"
    elif gain <= _NO_GAIN * abs(undecayed):
        yield f"Decay makes no difference: its gain over no decay is under {_NO_GAIN:.1%} of the held-out loss.{remark}"
    elif se is None:
        remedy = "More held-out rows" if runs.errors is None else "Repeats"
        yield f"There is no standard error, so the gain over no decay may be noise. {remedy} would tell."
    elif 0 < scores.loss[best] < gain <= CLEAR * se[best]:  # the huge errors themselves widen the standard error
        yield (
            f"Decay helps, by an uncertain amount: without it, a few large errors raise the held-out "
            f"{method.error_name} from {method.error(scores.loss[best])} to {method.error(undecayed)}."
        )
    elif gain <= CLEAR * se[best]:
        yield (
            "Decay makes no clear difference: the best strength can't be told apart from no decay, "
            f"since its gain is within {CLEAR} standard errors.{remark}"
        )
    elif scores.se is None:
        yield "With one seed, the gain over no decay may be the luck of that run. Repeats would tell."


def _against_weakest(runs: Runs, scores: Scores, best: int) -> Iterator[str]:
    """For a grid without 0."""
    gain, weakest = scores.loss[0] - scores.loss[best], f"the weakest strength tried, {runs.decays[0]:.3g}"
    if best == 0:
        yield f"Decay does not help here: the lowest held-out loss is at {weakest}."
    elif gain <= _NO_GAIN * scores.loss[0]:
        yield f"Decay makes no difference: its gain over {weakest}, is under {_NO_GAIN:.1%} of the held-out loss."
    elif scores.gain_se is not None and gain <= CLEAR * scores.gain_se[best] and gain < scores.loss[best]:
        yield f"Decay makes no clear difference: its gain over {weakest}, is within {CLEAR} standard errors."


def _stopping_early(runs: Runs, method: Method, best: int) -> Iterator[str]:
    history = runs.history
    if history is None or history.valid_loss is None or runs.kept_at is not None:
        return
    undecayed, chosen = np.fmin.reduce(history.valid_loss[:, runs.decays == 0], axis=1), history.valid_loss[-1, best]
    early = int(np.where(np.isnan(undecayed), np.inf, undecayed).argmin())
    late = undecayed[len(undecayed) // 2 :]
    # The lowest point of a curve that only jitters is luck. Second differences measure the jitter, and not the trend.
    jitter = np.median(np.nan_to_num(np.abs(np.diff(late, 2)))) if len(late) >= _FEWEST_FOR_JITTER else 0
    if undecayed[early] < chosen - _NOTABLE * abs(chosen) - 2 * jitter:
        yield (
            f"Stopping early beats decay here: with no decay, the held-out {method.error_name} was "
            f"{method.error(undecayed[early])} after {history.unit} {history.times[early]}, "
            f"and the best strength ends at {method.error(chosen)}."
        )


def _not_settled(runs: Runs, scores: Scores | None, index: int) -> Iterator[str]:
    history = runs.history
    if (
        history is None
        or len(history.epochs) < 2
        or (runs.kept_at is not None and runs.kept_at[index] < history.times[-1])
    ):
        return
    start = min(len(history.epochs) * 3 // 4, len(history.epochs) - 2)
    curve = history.train_loss[:, index]
    tail = curve[start:]
    drop = tail[0] - tail[-1]
    # A settled run jitters, so its net drop is a small part of the distance that it travels.
    steady = drop >= 0.8 * np.abs(np.diff(tail)).sum()
    size = curve[0] if scores is None or scores.baseline is None else scores.baseline
    if steady and drop > max(_STILL_FALLING * abs(tail[0]), _NEGLIGIBLE * abs(size)) and tail[0] > 0:
        yield (
            f"Training has not settled at {runs.name(index)}: the training loss fell another "
            f"{drop / tail[0]:.0%} after {history.unit} {history.times[start]}. "
            f"More {history.unit}s may change the choice."
        )
