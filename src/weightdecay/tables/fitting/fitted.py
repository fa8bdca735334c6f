"""What any way of fitting a table hands on to be judged and shown."""

from dataclasses import dataclass, field, replace

import numpy as np

from weightdecay.results.effects import Effects
from weightdecay.results.ladder import Ladder
from weightdecay.results.sweep import Sweep
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.fitting.prepare import Prepared
from weightdecay.tables.model.model import TableModel


@dataclass(frozen=True, eq=False)
class Fitted:
    sweep: Sweep  # with its choice made
    model: TableModel  # the chosen one
    lowest: TableModel  # the one with the lowest held-out loss
    baseline: np.ndarray  # the intercepts of the model without features
    slopes: np.ndarray  # (targets, features): the size of a straight line's effect, per standard deviation
    ladder: Ladder | None = None
    effects: list[Effects] = field(default_factory=list)
    hint: list[str] = field(default_factory=list)  # of what terms would gain

    @staticmethod
    def of_linear(prepared: Prepared, encoder: Encoder, sweep: Sweep, baseline: np.ndarray) -> Fitted:
        """`encoder` is the one that the sweep was fitted with."""
        path, chosen, blank = sweep.linear, sweep.model(), blank_model(prepared, encoder)
        assert path is not None and sweep.best_index is not None and sweep.lowest_index is not None
        coef, intercept = np.atleast_2d(chosen.coef), np.atleast_1d(chosen.intercept)
        model = replace(blank, coef=coef, intercept=intercept, decay=sweep.decays[sweep.best_index])
        coef, intercept = path.parameters(np.full(len(coef), sweep.lowest_index), np.arange(len(coef)))
        lowest = replace(model, coef=coef, intercept=intercept)
        return Fitted(sweep, model, lowest, baseline, slopes_of(lowest, path.scale, bool(sweep.method.standardize)))


def blank_model(prepared: Prepared, encoder: Encoder) -> TableModel:
    nothing, roles = np.zeros(0), prepared.roles
    decimal, family = prepared.table.marks.usual, prepared.reader.family
    return TableModel(encoder, list(roles.targets), nothing, nothing, nothing, family, decimal, roles.exposure)


def slopes_of(model: TableModel, scale: np.ndarray, is_standardized: bool) -> np.ndarray:
    encoder, spreads = model.encoder, scale.copy()
    if not is_standardized:
        spreads[encoder.starts[list(encoder.amounts)]] = [np.ptp(c.range or (0, 1)) for c in encoder.amounts.values()]
    return np.abs(model.coef).reshape(len(model.targets), -1, len(spreads)).max(axis=1) * spreads
