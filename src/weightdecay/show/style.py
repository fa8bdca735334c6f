"""Colours, axes and labels that all pictures share. Nothing here touches Matplotlib's settings."""

import math
from functools import cache
from typing import Any

import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.text import Text
from rich.cells import cell_len

from weightdecay.base.text import printable

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#7f6000")
TRAIN, HELD_OUT, EXACT, GREY = COLOURS[0], COLOURS[1], COLOURS[2], "#777777"
SMALL = 8

_LOG_ABOVE = 20  # values that span more than this factor get a log axis
_WIDE_SCRIPT_FONTS = (
    "Noto Sans CJK",
    "Source Han Sans",
    "PingFang",
    "Microsoft YaHei",
    "SimHei",
    "WenQuanYi",
)

PLAIN = ticker.FuncFormatter(lambda value, _: f"{value:.4g}".replace("e-0", "e-").replace("e+0", "e"))


def finish(ax: Axes, title: str, xlabel: str, ylabel: str) -> None:
    ax.set_title(title, fontsize=10, y=1.0, parse_math=False)  # a given height spares a slow search for one
    ax.set_xlabel(xlabel, fontsize=9)
    ax.set_ylabel(ylabel, fontsize=9)
    ax.tick_params(labelsize=SMALL)
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)


def legend(ax: Axes, handles: list[Any], labels: list[Any], longest: int = 32) -> None:
    """In a band above the data, which the vertical axis grows to hold. So call it once the limits are set."""
    if not labels:
        return
    shown = [short(label, longest) for label in labels]
    width, height = np.array(ax.bbox.size) * 72 / ax.figure.dpi  # in points
    widths = [SMALL * (0.56 * cell_len(label) + 2.8) for label in shown]

    def fits(columns: int) -> bool:
        return sum(part.max() for part in np.array_split(widths, columns)) <= width + SMALL / 2

    columns = max(filter(fits, range(1, len(shown) + 1)), default=1)
    spacing: dict[str, Any] = {
        "handlelength": 1.5,
        "handletextpad": 0.4,
        "columnspacing": 0.9,
        "labelspacing": 0.3,
        "borderaxespad": 0,
    }
    look: dict[str, Any] = {
        "loc": "upper center",
        "ncols": columns,
        "fontsize": SMALL,
        "framealpha": 1,
        "edgecolor": "none",
    }
    box = ax.legend(handles, [""] * len(shown), **look, **spacing)
    for text, label in zip(box.get_texts(), shown, strict=True):
        text.set_text(label)
        literal(text)
    share = min(SMALL * (1.35 * math.ceil(len(shown) / columns) + 0.7) / height, 0.5)
    scale = ax.yaxis.get_transform()
    bottom, top = scale.transform(np.array(ax.get_ylim()))
    ax.set_ylim(*scale.inverted().transform(np.array([bottom, bottom + (top - bottom) / (1 - share)])))


def literal(text: Text) -> None:
    """No mathematics, and in a font that has its script."""
    text.set(parse_math=False, usetex=False)
    if not text.get_text().replace("…", "").isascii():
        text.set_fontfamily([*text.get_fontfamily(), *_wide_script_fonts()])


def short(name: str, longest: int = 28) -> str:
    return printable(name, longest)


def name_ticks(ax: Axes, names: list[str], size: float, both: bool = False) -> None:
    """Users' names on the vertical axis, or on both. The axes give up the room that those need."""
    inches = min(max(map(cell_len, names)) * size / 118, 2.2)
    ax.set_yticks(range(len(names)), names, fontsize=size)
    box, (width, height) = ax.get_position(), np.array(ax.figure.bbox.size) / ax.figure.dpi
    left, bottom = min(max(inches - (0.35 if both else 0.65), 0) / width, box.width / 2), 0.0
    if both:
        is_crowded = inches * len(names) > 0.9 * (box.width - left) * width
        ax.set_xticks(range(len(names)), names, fontsize=size, rotation=90 if is_crowded else 0)
        bottom = min(max(inches - 0.1, 0) / height, box.height / 2) if is_crowded else 0.0
    ax.set_position((box.x0 + left, box.y0 + bottom, box.width - left, box.height - bottom))
    ax.set_in_layout(True)  # the caller's own layout may still move it
    for text in (*ax.get_yticklabels(), *(ax.get_xticklabels() if both else ())):
        literal(text)


@cache
def _wide_script_fonts() -> list[str]:
    installed = sorted({font.name for font in font_manager.fontManager.ttflist})
    return [name for name in installed if name.startswith(_WIDE_SCRIPT_FONTS)][:2]


def decay_axis(ax: Axes, decays: np.ndarray, which: str = "x") -> None:
    """Logarithmic, with 0 set a little apart at the start."""
    axis, positive = getattr(ax, f"{which}axis"), np.unique(decays[decays > 0])
    set_scale, set_limits = getattr(ax, f"set_{which}scale"), getattr(ax, f"set_{which}lim")
    if len(positive) == 0:
        axis.set_ticks([0])
        return
    low, high = np.log10(positive[[0, -1]])
    margin, has_zero = 0.04 * (high - low) + 0.03, decays.min() == 0
    if has_zero:
        set_scale("symlog", linthresh=positive[0], linscale=max((high - low) / 8, 0.3))
    else:
        set_scale("log")
    set_limits(-0.3 * positive[0] if has_zero else 10 ** (low - margin), 10 ** (high + margin))
    ticks = np.unique([positive[np.abs(np.log10(positive) - at).argmin()] for at in np.linspace(low, high, 4)])
    ticks = ticks[np.diff(np.log10(ticks), append=np.inf) > (high - low) / 6]  # or their labels would touch
    if high - low >= 2:
        ticks = 10.0 ** np.arange(np.ceil(low), high + 1e-9, np.ceil((high - low) / 6))
    axis.set(
        major_locator=ticker.FixedLocator([0.0] * int(has_zero) + list(ticks)),
        major_formatter=PLAIN,
        minor_locator=ticker.NullLocator(),
    )


def value_axis(
    ax: Axes, values: np.ndarray, always_log: bool = False, floor: float = -np.inf, ceiling: float = np.inf
) -> None:
    """Logarithmic if the values span a wide range. Those under `floor` or over `ceiling` fall off the picture."""
    values = np.clip(values[np.isfinite(values)], floor, ceiling)
    if len(values) == 0:
        return
    positive = values[values > 0] if values.min() >= 0 else values[:0]
    if len(positive) and (always_log or positive.max() > _LOG_ABOVE * positive.min()):
        low, high = positive.min(), positive.max()
        margin = (high / low) ** 0.05 * 1.001
        ax.set_yscale("log")
        ax.set_ylim(low / margin, high * margin)
        ax.yaxis.set(major_locator=_log_ticks(high / low), major_formatter=PLAIN, minor_locator=ticker.NullLocator())
    else:
        margin = 0.05 * (np.ptp(values) or abs(values[0]) or 1)
        ax.set_ylim(values.min() - margin, values.max() + margin)


def _log_ticks(span: float) -> ticker.Locator:
    """At least three, however few decades there are."""
    if span < 10:
        return ticker.MaxNLocator(5) if span < 3 else ticker.LogLocator(subs=(1, 1.5, 2, 3, 5, 7), numticks=8)
    return ticker.LogLocator(subs=(1, 2, 5) if span < 100 else (1, 3) if span < 1000 else (1,), numticks=8)
