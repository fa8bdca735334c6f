"""Each picture of a sweep, drawn on given axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from weightdecay.base.progress import History
from weightdecay.results.linear import sample_stride
from weightdecay.results.sweep import Sweep
from weightdecay.show import style
from weightdecay.show.overview import output_labels, shown_index

_CURVES = 4  # strengths whose training curves are drawn
_NAMED, _UNNAMED = 6, 60  # coefficient paths
_PATH_POINTS = 120
_FAR_WORSE = 30  # times the baseline; such losses run off the top
_FAR_BETTER = 15  # times lower than the held-out loss; a perfect fit to the training rows runs off the bottom
_ROOM, _TURN = 0.15, 4  # the loss plot reaches this share above the choice, and shows so many runs
_GROUP_ROWS = 10  # at least, for each mean
_FEW = 8  # strengths
_HIGHEST = 1e30  # of a diverging loss that is still drawn


def spread_out(count: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def draw_history(
    ax: Axes,
    names: list[str],
    history: History,
    shown: np.ndarray,
    ylabel: str = "loss",
    other: str = "held-out",
) -> None:
    curves = {"train": history.train_loss, other: history.valid_loss}
    dashes: dict[str, Any] = {"train": "--", other: "-"}
    drawn = {
        name: np.where(loss < _HIGHEST, loss, np.nan)[:, shown] for name, loss in curves.items() if loss is not None
    }
    marker = "o" if len(history.epochs) == 1 else None
    for name, loss in drawn.items():
        for column, colour in zip(loss.T, style.COLOURS, strict=False):
            ax.plot(history.times, column, dashes[name], color=colour, marker=marker, linewidth=1.4)
    style.value_axis(ax, np.concatenate(list(drawn.values())), always_log=True)
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    handles = [Line2D([], [], color=colour) for colour in style.COLOURS[: len(shown)]]
    handles += [Line2D([], [], color=style.GREY, linestyle=dashes[name]) for name in drawn]
    style.legend(ax, handles, [*names, *drawn])
    style.finish(ax, "Loss during training", history.unit, ylabel)


def curves(ax: Axes, sweep: Sweep) -> None:
    shown = _drawn_runs(sweep)
    draw_history(ax, [sweep.runs.name(index) for index in shown], sweep.history, shown, sweep.method.loss_name)


def _drawn_runs(sweep: Sweep) -> np.ndarray:
    usable = np.flatnonzero(~sweep.diverged | sweep.diverged.all())
    if len(usable) <= _CURVES:
        return usable
    if sweep.runs.compares_rates and sweep.valid_loss is not None:  # the choice, no decay, and the runners-up
        first = [shown_index(sweep), sweep.runs.weakest(sweep.valid_loss), *usable[sweep.valid_loss[usable].argsort()]]
        return np.sort([index for index in dict.fromkeys(first) if index in usable][:_CURVES])
    return np.union1d(usable[spread_out(len(usable), _CURVES - 1)], [shown_index(sweep)])


def metric(ax: Axes, sweep: Sweep, name: str) -> None:
    history, shown = sweep.history, _drawn_runs(sweep)
    lines = _over_time(ax, history, history.metrics[name][:, shown].T)
    style.legend(ax, lines, [sweep.runs.name(index) for index in shown])
    style.finish(ax, f"Held-out {style.short(name)} during training", history.unit, "")
    style.literal(ax.title)


def layers(ax: Axes, sweep: Sweep) -> None:
    """At the chosen strength. Those that change the most are named."""
    history, index = sweep.history, shown_index(sweep)
    names, norms = list(history.layer_norms), np.array([each[:, index] for each in history.layer_norms.values()])
    with np.errstate(all="ignore"):
        order = np.argsort(np.nan_to_num(np.fmin.reduce(norms, axis=1) / np.fmax.reduce(norms, axis=1), nan=1))
    named, others = np.sort(order[:_NAMED]), order[_NAMED : _NAMED + _UNNAMED]
    for layer in others:
        ax.plot(history.times, norms[layer], color="#cccccc", linewidth=0.6)
    lines = _over_time(ax, history, norms[named])
    style.value_axis(ax, norms)
    style.legend(ax, lines, [_end_of(names[layer]) for layer in named])
    style.finish(ax, f"Each layer at {sweep.runs.name(index)}", history.unit, _norm_name(sweep))


def _end_of(name: str) -> str:
    """The start of a long name is the same in every layer."""
    name = name.removesuffix(".weight") if len(name) > 20 else name
    return name if len(name) <= 28 else f"…{name[-27:]}"


def _over_time(ax: Axes, history: History, rows: np.ndarray) -> list[Line2D]:
    marker = "o" if len(history.times) == 1 else None
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return [ax.plot(history.times, row, color=c, marker=marker)[0] for row, c in zip(rows, style.COLOURS, strict=False)]


def _norm_name(sweep: Sweep) -> str:
    return "‖w − start‖" if sweep.runs.from_start else "‖w‖"


def _by_strength(ax: Axes, sweep: Sweep, values: np.ndarray, label: str, colour: str, dash: str = "-") -> np.ndarray:
    values = np.where(sweep.diverged, np.nan, values)
    joined = np.ones(len(values), bool)
    if sweep.runs.compares_rates:
        joined = sweep.lrs == sweep.lrs[shown_index(sweep)]
        ax.plot(sweep.decays[~joined], values[~joined], "o", color=colour, markersize=3, alpha=0.35)
    marker = "o" if joined.sum() <= 20 else None
    ax.plot(sweep.decays[joined], values[joined], dash, color=colour, marker=marker, markersize=3.5, label=label)
    return values


def _mark_choice(ax: Axes, sweep: Sweep, targets: int | slice = slice(None)) -> None:
    chosen: Any = [] if sweep.best_index is None else np.unique(sweep.decays[sweep.best_index[targets]])
    label = f"chosen: {chosen[0]:.3g}" if len(chosen) == 1 else "chosen, by target"
    for position, decay in enumerate(chosen):
        ax.axvline(decay, color="black", linewidth=0.9, linestyle="-.", label=None if position else label)
    if sweep.diverged.any():
        lost = sweep.decays[sweep.diverged]
        ax.plot(
            lost,
            np.full(len(lost), 0.03),
            "x",
            color="red",
            transform=ax.get_xaxis_transform(),
            label="failed or diverged" if sweep.runs.failed.any() else "diverged",
        )
    style.decay_axis(ax, sweep.decays)


def _strength_name(sweep: Sweep) -> str:
    if sweep.runs.compares_rates:
        return f"decay (faint: other rates than {sweep.lrs[shown_index(sweep)]:.3g})"
    return "decay" if sweep.runs.group_decays is None else "multiplier of the learnt decays"


def loss(ax: Axes, sweep: Sweep) -> None:
    values = []
    if "train_loss" in sweep.columns():
        values.append(_by_strength(ax, sweep, sweep.train_loss, "train", style.TRAIN, "--"))
    if sweep.valid_loss is not None:
        values.append(held_out := _by_strength(ax, sweep, sweep.valid_loss, "held-out", style.HELD_OUT))
        if sweep.valid_se is not None and not sweep.runs.compares_rates:
            band = held_out - sweep.valid_se, held_out + sweep.valid_se
            ax.fill_between(sweep.decays, *band, color=style.HELD_OUT, alpha=0.15, linewidth=0, label="± 1 s.e.")
            values += [each[[shown_index(sweep)]] for each in band if each[shown_index(sweep)] > 0]
    if sweep.optimum is not None and sweep.optimum.valid_loss is not None:
        values.append(_by_strength(ax, sweep.optimum, sweep.optimum.valid_loss, "held-out, exact", style.EXACT, ":"))
    floor, ceiling = _around_the_choice(sweep)
    if sweep.baseline_loss is not None and (family := sweep.method.family) and sweep.baseline_loss <= ceiling:
        ax.axhline(sweep.baseline_loss, color=style.GREY, linewidth=0.9, label=f"predicting {family.baseline_name}")
        values.append(np.array([sweep.baseline_loss]))
    _mark_choice(ax, sweep)
    style.value_axis(ax, np.concatenate(values), floor=floor, ceiling=ceiling)
    style.legend(ax, *ax.get_legend_handles_labels())
    style.finish(ax, "Loss by strength", _strength_name(sweep), sweep.method.loss_name)


def _around_the_choice(sweep: Sweep) -> tuple[float, float]:
    """The losses to show: those of the choice and of the weakest decay, with room to see the curve turn.

    The far end, where decay has flattened the model, would flatten the picture too.
    """
    if sweep.scores is None or sweep.best_index is None:
        return -np.inf, np.inf
    index, losses = shown_index(sweep), np.where(sweep.diverged, np.nan, sweep.valid_loss)
    chosen, weakest = losses[index], losses[sweep.runs.weakest(losses)]
    gap = np.nan_to_num(chosen - sweep.train_loss[index])
    se = 0 if sweep.valid_se is None else np.nan_to_num(sweep.valid_se[index])
    shown = max(_TURN, 2 * len(losses) // 3) if sweep.runs.compares_rates else _TURN
    next_best = np.fmax.reduce(np.sort(losses)[:shown])
    room = np.nanmax([1.3 * (weakest - chosen), 1.1 * (next_best - chosen), gap, 3 * se, _ROOM * abs(chosen)])
    ceiling = chosen + room
    if len(losses) > _FEW:  # among a few strengths, none can be spared
        ceiling = min(ceiling, _FAR_WORSE * max(sweep.baseline_loss or np.inf, chosen))
    lowest = np.fmin.reduce(losses)
    floor = min(chosen - 1.5 * gap, lowest) - 0.3 * room
    return max(floor, lowest / _FAR_BETTER) if lowest > 0 else floor, ceiling


def norm(ax: Axes, sweep: Sweep) -> None:
    values = _by_strength(ax, sweep, sweep.weight_norm, "trained", style.TRAIN)
    if sweep.optimum is not None:
        values = np.append(
            values, _by_strength(ax, sweep.optimum, sweep.optimum.weight_norm, "exact", style.EXACT, ":")
        )
    handles = ax.get_legend_handles_labels()
    _mark_choice(ax, sweep)
    style.value_axis(ax, values)
    if sweep.optimum is not None:
        style.legend(ax, *handles)
    style.finish(ax, "Weight norm by strength", _strength_name(sweep), _norm_name(sweep))


def coefficients(ax: Axes, sweep: Sweep, target: int = 0) -> None:
    """The paths of the coefficients that are largest at the chosen strength, as they were penalised."""
    path, labels = sweep.linear, output_labels(sweep)
    assert path is not None
    usable = np.flatnonzero(~sweep.diverged)
    if len(usable):
        chosen = shown_index(sweep, target)
        index = np.union1d(usable[spread_out(len(usable), _PATH_POINTS)], [chosen])
        coefs = path.parameters(index, np.full(len(index), target))[0] * path.scale
        largest = np.argsort(-np.abs(coefs[index.searchsorted(chosen)]), kind="stable")[: _NAMED + _UNNAMED]
        decays, named = sweep.decays[index], largest[:_NAMED]
        others = [np.column_stack([decays, coefs[:, feature]]) for feature in largest[_NAMED:]]
        ax.add_collection(LineCollection(others, colors="#cccccc", linewidths=0.6))
        marker = "o" if len(index) == 1 else None
        lines = [
            ax.plot(decays, coefs[:, f], color=c, marker=marker)[0] for f, c in zip(named, style.COLOURS, strict=False)
        ]
        style.legend(ax, lines, [path.layout.feature_label(feature) for feature in named])
    of_targets = len(labels) == sweep.method.n_targets
    _mark_choice(ax, sweep, target if of_targets else 0)
    which = f" ({'target' if of_targets else 'class'} {target + 1} of {len(labels)})" if len(labels) > 1 else ""
    title = f"Coefficient path{which}"
    style.finish(ax, title, _strength_name(sweep), "coefficient per sd" if sweep.method.standardize else "coefficient")


def predictions(ax: Axes, sweep: Sweep, target: int = 0) -> None:
    truth, residual = _sampled(sweep, target)
    ax.plot(truth - residual, truth, ".", color=style.TRAIN, alpha=0.55, markersize=4)
    ax.axline((truth.mean(), truth.mean()), slope=1, color=style.GREY, linewidth=0.9)
    style.finish(ax, f"Held-out predictions ({len(truth)} rows)", "predicted", "true")


def residuals(ax: Axes, sweep: Sweep, target: int = 0) -> None:
    truth, residual = _sampled(sweep, target)
    ax.plot(truth - residual, residual, ".", color=style.HELD_OUT, alpha=0.55, markersize=4)
    ax.axhline(0, color=style.GREY, linewidth=0.9)
    style.finish(ax, "Held-out residuals", "predicted", "true − predicted")


def means(ax: Axes, sweep: Sweep, target: int = 0) -> None:
    """Actual against expected, for rows that are grouped by their prediction."""
    truth, residual = _sampled(sweep, target, is_thinned=False)
    predicted = truth - residual
    groups = np.array_split(predicted.argsort(kind="stable"), np.clip(len(truth) // _GROUP_ROWS, 1, 10))
    expected, actual = (np.array([each[rows].mean() for rows in groups]) for each in (predicted, truth))
    reach = np.array([2 * residual[rows].std() / np.sqrt(len(rows)) for rows in groups])
    ax.vlines(expected, np.maximum(actual - reach, 0), actual + reach, color=style.HELD_OUT, alpha=0.45)
    ax.plot(expected, actual, "o", color=style.HELD_OUT, markersize=4)
    ax.axline((expected.mean(), expected.mean()), slope=1, color=style.GREY, linewidth=0.9)
    style.finish(ax, f"Held-out means ± 2 s.e. ({len(truth):,} rows)", "mean predicted", "mean true")


def _sampled(sweep: Sweep, target: int, is_thinned: bool = True) -> tuple[np.ndarray, np.ndarray]:
    assert sweep.scores is not None and sweep.scores.sample is not None
    sample = sweep.scores.sample
    rows = slice(None, None, sample_stride(len(sample.numbers)) if is_thinned else 1)
    return sample.truth[target, rows], sample.residuals[target, shown_index(sweep, target), rows]
