"""A picture of each term: a curve with its band, levels against their average, or a pair's map."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import CenteredNorm
from matplotlib.lines import Line2D

from weightdecay.base.text import figure
from weightdecay.data.arrays import ceil_divide
from weightdecay.families.family import Family
from weightdecay.results.effects import Effect, Effects, Picture, Scale
from weightdecay.show import style
from weightdecay.show.classes import ratio_ticks
from weightdecay.show.panels import spread_out

_DRAWN_CLASSES = 6
_TAIL = 0.002  # of the rows; a curve's far end is cut there if it would squeeze the rest
_MAP_TICKS = 5


def term(ax: Axes, effects: Effects, effect: Effect, family: Family) -> None:
    picture = effect.picture
    assert picture is not None
    sizes = picture.values**2 @ picture.shares
    outputs = np.sort(np.argsort(-sizes, kind="stable")[: _DRAWN_CLASSES if len(picture.scales) == 1 else 1])
    names = [effects.outputs[output] for output in outputs]
    subject = style.short(names[0] if len(names) == 1 else effects.target, 24)
    label = f"change in the log odds of {subject}" if family.name == "logistic" else f"change in {subject}"
    style.finish(ax, "", "", "")
    of_classes = f"{len(outputs)} of {len(sizes)} classes" if 1 < len(outputs) < len(sizes) else ""
    remark = f" ({picture.remark or of_classes})" if picture.remark or of_classes else ""
    style.literal(ax.set_title(style.short(effect.name, 42 - len(remark)) + remark, fontsize=10, y=1.0))
    if len(picture.scales) == 2:
        _map(ax, picture, picture.values[outputs[0]], label, family)
        return
    is_levels = picture.scales[0].is_discrete
    lines = (_levels if is_levels else _curve)(ax, picture, picture.values[outputs])
    axis = ax.xaxis if is_levels else ax.yaxis
    style.literal(axis.set_label_text(label, fontsize=9))
    if len(names) > 1:
        style.legend(ax, lines, [name.removeprefix(f"{effects.target}=") for name in names])
    _value_ticks(axis, *axis.get_view_interval(), family)


def _value_ticks(axis: Axis, low: float, high: float, family: Family) -> None:
    """Under a log link, an effect is read as a percentage."""
    if family.is_exponential:
        ticks = np.log(ratio_ticks(*np.exp(np.clip([low, high], -50, 50))))
        axis.set(
            major_locator=ticker.FixedLocator(ticks.tolist()),
            major_formatter=ticker.FuncFormatter(lambda value, _: _as_change(value)),
        )
    else:
        axis.set(
            major_locator=ticker.MaxNLocator(5), major_formatter=ticker.FuncFormatter(lambda value, _: figure(value))
        )


def _as_change(log_ratio: float) -> str:
    if abs(log_ratio) > np.log(50):
        return "×" + style.PLAIN(np.exp(log_ratio))
    return f"{100 * np.expm1(log_ratio):+.4g}%" if abs(log_ratio) > 1e-9 else "0"


def _curve(ax: Axes, picture: Picture, values: np.ndarray) -> list[Line2D]:
    scale = picture.scales[0]
    shown = _without_far_ends(scale.points, picture.shares)
    x, marker = scale.points[shown], "o" if len(scale.points) <= 13 else None
    ax.axhline(0, color=style.GREY, linewidth=0.7)
    if picture.se is not None:
        band = (values[0] + 2 * sign * picture.se for sign in (-1, 1))
        ax.fill_between(x, *(each[shown] for each in band), color=style.TRAIN, alpha=0.2, linewidth=0)
    lines = [
        ax.plot(x, own[shown], color=colour, marker=marker, markersize=3)[0]
        for own, colour in zip(values, style.COLOURS, strict=False)
    ]
    low, high = ax.get_ylim()
    ax.set_ylim(low - 0.16 * (high - low), high)
    ax.set_xlim(ax.get_xlim())  # what lies in a far end stays out
    _spread(ax, scale, picture.shares, x)
    _place_ticks(ax.xaxis, scale, x[0], x[-1])
    style.literal(ax.set_xlabel(style.short(scale.name, 50), fontsize=9))
    return lines


def _without_far_ends(points: np.ndarray, shares: np.ndarray) -> slice:
    first = int(shares[0] < _TAIL and points[1] - points[0] > 2 * (points[-1] - points[1]))
    last = int(shares[-1] < _TAIL and points[-1] - points[-2] > 2 * (points[-2] - points[0]))
    return slice(first, len(points) - last) if len(points) > 4 else slice(None)


def _spread(ax: Axes, scale: Scale, shares: np.ndarray, shown: np.ndarray) -> None:
    """Where the rows lie, as a low histogram along the bottom."""
    where: dict[str, Any] = {"color": style.GREY, "alpha": 0.45, "transform": ax.get_xaxis_transform()}
    if scale.rows is None:  # a season, whose last cell is its first
        shares = np.concatenate([[shares[0] + shares[-1]], shares[1:-1], [shares[0] + shares[-1]]])
    if scale.rows is None or len(np.unique(scale.rows)) <= len(shares):
        ax.vlines(scale.points, 0, 0.13 * shares / shares.max(), linewidth=min(100 / len(shares), 5), **where)
        return
    heights, edges = np.histogram(scale.rows, 40, (shown[0], shown[-1]))
    ax.stairs(0.13 * heights / heights.max(initial=1), edges, fill=True, **where)


def _place_ticks(axis: Axis, scale: Scale, low: float, high: float) -> None:
    if scale.ticks:
        axis.set_ticks(list(scale.ticks), list(scale.ticks.values()))
    elif scale.is_date:
        ticks = low + (high - low) * np.array([0.05, 0.48, 0.91])
        axis.set_ticks(ticks, [_spelt(scale, tick) for tick in ticks])
    else:
        is_whole = bool((scale.points == scale.points.round()).all())
        axis.set(
            major_locator=ticker.MaxNLocator(
                6, integer=is_whole, steps=[1, 2, 2.5, 5, 10], prune="upper" if high >= 1e5 else None
            ),
            major_formatter=ticker.FuncFormatter(lambda value, _: _spelt(scale, value)),
        )


def _spelt(scale: Scale, value: float) -> str:
    if scale.is_date:
        unit = "D" if np.ptp(scale.points) > 3 else "m"
        return str(np.datetime64(round(value * 1440), "m").astype(f"datetime64[{unit}]")).replace("T", "\n")
    digits = np.clip(3 + np.log10(np.abs(scale.points).max() / np.ptp(scale.points)), 4, 9)
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.{round(digits)}g}"


def _levels(ax: Axes, picture: Picture, values: np.ndarray) -> list[Line2D]:
    scale, places = picture.scales[0], picture.scales[0].points
    ax.axvline(0, color=style.GREY, linewidth=0.7)
    if picture.se is not None:
        ax.hlines(places, values[0] - 2 * picture.se, values[0] + 2 * picture.se, color=style.TRAIN, alpha=0.4)
    lines = [
        ax.plot(own, places, "o", color=colour, markersize=4)[0]
        for own, colour in zip(values, style.COLOURS, strict=False)
    ]
    shares = (f"{share:.0%}" if share >= 0.01 else "<1%" for share in picture.shares)
    names = [f"{style.short(name, 20)} ({share})" for name, share in zip(scale.ticks.values(), shares, strict=True)]
    style.name_ticks(ax, names, style.SMALL - 1)
    ax.set_ylim(-0.6, len(places) - 0.4)
    return lines


def _map(ax: Axes, picture: Picture, values: np.ndarray, label: str, family: Family) -> None:
    """Knots are evenly spaced, so each part of an axis holds about as many rows. Cells without rows stay grey."""
    shape = tuple(len(scale.points) for scale in picture.scales)
    shares = picture.shares.reshape(shape)
    kept = [
        np.flatnonzero(shares.any(axis=1 - side) | (not scale.is_discrete)) for side, scale in enumerate(picture.scales)
    ]
    table = np.ma.masked_where(shares == 0, values.reshape(shape))[np.ix_(*kept)].T
    reach = max(float(np.quantile(np.abs(table.compressed()), 0.98)), 1e-12)
    ax.set_facecolor("#dddddd")
    image = ax.imshow(
        table, cmap="RdBu_r", norm=CenteredNorm(0, reach), origin="lower", aspect="auto", interpolation="none"
    )
    ax.grid(False)
    box = ax.get_position()
    ax.set_position((box.x0 + 0.04, box.y0, box.width - 0.24, box.height))
    for axis, scale, own in zip((ax.xaxis, ax.yaxis), picture.scales, kept, strict=True):
        _map_ticks(axis, scale, own)
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    _value_ticks(bar.ax.yaxis, -reach, reach, family)
    bar.ax.tick_params(labelsize=style.SMALL - 1)
    style.literal(bar.ax.set_ylabel(label, fontsize=style.SMALL))


def _map_ticks(axis: Axis, scale: Scale, kept: np.ndarray) -> None:
    is_across = isinstance(axis, XAxis)
    if scale.is_discrete:
        step = ceil_divide(len(kept), 6 if is_across else 14)
        ticks = {float(place): style.short(scale.ticks[level], 9) for place, level in list(enumerate(kept))[::step]}
    elif scale.ticks:
        ticks = {float(np.interp(point, scale.points, kept)): text for point, text in scale.ticks.items()}
    else:
        places = spread_out(len(kept), (3 if scale.is_date else 4) if is_across else _MAP_TICKS)
        ticks = {float(place): _spelt(scale, scale.points[place]) for place in places}
    axis.set_ticks(list(ticks), list(ticks.values()), fontsize=style.SMALL - 1, parse_math=False)
    for text in (*axis.get_ticklabels(), axis.set_label_text(style.short(scale.name, 32), fontsize=9)):
        style.literal(text)
