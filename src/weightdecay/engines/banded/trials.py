"""Every training set learns all its strengths for itself, so the rows that it holds out know nothing of them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from weightdecay.base.devices import Array
from weightdecay.base.errors import InputError
from weightdecay.base.machine import has_memory, reuse_freed_memory
from weightdecay.base.progress import Callback, Progress
from weightdecay.base.text import counted
from weightdecay.base.threads import ahead_in_threads, single_threaded_blas, thread_count
from weightdecay.data.inputs import describe
from weightdecay.data.rowsets import Everything, as_array
from weightdecay.data.source import ArraySource, BlockSums, Chunk, Job, Source
from weightdecay.data.splits import Folds, Subset, require_few_folds, require_two_rows
from weightdecay.engines.banded.baseline import Baseline
from weightdecay.engines.banded.design import Design
from weightdecay.engines.banded.evidence import Effort
from weightdecay.engines.banded.fit import Fit, Model
from weightdecay.engines.banded.generalized import fit_generalized
from weightdecay.engines.banded.least_squares import centred_problem, fit_least_squares, moments_by_block
from weightdecay.engines.banded.quadratic.problem import Quadratic
from weightdecay.engines.banded.quadratic.tall import Tall
from weightdecay.engines.banded.rows import Rows, is_wide
from weightdecay.families.family import Family
from weightdecay.families.likelihood import Likelihood, offsets
from weightdecay.results.consumers import Sample
from weightdecay.results.parts import Scores
from weightdecay.results.scorecard import Grader, Scorecard, rare_class_note

_CHUNK_ROWS = 2**14
_SHARED_CELLS = 2**25


@dataclass(frozen=True, eq=False)
class Shared:
    """Least-squares moments of each block of rows, for a design that no target has shaped."""

    encode: Any
    family: Family
    centre: np.ndarray
    blocks: BlockSums


@dataclass(frozen=True, eq=False)
class Trial:
    """One training set, and the rows that test it."""

    source: Source
    train: Subset
    baseline: Baseline
    test: tuple[Source, Subset] | None
    is_final: bool  # it has all the rows
    shared: Shared | None = None

    def fit(
        self,
        design: Design,
        family: Family,
        effort: Effort,
        strengths: np.ndarray | None = None,
        guide: Model | None = None,
        fit_intercept: bool = True,
    ) -> Fit:
        """`strengths` and `guide` are where it starts."""
        rows, centre = Rows(self.source, self.train, design), self.baseline.intercept(family) * fit_intercept
        if isinstance(family, Likelihood):
            return fit_generalized(rows, family, self.baseline, centre, strengths, effort, guide)
        problem, centre = self.least_squares(rows, family, centre)
        return fit_least_squares(rows, problem, family, self.baseline, centre, strengths, effort)

    def least_squares(self, rows: Rows, family: Family, centre: np.ndarray) -> tuple[Quadratic, np.ndarray]:
        """And what was taken off its targets."""
        shared = self.shared
        if shared is None or shared.encode is not rows.design.encode or shared.family is not family:
            return centred_problem(rows, family, centre), centre
        assert self.train.blocks is not None
        return Tall(rows.design, shared.blocks.union(self.train.blocks)), shared.centre

    def trains_on(self, numbers: np.ndarray) -> np.ndarray:
        return np.isin(numbers, as_array(self.train.rows.within(0, self.source.n_rows)), kind="table")

    def score(self, design: Design, thetas: np.ndarray, grader: Grader) -> Scorecard | None:
        return None if self.test is None else self.graded(Rows(*self.test, design), thetas, grader)

    def graded(self, rows: Rows, thetas: np.ndarray, grader: Grader) -> Scorecard | None:
        return rows.total(partial(_graded, rows.design, thetas, self.baseline, grader), thetas[..., 0].size)


def _graded(
    design: Design, thetas: np.ndarray, baseline: Baseline, grader: Grader, chunk: Chunk, cells: Array
) -> Scorecard | None:
    eta = np.empty((len(thetas) + 1, thetas.shape[1], len(chunk)))
    eta[:-1], eta[-1] = design.sums(cells, thetas), baseline.intercept(grader.family)[:, None]
    if isinstance(grader.family, Likelihood):
        eta += offsets(chunk.Y)
    return grader.of_known_classes(chunk, eta, baseline.counts)


class Trials:
    """The final fit comes first, and then the folds."""

    def __init__(self, source: Source, scheme: Folds | Source, family: Family, callback: Callback | None) -> None:
        require_two_rows(source.n_rows)
        splits = scheme.splits if isinstance(scheme, Folds) else []
        require_few_folds(len(splits))
        self.source, self.scheme, self.family, self._callback = source, scheme, family, callback
        everything = Subset(
            Everything(), source.n_rows, np.ones(len(scheme.blocks), np.bool_) if isinstance(scheme, Folds) else None
        )
        sets = [everything, *(split.train for split in splits)]
        whole, *baselines = source.run([Job(partial(Baseline.of, family), _CHUNK_ROWS, s.rows, 100) for s in sets])
        if whole is None:
            raise InputError("Every sample weight is zero, so there is nothing to fit.")
        if not whole.can_be_fitted(family):
            raise InputError(f"There is nothing to learn: the rows {family.lack}, among those with a weight above 0.")
        test = (scheme, Subset(Everything(), scheme.n_rows)) if isinstance(scheme, Source) else None
        self.all = [Trial(source, everything, whole, test, is_final=True)] + [
            Trial(source, split.train, baseline, (source, split.test), is_final=False)
            for split, baseline in zip(splits, baselines, strict=True)
            if baseline is not None and baseline.can_be_fitted(family)
        ]
        self._n_skipped = len(sets) - len(self.all)

    def share(self, design: Design, family: Family) -> None:
        """Where the folds allow it, one pass gives every trial its moments, until the next call."""
        shared, scheme, size = None, self.scheme, design.n_weights - design.n_levels
        can_share = all(each.train.blocks is not None and not is_wide(design, each.train.count) for each in self.all)
        if isinstance(scheme, Folds) and can_share and len(scheme.blocks) * size**2 <= _SHARED_CELLS:
            is_own = not isinstance(self.family, Likelihood)
            centre = self.all[0].baseline.intercept(family) if is_own else np.zeros(self.source.n_targets)
            shared = Shared(
                design.encode, family, centre, moments_by_block(self.source, scheme.blocks, design, family, centre)
            )
        self.all = [replace(trial, shared=shared) for trial in self.all]

    def grader(self, family: Family, sample: Sample | None = None) -> Grader:
        n_rows = self.scheme.n_rows if isinstance(self.scheme, Source) else self.source.n_rows
        return Grader(family, n_rows, np.ones(1), sample or Sample(n_rows))

    def each[Result](
        self, work: Callable[..., Result], *more: Sequence[Any], n_bytes: float = 0, stage: str = ""
    ) -> list[Result]:
        """`work` of each trial, and of its entries in `more`. One of them needs about `n_bytes`."""

        def run(arguments: tuple[Any, ...]) -> Result:
            with np.errstate(all="ignore"):
                return work(*arguments)

        items, results = list(zip(self.all, *more, strict=True)), []
        reuse_freed_memory()
        is_shared = isinstance(self.source, ArraySource) and len(items) > 1 and has_memory(n_bytes * thread_count())
        with single_threaded_blas() if is_shared else nullcontext():
            for result in ahead_in_threads(run, items, len(items)) if is_shared else map(run, items):
                results.append(result)
                if self._callback:
                    self._callback(Progress(len(results), len(items), stage=stage))
        return results

    def scores(self, cards: Sequence[Scorecard | None]) -> Scores:
        scored = [card for card in cards if card is not None]
        if not scored:
            raise InputError(
                "No held-out row can be scored: each has weight 0, or a class that its fold never saw, or a fold whose "
                f"training rows {self.family.lack}."
            )
        return Scorecard.of_folds(scored).scores(describe(self.scheme))

    def notes(self) -> Iterator[str]:
        whole, *folds = (trial.baseline.counts for trial in self.all)
        yield from rare_class_note(self.family, sum((whole * (counts == 0) for counts in folds), whole * 0))
        if self._n_skipped:
            yield f"Skipped {counted(self._n_skipped, 'fold')} whose training rows {self.family.lack}."
