"""From rows and sets of training rows to their models, by whichever way suits the shape."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from weightdecay.base.machine import require_memory
from weightdecay.data.arrays import slices
from weightdecay.data.rowsets import Everything, RowSet, as_array
from weightdecay.data.scaling import Options
from weightdecay.data.source import ArraySource, Source
from weightdecay.engines.glm.fitting.census import Census, take_censuses
from weightdecay.engines.glm.fitting.design import Design
from weightdecay.engines.glm.fitting.objective import Objective
from weightdecay.engines.glm.fitting.path import Paths, TrainingSet
from weightdecay.engines.glm.fitting.waves import batch_size
from weightdecay.engines.glm.fitting.wide import Components, FilledColumns
from weightdecay.engines.glm.optimizer.curvature import Rough
from weightdecay.families.likelihood import Likelihood

_LARGEST_BASIS = 4096  # the side of a matrix that is worth an eigendecomposition
_BASIS_WORTH = 4096
_SETS_AT_ONCE = 32
_PATH_CELLS = 2**25  # of the optima of one group of sets


class Models(NamedTuple):
    """In the input's units."""

    coef: np.ndarray  # (strengths, outputs, features)
    intercept: np.ndarray


@dataclass(frozen=True, eq=False)
class Learner:
    """The paths of some of the sets, which share their passes."""

    numbers: range  # of the sets
    paths: Paths
    narrowing: Components | FilledColumns | None = None

    def models(self, theta: np.ndarray) -> Models:
        found = self.paths.objective.design.in_units(theta)
        return Models(*(found if self.narrowing is None else self.narrowing.widened(*found)))


@dataclass(frozen=True, eq=False)
class Training:
    """The first set has all rows."""

    source: Source
    family: Likelihood
    options: Options
    sets: Sequence[TrainingSet]
    rows: Sequence[RowSet]
    needs_hessians: bool  # for leave-one-out

    @property
    def is_narrowed(self) -> bool:
        n_rows = self.sets[0].census.n_rows
        return self.source.n_features >= n_rows and (n_rows <= _LARGEST_BASIS or self.needs_hessians)

    def learners(self, n_strengths: int) -> Iterator[Learner]:
        """Each is made when it is asked for, so that the caller may let go of the last."""
        if self.is_narrowed:
            yield from map(self._narrowed, range(len(self.sets)))
            return
        source, sets = self.source, self.sets
        filled = FilledColumns.of(source) if isinstance(source, ArraySource) and source.is_sparse else None
        if filled is not None:
            source, sets = filled.source, [replace(each, census=each.census.of_columns(filled.kept)) for each in sets]
        whole = Objective.of(source, self.family, Design.of(sets[0].census, self.options), self.needs_hessians)
        # The basis must not cost more than the iterations that it saves, which are cheap on sparse rows.
        has_basis = (
            source.n_features <= _LARGEST_BASIS
            and source.n_features**2 <= _BASIS_WORTH * source.row_cost * whole.family.n_outputs
        )
        rough = _rough(whole, sets[0].census, has_basis)
        at_once = min(_SETS_AT_ONCE, batch_size(whole), _PATH_CELLS // (n_strengths * whole.size))
        for group in slices(len(self.sets), at_once):
            objective = replace(whole, uses=self._uses(self.rows[group]))
            yield Learner(range(group.start, group.stop), Paths(objective, rough, sets[group]), filled)

    def _uses(self, sets: Sequence[RowSet]) -> np.ndarray | None:
        if list(sets) == [Everything()]:
            return None
        n_rows = self.source.n_rows
        counts = (np.bincount(as_array(rows.within(0, n_rows)), minlength=n_rows) for rows in sets)
        return np.array([each.astype(np.min_scalar_type(each.max())) for each in counts])

    def _narrowed(self, number: int) -> Learner:
        """Each set has scales of its own, and so components of its own."""
        given = self.sets[number]
        n_rows = given.census.n_rows
        require_memory(56 * n_rows**2, f"Finding the components of {n_rows:,} rows")
        rows = self.source.gather(self.rows[number], n_rows)
        assert rows is not None
        components = Components.of(rows, given.census, self.options, self.source.device)
        (census,) = take_censuses(components.source, self.family)
        assert census is not None
        objective = Objective.of(
            components.source,
            self.family,
            Design.of(census, Options(False, self.options.fit_intercept)),
            self.needs_hessians,
        )
        rough = _rough(objective, census, has_basis=len(components.dominant) > 0)  # components are orthogonal already
        return Learner(
            range(number, number + 1), Paths(objective, rough, [TrainingSet(census, given.tolerance)]), components
        )


def _rough(objective: Objective, census: Census, has_basis: bool) -> Rough:
    shape = objective.design.penalty_shape(census)
    if not has_basis:
        return Rough.diagonal(shape)
    return Rough.of(objective.rows(exact=True).gram(), shape, census.weight, objective.source.device)
