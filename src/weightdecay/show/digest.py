"""A linear sweep's results in people's terms, shared by the terminal and the report."""

from dataclasses import dataclass

import numpy as np

from weightdecay.base.text import figure, printable
from weightdecay.results.sweep import Sweep
from weightdecay.show.origin import Origin
from weightdecay.show.overview import shown_index


def choice_sentence(sweep: Sweep) -> str:
    choice = sweep.choice
    if sweep.scores is None or sweep.best_index is None:
        return "No decay was chosen: " + ("every run diverged." if sweep.diverged.all() else "no data was held out.")
    how = choice.criterion if choice.rule == "min" else f"strongest within one standard error of the {choice.criterion}"
    if sweep.scores.validation:
        how += f"; {sweep.scores.validation}"
    chosen = "one for each target" if choice.per_target else f"{sweep.best_decay:.4g}"
    return f"Chosen decay: {chosen} ({how})."


def score_table(sweep: Sweep, origin: Origin | None) -> list[list[str]]:
    """A header and a row for each target, in the family's own figures."""
    path, family, scores, index = sweep.linear, sweep.method.family, sweep.scores, sweep.best_index
    if path is None or family is None or scores is None or scores.baseline_by_target is None or index is None:
        return []
    targets, losses = np.arange(sweep.method.n_targets), sweep.valid_loss_by_target

    def errors(loss: np.ndarray) -> list[str]:
        return [figure(value) for value in family.error(loss)]

    def skills(loss: np.ndarray, baseline: np.ndarray) -> list[str]:
        return ["-" if np.isnan(value) else f"{value:.3f}" for value in family.skill(loss, baseline)]

    columns = {"target": [printable(path.layout.target_label(target), 40) for target in targets.tolist()]}
    if sweep.choice.per_target:
        columns["decay"] = [f"{decay:.4g}" for decay in sweep.best_decay]
    columns[f"held-out {family.error_name}"] = errors(losses[index, targets])
    columns[family.skill_name] = skills(losses[index, targets], scores.baseline_by_target)
    columns[f"with {family.baseline_name}"] = errors(scores.baseline_by_target)
    if sweep.decays[0] == 0 and not sweep.diverged[0]:
        columns["with no decay"] = errors(losses[0])
    if sweep.optimum is not None:
        columns["exact optimum"] = errors(sweep.optimum.valid_loss_by_target[index, targets])
    if origin is not None and origin.test is not None:
        columns[f"test {family.error_name}"] = errors(origin.test.loss)
        columns[f"test {family.skill_name}"] = skills(origin.test.loss, origin.test.baseline)
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


@dataclass(frozen=True)
class Coefficient:
    name: str
    value: float  # in the input's units
    effect: float  # as it was penalised
    rows: int | None  # that have this level


def largest_coefficients(
    sweep: Sweep, origin: Origin | None, target: int, most: int
) -> tuple[float, list[Coefficient]]:
    """The intercept, and the coefficients in order of their penalised size."""
    path = sweep.linear
    assert path is not None
    (coef,), (intercept,) = path.parameters(np.array([shown_index(sweep, target)]), np.array([target]))
    effects, level_rows = coef * path.scale, origin.level_rows if origin else {}
    found = []
    for feature in np.argsort(-np.abs(effects), kind="stable")[:most]:
        name = path.layout.feature_label(feature)
        found.append(Coefficient(printable(name, 80), coef[feature], effects[feature], level_rows.get(name)))
    return float(intercept), found
