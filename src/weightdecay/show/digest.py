"""A linear sweep's results in people's terms, shared by the terminal and the report."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.base.text import figure, printable
from weightdecay.families.likelihood import Likelihood
from weightdecay.results.parts import Scores
from weightdecay.results.sweep import Sweep
from weightdecay.show.origin import Origin
from weightdecay.show.overview import output_labels, shown_index


def choice_sentence(sweep: Sweep) -> str:
    choice = sweep.choice
    if sweep.scores is None or sweep.best_index is None:
        return "Nothing was chosen: " + ("every run diverged." if sweep.diverged.all() else "no data was held out.")
    how = choice.criterion if choice.rule == "min" else f"strongest within one standard error of the {choice.criterion}"
    if sweep.scores.validation:
        how += f"; {sweep.scores.validation}"
    chosen = "one for each target" if choice.per_target else f"{sweep.best_decay:.4g}"
    if sweep.runs.group_decays is not None:
        owner = "term" if "terms" in sweep.settings else "group"
        return f"Learnt a decay for each {owner}. Chosen multiplier: {chosen} ({how})."
    rate = f", at learning rate {sweep.best_lr:.4g}" if sweep.runs.compares_rates else ""
    return f"Chosen decay: {chosen}{rate} ({how})."


def score_table(sweep: Sweep, origin: Origin | None) -> list[list[str]]:
    """A header and a row for each target, in the family's own figures."""
    path, family, scores, index = sweep.linear, sweep.method.family, sweep.scores, sweep.best_index
    if (
        (path is None and origin is None)
        or family is None
        or scores is None
        or scores.baseline_by_target is None
        or index is None
    ):
        return []
    if isinstance(family, Likelihood):
        table = _figure_table(family, scores, int(index[0]), origin.test if origin else None)
        if sweep.runs.group_decays is not None and index[0] > 0:
            weakest = f"{family.error_name} with {sweep.decays[0]:g} of the decay"
            table.insert(3, [weakest, figure(scores.loss[0]), *["-"] * (len(table[0]) - 2)])
        return table
    names = origin.targets if origin else output_labels(sweep)
    targets, losses = np.arange(sweep.method.n_targets), sweep.valid_loss_by_target

    def errors(loss: np.ndarray, se: np.ndarray | None = None, at: Any = None) -> list[str]:
        values = family.error(loss)
        if se is None:
            return [figure(value) for value in values]
        margins = family.error_se(loss, se[at])
        return [f"{figure(value)} ± {with_decimals_of(value)(m)}" for value, m in zip(values, margins, strict=True)]

    def skills(loss: np.ndarray, baseline: np.ndarray) -> list[str]:
        return ["-" if np.isnan(value) else f"{value:.3f}" for value in family.skill(loss, baseline)]

    columns = {"target": [printable(name, 40) for name in names]}
    if sweep.choice.per_target:
        columns["decay"] = [f"{decay:.4g}" for decay in sweep.best_decay]
    chosen, name = (index, targets), family.error_name
    columns[f"held-out {name} ± s.e."] = errors(losses[chosen], scores.se_by_target, chosen)
    columns[family.skill_name] = skills(losses[chosen], scores.baseline_by_target)
    columns[f"{name} without features"] = errors(scores.baseline_by_target)
    if sweep.decays[0] == 0 and not sweep.diverged[0]:
        columns["without decay"] = errors(losses[0])
    if sweep.optimum is not None:
        columns["exact optimum"] = errors(sweep.optimum.valid_loss_by_target[chosen])
    test = origin.test if origin else None
    if test is not None and test.loss_by_target is not None and test.baseline_by_target is not None:
        columns[f"test {name}"] = errors(test.loss_by_target[0], test.se_by_target, 0)
        columns[f"test {family.skill_name}"] = skills(test.loss_by_target[0], test.baseline_by_target)
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def group_table(sweep: Sweep, most: int = 500) -> list[list[str]]:
    """Each group's learnt decay at the choice. For several targets, the median."""
    found = list((sweep.group_decays or {}).items())[:most]
    header = ["group", "decay" if sweep.method.n_targets == 1 else "median decay"]
    return [header, *([printable(label, 60), f"{np.median(decay):.3g}"] for label, decay in found)] if found else []


def _figure_table(family: Likelihood, held_out: Scores, index: int, test: Scores | None) -> list[list[str]]:
    """A row for each figure of one target."""
    columns = {"held-out ± s.e.": _figures(family, held_out, index)}
    if test is not None:
        columns["test"] = _figures(family, test, 0)
    rows = [[name, *(column.get(name, "-") for column in columns.values())] for name in columns["held-out ± s.e."]]
    return [["figure", *columns], *rows]


def _figures(family: Likelihood, scores: Scores, index: int) -> dict[str, str]:
    def with_error(values: np.ndarray, se: np.ndarray | None, spell: Callable[[float], str]) -> str:
        return spell(values[index]) + ("" if se is None else f" ± {spell(se[index])}")

    assert scores.baseline is not None
    as_loss = with_decimals_of(scores.loss[index])
    found = {family.error_name: with_error(scores.loss, scores.se, as_loss)}
    found[f"{family.error_name} without features"] = as_loss(scores.baseline)
    if scores.classes is None:
        found[family.skill_name] = f"{family.skill(scores.loss[index], np.array(scores.baseline)):.3f}"
    for name, metric in scores.metrics.items():
        if name == "accuracy" and scores.classes is not None:
            found[name] = with_error(metric.values, metric.se, _percent)
            found["base rate"] = " ± ".join(map(_percent, scores.classes.base_rate))
        else:
            found[name.upper()] = with_error(metric.values, metric.se, with_decimals_of(metric.values[index]))
    return found


def with_decimals_of(value: float) -> Callable[[float], str]:
    """As many as give `value` four significant digits."""
    if not 1e-4 <= value < 1e12:
        return figure
    return f"{{:z,.{max(3 - math.floor(math.log10(value)), 0)}f}}".format


def _percent(share: float) -> str:
    return f"{share:.2%}"


@dataclass(frozen=True)
class Coefficient:
    name: str
    value: float  # in the input's units
    effect: float  # as it was penalised
    rows: int | None  # that have this level
    is_indicator: bool  # it is 0 or 1

    @property
    def ratio(self) -> float:
        """What one unit of the feature multiplies the odds, or the mean, by."""
        return math.exp(min(self.value, 700))

    @property
    def natural_ratio(self) -> float:
        """For having a level or being true, or else for the unit that the penalty went by."""
        return self.ratio if self.is_indicator else math.exp(min(self.effect, 700))


def largest_coefficients(
    sweep: Sweep, origin: Origin | None, target: int, most: int
) -> tuple[float, list[Coefficient]]:
    """One output's intercept, and its coefficients in order of their penalised size."""
    path = sweep.linear
    assert path is not None
    (coef,), (intercept,) = path.parameters(np.array([shown_index(sweep, target)]), np.array([target]))
    effects, level_rows = coef * path.scale, origin.level_rows if origin else {}
    found = []
    for feature in np.argsort(-np.abs(effects), kind="stable")[:most]:
        name = path.layout.feature_label(feature)
        is_indicator = origin is not None and (name in level_rows or name in origin.answers)
        found.append(
            Coefficient(printable(name, 80), coef[feature], effects[feature], level_rows.get(name), is_indicator)
        )
    return float(intercept), found
