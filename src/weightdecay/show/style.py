"""Colours, axes and labels that all pictures share. Nothing here touches Matplotlib's settings."""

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


def legend(ax: Axes, handles: list[Any], labels: list[Any], **options: Any) -> None:
    shown = [short(label) for label in labels]
    box = ax.legend(handles, [""] * len(shown), fontsize=SMALL, framealpha=0.7, edgecolor="none", **options)
    for text, label in zip(box.get_texts(), shown, strict=True):
        text.set_text(label)
        literal(text)


def literal(text: Text) -> None:
    """No mathematics, and in a font that has its script."""
    text.set(parse_math=False, usetex=False)
    if not text.get_text().replace("…", "").isascii():
        text.set_fontfamily([*text.get_fontfamily(), *_wide_script_fonts()])


def short(name: str, longest: int = 28) -> str:
    """Cut in the middle, since a level stands at the end of its feature's name."""
    shown = printable(name)
    return shown if len(shown) <= longest else f"{shown[: longest // 2 - 1]}…{shown[-(longest // 2) :]}"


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


def decay_axis(ax: Axes, decays: np.ndarray) -> None:
    """Logarithmic, with 0 set a little apart at the left."""
    positive = decays[decays > 0]
    if len(positive) == 0:
        ax.set_xticks([0])
        return
    low, high = np.log10(positive[[0, -1]])
    if decays[0] == 0:
        ax.set_xscale("symlog", linthresh=positive[0], linscale=max((high - low) / 8, 0.3))
        ax.set_xlim(-0.2 * positive[0], 10 ** (high + 0.03 * (high - low) + 0.03))
    else:
        ax.set_xscale("log")
    ticks = positive[np.unique(np.linspace(0, len(positive) - 1, 4).round().astype(int))]
    if high - low >= 2:
        ticks = 10.0 ** np.arange(np.ceil(low), high + 1e-9, np.ceil((high - low) / 6))
    ax.xaxis.set(
        major_locator=ticker.FixedLocator([*decays[decays == 0], *ticks]),
        major_formatter=PLAIN,
        minor_locator=ticker.NullLocator(),
    )


def value_axis(
    ax: Axes, values: np.ndarray, always_log: bool = False, floor: float = 0.0, ceiling: float = np.inf
) -> None:
    """Logarithmic if the values span a wide range. Those under `floor` or over `ceiling` may fall off the picture."""
    positive = values[np.isfinite(values) & (values > 0)]
    if len(positive) == 0:
        return
    low, high = max(positive.min(), floor), min(positive.max(), ceiling)
    if always_log or high > _LOG_ABOVE * low:
        margin = (high / low) ** 0.05 * 1.001
        ax.set_yscale("log")
        ax.set_ylim(low / margin, high * margin)
        locator = ticker.LogLocator(numticks=7) if high > _LOG_ABOVE * low else ticker.MaxNLocator(5)
        ax.yaxis.set(major_locator=locator, major_formatter=PLAIN, minor_locator=ticker.NullLocator())
