"""`plot`: a sweep's pictures side by side."""

from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from weightdecay.base.checks import one_of
from weightdecay.base.errors import InputError
from weightdecay.data.arrays import ceil_divide
from weightdecay.results.sweep import Sweep
from weightdecay.show import classes, rates
from weightdecay.show import panels as draw

PANEL_SIZE = (4.4, 3.3)  # inches
_MARGINS = {"left": 0.8, "right": 0.15, "bottom": 0.5, "top": 0.35}  # inches around each panel's axes


def available_panels(sweep: Sweep) -> dict[str, Callable[[Axes, Sweep], None]]:
    found: dict[str, Callable[[Axes, Sweep], None]] = {}
    if sweep.runs.compares_rates and sweep.valid_loss is not None:
        found |= {"map": rates.loss_map, "rates": rates.by_rate}
    found |= {} if sweep.history is None else {"curves": draw.curves}
    found |= {"loss": draw.loss} | ({"norm": draw.norm} if "weight_norm" in sweep.columns() else {})
    if sweep.history is not None and sweep.history.layer_norms:
        own = {name: partial(draw.metric, name=name) for name in sweep.history.metrics}
        found |= {"layers": draw.layers} | {name: each for name, each in own.items() if name not in (*found, "layers")}
    found |= {"coefficients": draw.coefficients} if sweep.linear else {}
    if sweep.scores is not None and sweep.scores.classes is not None:
        found["calibration"] = classes.calibration
        found |= {} if sweep.scores.classes.confusion is None else {"confusion": classes.confusion}
    family = sweep.method.family
    return found | ({"ratios": classes.ratios} if sweep.linear and family and family.effect_name else {})


def plot(sweep: Sweep, ax: Any = None, *, panels: str | Sequence[str] | None = None) -> Figure:
    """Draw a sweep, and return the figure.

    Args:
        ax: Your own axes, one or several. They get the panels in order, as far as they go.
        panels: Any of "curves" (loss by epoch), "loss" and "norm" (by strength), "coefficients", for a network
            "layers" and each metric's name, with several learning rates "map" and "rates", and for `sweep_glm`
            "calibration", "confusion" and "ratios". By default all that the sweep has.
    """
    if not isinstance(sweep, Sweep):
        raise InputError(f"plot needs a Sweep, not {type(sweep).__name__}. Use a RidgeCV's sweep_, or a fit's sweep.")
    available = available_panels(sweep)
    names = list(available) if panels is None else [panels] if isinstance(panels, str) else list(panels)
    for name in names:
        one_of("A panel of this sweep", name, available)
    if ax is None:
        from matplotlib import pyplot as plt

        columns = 2 if len(names) == 4 else min(max(len(names), 1), 3)
        ax = grid(plt.figure(), max(ceil_divide(len(names), columns), 1), columns)
        for spare in ax.ravel()[max(len(names), 1) :]:
            spare.remove()
    axes = np.ravel(ax)
    if len(axes) == 0 or not all(isinstance(each, Axes) for each in axes):
        raise InputError("ax must be Matplotlib axes, one or a sequence.")
    for each, name in zip(axes, names, strict=False):
        available[name](each, sweep)
    return axes[0].get_figure(root=True)


def grid(figure: Figure, rows: int, columns: int) -> np.ndarray:
    """Axes with fixed margins, which draw in half the time of an automatic layout."""
    (width, height), m = PANEL_SIZE, _MARGINS
    figure.set_size_inches(columns * width, rows * height)
    across, down = m["left"] + m["right"], m["top"] + m["bottom"]
    spacing = {
        "left": m["left"] / (columns * width),
        "right": 1 - m["right"] / (columns * width),
        "bottom": m["bottom"] / (rows * height),
        "top": 1 - m["top"] / (rows * height),
        "wspace": across / (width - across),
        "hspace": down / (height - down),
    }
    return figure.subplots(rows, columns, squeeze=False, gridspec_kw=spacing)


def as_png(figure: Figure) -> bytes:
    picture = BytesIO()
    figure.savefig(picture, format="png", dpi=110, pil_kwargs={"compress_level": 3})
    return picture.getvalue()
