"""A table's linear model, on the engine that suits its family and its levels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.base.progress import Callback
from weightdecay.data.scaling import Options
from weightdecay.data.source import StreamSource
from weightdecay.data.splits import MAX_REFITS
from weightdecay.engines.ridge.solver import solve
from weightdecay.families.likelihood import Likelihood
from weightdecay.results.sweep import Sweep
from weightdecay.tables.fitting.prepare import Prepared
from weightdecay.tables.fitting.study import Study
from weightdecay.tables.fitting.validation import Validation
from weightdecay.tables.read import shelf

_MANY_LEVELS = 2000


@dataclass(frozen=True, eq=False)
class Plan:
    held_out: Validation
    decays: np.ndarray | None
    standardize: bool
    device: Any
    callback: Callback | None


def has_many_levels(prepared: Prepared) -> bool:
    """Then the largest column is best solved through its diagonal, which leave-one-out has no formula for."""
    return max((len(each.levels) for each in prepared.schema.features.categories.values()), default=0) > _MANY_LEVELS


def linear_sweep(study: Study, plan: Plan) -> tuple[Sweep, np.ndarray]:
    """The sweep, and the intercepts of the model without features."""
    prepared, folds = study.prepared, plan.held_out.folds
    suits_levels = folds is not None and len(folds.splits) <= MAX_REFITS and plan.device is None
    if suits_levels and has_many_levels(prepared):
        from weightdecay.tables.fitting.flexible import sweep_by_levels

        return sweep_by_levels(study, plan)
    source = prepared.source(plan.device, plan.callback, plan.held_out.weights)
    family, encoder = prepared.reader.family, prepared.schema.features
    if not isinstance(family, Likelihood):
        lone_rows = folds is None and any(1 in column.counts for column in encoder.categories.values())
        options = Options(plan.standardize, True, one_hot=encoder.one_hot, lone_rows=lone_rows)
        exact = solve(source, folds, options, plan.decays, sample=study.sample)
        return exact.sweep, exact.target_means

    from weightdecay.engines.glm import solver

    callback = source.callback
    if isinstance(source, StreamSource) and source.n_bytes <= shelf.room_in_memory():  # it takes dozens of passes
        source = source.in_memory()
    found = solver.solve(
        source, folds, family, Options(plan.standardize, True), plan.decays, callback, sample=study.sample
    )
    return found.sweep, found.null_intercept
