"""`report`: one offline page for any sweep."""

import base64
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from weightdecay.base.files import PathLike, whole_file
from weightdecay.base.text import figure, printable
from weightdecay.families.tweedie import LogLink
from weightdecay.results.effects import Effects
from weightdecay.results.sweep import Sweep
from weightdecay.show import classes, digest, panels, term_tables, terms
from weightdecay.show.origin import Origin
from weightdecay.show.overview import output_labels, strength_table, timescale_sentence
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


def render(sweep: Sweep, origin: Origin | None = None) -> bytes:
    """`origin` tells of the table that the sweep was made from."""
    available, labels = available_panels(sweep), [] if sweep.diverged.all() else output_labels(sweep)

    def pictures(*names: str) -> list[_Picture]:
        return [_picture(available[name], sweep) for name in names if name in available]

    treatments, family = origin.treatments if origin else [], sweep.method.family
    page = _template().render(
        sweep=sweep,
        origin=origin,
        choice=digest.choice_sentence(sweep),
        scores=digest.score_table(sweep, origin),
        overview=pictures(
            "map", "rates", "curves", *(sweep.history.metrics if sweep.history else ()), "loss", "norm", "layers"
        ),
        timescale=timescale_sentence(sweep),
        classes=pictures("calibration", "confusion"),
        targets=[_target(sweep, origin, output, labels) for output in range(min(len(labels), _LISTED_TARGETS))],
        ladder=term_tables.ladder_table(origin.ladder, family) if origin and origin.ladder and family else [],
        with_terms=[_with_terms(sweep, target, each) for target, each in enumerate(origin.effects if origin else ())],
        importance=term_tables.importance_meaning(family) if family else "",
        groups=digest.group_table(sweep) if origin is None else [],
        more_targets=max(len(labels) - _LISTED_TARGETS, 0),
        treatments=treatments[:_COLUMN_ROWS],
        more_treatments=max(len(treatments) - _COLUMN_ROWS, 0),
        strengths=strength_table(sweep, 40),
        command=origin.command if origin else _call(sweep),
    )
    return page.encode(errors="backslashreplace")


def _target(sweep: Sweep, origin: Origin | None, target: int, labels: list[str]) -> dict[str, Any]:
    path, sample = sweep.linear, None if sweep.scores is None else sweep.scores.sample
    assert path is not None
    pictures: list[Callable[..., None]] = []
    if target < _PICTURED_TARGETS:
        pictures.append(panels.coefficients)
        if sweep.method.family and sweep.method.family.effect_name:
            pictures.append(partial(classes.ratios, origin=origin))
        if sample is not None and target < len(sample.truth):
            pictures += _fit_panels(sweep)
    most = min(500, max(_COEFFICIENT_ROWS // len(labels), 15))
    intercept, coefficients = digest.largest_coefficients(sweep, origin, target, most)
    return {
        "name": labels[target],
        "pictures": [_picture(draw, sweep, target) for draw in pictures],
        "intercept": intercept,
        "coefficients": coefficients,
        "unlisted": len(path.scale) - len(coefficients),
    }


def _fit_panels(sweep: Sweep) -> list[Callable[..., None]]:
    """The residuals of counts and amounts are stripes, which tell nothing."""
    return [panels.predictions, panels.means if isinstance(sweep.method.family, LogLink) else panels.residuals]


def _with_terms(sweep: Sweep, target: int, effects: Effects) -> dict[str, Any]:
    family, sample = sweep.method.family, None if sweep.scores is None else sweep.scores.sample
    assert family is not None
    drawn = [each for each in effects.terms if each.picture and target < _PICTURED_TARGETS]
    fit = _fit_panels(sweep) if sample is not None and drawn else []
    return {
        "name": effects.target,
        "table": term_tables.terms_table(effects, family, _COLUMN_ROWS, 80, by_part=True),
        "columns": [_picture(terms.term, effects, each, family) for each in drawn if each.kind != "pair"],
        "pairs": [_picture(terms.term, effects, each, family) for each in drawn if each.kind == "pair"],
        "undrawn": len(effects.terms) - len(drawn),
        "fit": [_picture(draw, sweep, target) for draw in fit],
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
    choice = sweep.choice
    if (choice.rule, choice.per_target, choice.metric) == ("min", False, None):
        return sweep.method.call
    by = f", metric={choice.metric!r}, direction={choice.direction!r}" if choice.metric else ""
    return f"{sweep.method.call}.select({choice.rule!r}, per_target={choice.per_target}{by})"
