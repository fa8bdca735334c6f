"""Find the right weight decay for a model, and see what it does."""

from importlib.util import find_spec
lazy from importlib import metadata

# Each name is imported on first use, so that `import weightdecay` loads nothing heavy.
lazy from weightdecay.data.synthetic import synthetic
lazy from weightdecay.engines.nets.groups import param_groups
lazy from weightdecay.engines.sgd.sweep import sweep_sgd
lazy from weightdecay.estimators.logistic import LogisticRegressionCV
lazy from weightdecay.estimators.ridge import RidgeCV
lazy from weightdecay.estimators.ridge_classifier import RidgeClassifierCV
lazy from weightdecay.results.strength import from_decay, to_decay
lazy from weightdecay.results.sweep import Sweep
lazy from weightdecay.show.bar import ProgressBar
lazy from weightdecay.show.live import LivePlot
lazy from weightdecay.show.plots import plot
lazy from weightdecay.show.report import report
lazy from weightdecay.sweeps.exact import sweep_exact
lazy from weightdecay.sweeps.function import sweep_function
lazy from weightdecay.sweeps.glm import sweep_glm
lazy from weightdecay.sweeps.loading import load_sweep
lazy from weightdecay.sweeps.networks import sweep_torch
lazy from weightdecay.tables.fitting.fit import fit_table
lazy from weightdecay.tables.model.model import load_model

__all__ = [
    "LivePlot",
    "LogisticRegressionCV",
    "ProgressBar",
    "RidgeCV",
    "RidgeClassifierCV",
    "Sweep",
    "fit_table",
    "from_decay",
    "load_model",
    "load_sweep",
    "plot",
    "report",
    "sweep_exact",
    "sweep_function",
    "sweep_glm",
    "sweep_sgd",
    "synthetic",
    "to_decay",
]
if find_spec("torch"):
    __all__ += ["param_groups", "sweep_torch"]


def __getattr__(name: str) -> str:
    if name == "__version__":
        return metadata.version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
