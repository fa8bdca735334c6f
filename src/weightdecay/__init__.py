"""Find the right weight decay for a model, and see what it does."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from weightdecay.data.synthetic import synthetic as synthetic
    from weightdecay.engines.nets.groups import param_groups as param_groups
    from weightdecay.engines.sgd.sweep import sweep_sgd as sweep_sgd
    from weightdecay.estimators.logistic import LogisticRegressionCV as LogisticRegressionCV
    from weightdecay.estimators.ridge import RidgeCV as RidgeCV
    from weightdecay.estimators.ridge_classifier import RidgeClassifierCV as RidgeClassifierCV
    from weightdecay.results.strength import from_decay as from_decay
    from weightdecay.results.strength import to_decay as to_decay
    from weightdecay.results.sweep import Sweep as Sweep
    from weightdecay.show.bar import ProgressBar as ProgressBar
    from weightdecay.show.live import LivePlot as LivePlot
    from weightdecay.show.plots import plot as plot
    from weightdecay.show.report import report as report
    from weightdecay.sweeps.exact import sweep_exact as sweep_exact
    from weightdecay.sweeps.function import sweep_function as sweep_function
    from weightdecay.sweeps.glm import sweep_glm as sweep_glm
    from weightdecay.sweeps.loading import load_sweep as load_sweep
    from weightdecay.sweeps.networks import sweep_torch as sweep_torch
    from weightdecay.tables.fitting.fit import fit_table as fit_table
    from weightdecay.tables.model.model import load_model as load_model

# Each name is imported on first use, so that `import weightdecay` loads nothing heavy.
_HOMES = {
    "LivePlot": "show.live",
    "LogisticRegressionCV": "estimators.logistic",
    "ProgressBar": "show.bar",
    "RidgeCV": "estimators.ridge",
    "RidgeClassifierCV": "estimators.ridge_classifier",
    "Sweep": "results.sweep",
    "from_decay": "results.strength",
    "fit_table": "tables.fitting.fit",
    "load_sweep": "sweeps.loading",
    "load_model": "tables.model.model",
    "param_groups": "engines.nets.groups",
    "plot": "show.plots",
    "report": "show.report",
    "sweep_exact": "sweeps.exact",
    "sweep_function": "sweeps.function",
    "sweep_glm": "sweeps.glm",
    "sweep_sgd": "engines.sgd.sweep",
    "sweep_torch": "sweeps.networks",
    "synthetic": "data.synthetic",
    "to_decay": "results.strength",
}
__all__ = [name for name in _HOMES if name not in ("param_groups", "sweep_torch") or find_spec("torch")]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
