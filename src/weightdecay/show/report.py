"""`report`: one offline page for any sweep."""

import base64
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from weightdecay.base.files import PathLike, whole_file
from weightdecay.base.text import figure, printable
from weightdecay.results.linear import LinearPath
from weightdecay.results.sweep import Sweep
from weightdecay.show import digest, panels
from weightdecay.show.plots import available_panels, grid

_PICTURED_TARGETS = 3
_LISTED_TARGETS = 100
_COEFFICIENT_ROWS = 3000  # over all targets
_COLUMN_ROWS = 500
_DRAWING = threading.Lock()  # Matplotlib's settings and the warning filters belong to the whole process


@dataclass(frozen=True)
class _Picture:
    description: str
    svg: str  # in base 64


def report(sweep: Sweep, path: PathLike) -> Path:
    """Write one self-contained HTML file: the verdict, the pictures, the tables and how to repeat the run."""
    page = render(sweep)
    with whole_file(path) as stream:
        stream.write(page)
    return Path(path)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"figure": figure, "printable": printable}
    return environment.get_template("report.html")


def render(sweep: Sweep) -> bytes:
    overview = [_picture(draw, sweep) for name, draw in available_panels(sweep).items() if name != "coefficients"]
    linear = isinstance(sweep.models, LinearPath) and not sweep.diverged.all()
    treatments = sweep.origin.treatments if sweep.origin else []
    page = _template().render(
        sweep=sweep,
        origin=sweep.origin,
        choice=digest.choice_sentence(sweep),
        scores=digest.score_table(sweep),
        overview=overview,
        targets=[_target(sweep, target) for target in range(min(sweep.n_targets, _LISTED_TARGETS) * linear)],
        treatments=treatments[:_COLUMN_ROWS],
        more_treatments=max(len(treatments) - _COLUMN_ROWS, 0),
        strengths=sweep.digest(40),
        command=sweep.origin.command if sweep.origin else _call(sweep),
    )
    return page.encode(errors="backslashreplace")


def _target(sweep: Sweep, target: int) -> dict[str, Any]:
    path = sweep.models
    assert isinstance(path, LinearPath)
    pictures: list[Callable[..., None]] = []
    if target < _PICTURED_TARGETS:
        sampled = sweep.sample is not None and target < len(sweep.sample.truth)
        pictures = [panels.coefficients, *([panels.predictions, panels.residuals] if sampled else [])]
    most = min(500, max(_COEFFICIENT_ROWS // sweep.n_targets, 15))
    intercept, coefficients = digest.largest_coefficients(sweep, target, most)
    return {
        "name": path.layout.target_label(target),
        "pictures": [_picture(draw, sweep, target) for draw in pictures],
        "intercept": intercept,
        "coefficients": coefficients,
        "unlisted": len(path.scale) - len(coefficients),
    }


def _picture(draw: Callable[..., None], *arguments: Any) -> _Picture:
    # Text stays text in the SVG, so the browser's fonts show scripts that Matplotlib's lack.
    with (
        _DRAWING,
        matplotlib.rc_context({"svg.fonttype": "none", "text.usetex": False}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas, svg = Figure(), BytesIO()
        ax = grid(canvas, 1, 1)[0, 0]
        draw(ax, *arguments)
        canvas.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return _Picture(ax.get_title(), base64.b64encode(svg.getvalue()).decode())


def _call(sweep: Sweep) -> str:
    """The Python call behind a sweep, with the user's own objects as placeholders."""
    call = sweep.call
    if (sweep.rule, sweep.per_target, sweep.metric) != ("min", False, None):
        by = f", metric={sweep.metric!r}, direction={sweep.direction!r}" if sweep.metric else ""
        call += f".select({sweep.rule!r}, per_target={sweep.per_target}{by})"
    return call
