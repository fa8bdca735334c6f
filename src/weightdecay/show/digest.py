"""A linear sweep's results in people's terms, shared by the terminal and the report."""

from dataclasses import dataclass

import numpy as np

from weightdecay.base.text import figure, printable
from weightdecay.results.linear import LinearPath
from weightdecay.results.sweep import Sweep


def choice_sentence(sweep: Sweep) -> str:
    if sweep.best_index is None:
        return "No decay was chosen: " + ("every run diverged." if sweep.diverged.all() else "no data was held out.")
    how = sweep.criterion if sweep.rule == "min" else f"strongest within one standard error of the {sweep.criterion}"
    how += f"; {sweep.settings['validation']}" if "validation" in sweep.settings else ""
    if sweep.per_target:
        return f"Chosen decay: one for each target ({how})."
    return f"Chosen decay: {sweep.best_decay:.4g} ({how})."


def score_table(sweep: Sweep) -> list[list[str]]:
    """A header and a row for each target. R² is the share of the baseline's squared error that is removed."""
    path, losses, baseline = sweep.models, sweep.valid_loss_by_target, sweep.baseline_loss_by_target
    if not isinstance(path, LinearPath) or losses is None or baseline is None or sweep.best_index is None:
        return []
    targets, index = np.arange(sweep.n_targets), sweep.best_index

    def rmse(loss: np.ndarray) -> list[str]:
        return [figure(value) for value in np.sqrt(loss)]

    def r2(loss: np.ndarray, of_mean: np.ndarray) -> list[str]:
        return [f"{1 - mine / its:.3f}" if its > 0 else "-" for mine, its in zip(loss, of_mean, strict=True)]

    columns = {"target": [printable(path.layout.target_label(target), 40) for target in targets.tolist()]}
    if sweep.per_target:
        columns["decay"] = [f"{decay:.4g}" for decay in sweep.best_decay]
    chosen = losses[index, targets]
    columns |= {"held-out RMSE": rmse(chosen), "R²": r2(chosen, baseline), "with the mean": rmse(baseline)}
    if sweep.decays[0] == 0 and not sweep.diverged[0]:
        columns["with no decay"] = rmse(losses[0])
    if sweep.optimum is not None and sweep.optimum.valid_loss_by_target is not None:
        columns["exact optimum"] = rmse(sweep.optimum.valid_loss_by_target[index, targets])
    if sweep.origin and (test := sweep.origin.test) and np.array_equal(test.index, index):
        columns |= {"test RMSE": rmse(test.loss), "test R²": r2(test.loss, test.baseline)}
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


@dataclass(frozen=True)
class Coefficient:
    name: str
    value: float  # in the input's units
    effect: float  # as it was penalised
    rows: int | None  # that have this level


def largest_coefficients(sweep: Sweep, target: int, most: int) -> tuple[float, list[Coefficient]]:
    """The intercept, and the coefficients in order of their penalised size."""
    path = sweep.models
    assert isinstance(path, LinearPath)
    (coef,), (intercept,) = path.parameters(np.array([sweep.shown_index(target)]), np.array([target]))
    effects, level_rows = coef * path.scale, sweep.origin.level_rows if sweep.origin else {}
    found = []
    for feature in np.argsort(-np.abs(effects), kind="stable")[:most]:
        name = path.layout.feature_label(feature)
        found.append(Coefficient(printable(name, 80), coef[feature], effects[feature], level_rows.get(name)))
    return float(intercept), found
