"""One GLM sweep on any source of rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from weightdecay.base.devices import card_memory
from weightdecay.base.errors import InputError
from weightdecay.base.machine import require_memory, reuse_freed_memory
from weightdecay.base.progress import Callback, Progress
from weightdecay.base.text import counted, listing
from weightdecay.base.threads import single_threaded_blas
from weightdecay.data.inputs import Scheme, describe
from weightdecay.data.rowsets import Everything, RowSet
from weightdecay.data.scaling import Options, spread
from weightdecay.data.source import Source
from weightdecay.data.splits import Folds, Split, require_two_rows
from weightdecay.engines.glm import grid
from weightdecay.engines.glm.fitting.census import Census, take_censuses
from weightdecay.engines.glm.fitting.learner import Learner, Models, Training
from weightdecay.engines.glm.fitting.path import TrainingSet
from weightdecay.engines.glm.fitting.undecayed import undecayed_optimum
from weightdecay.engines.glm.optimizer.lbfgs import Optimum
from weightdecay.engines.glm.optimizer.stopping import MODEL_TOLERANCE, fold_tolerance
from weightdecay.engines.glm.scoring.held_out import scoring_job
from weightdecay.engines.glm.scoring.leave_one_out import leave_one_out
from weightdecay.engines.glm.validation import require_room_to_leave_out
from weightdecay.families.likelihood import Likelihood
from weightdecay.families.logistic import Logistic
from weightdecay.results.consumers import Sample
from weightdecay.results.generalized import GlmPath
from weightdecay.results.parts import Method, Runs, Scores
from weightdecay.results.scorecard import Grader, Scorecard, rare_class_note
from weightdecay.results.sweep import Sweep

_KEPT_CELLS = 2**26  # of all sets' optima

Watcher = Callable[[Split, Models, np.ndarray], None]  # is shown each fold's models, and the iterations they took


@dataclass(frozen=True, eq=False)
class Solution:
    sweep: Sweep
    null_intercept: np.ndarray


@card_memory("Free some of it, or leave out device= to compute on the CPU.")
def solve(
    source: Source,
    scheme: Scheme,
    family: Likelihood,
    options: Options,
    decays: np.ndarray | None,
    callback: Callback | None = None,
    watcher: Watcher | None = None,
    sample: Sample | None = None,
) -> Solution:
    """Rows' Y holds the target, and then the logarithm of the exposure if there is one."""
    import scipy.linalg  # noqa: F401  (loaded first, so that its threads are limited too)

    n_strengths = grid.GRID_SIZE if decays is None else len(decays)
    require_two_rows(source.n_rows)
    size = family.n_outputs * source.n_features
    require_memory(8 * size * (3 * n_strengths + 40), f"Fitting {size:,} weights at {n_strengths:,} strengths")
    if scheme is None:
        require_room_to_leave_out(source, family, n_strengths)
    reuse_freed_memory()
    with single_threaded_blas(), np.errstate(all="ignore"):  # the cores share the rows instead
        solver = _Solver(source.for_many_passes(), scheme, family, options, callback, watcher, sample)
        sweep = solver.sweep(grid.first_grid(solver.census, family, options) if decays is None else decays)
        while decays is None and (wider := grid.grown(sweep.decays, sweep.valid_loss, sweep.baseline_loss)) is not None:
            sweep = solver.sweep(wider)
    method = replace(sweep.method, grid_has_grown=decays is None)
    return Solution(replace(sweep, method=method), family.null_intercept(solver.census.sums))


class _Solver:
    def __init__(
        self,
        source: Source,
        scheme: Scheme,
        family: Likelihood,
        options: Options,
        callback: Callback | None,
        watcher: Watcher | None,
        sample: Sample | None,
    ) -> None:
        self._source, self._scheme, self._family, self._options = source, scheme, family, options
        self._callback, self._watcher, self._sample = callback, watcher, sample
        folds = scheme if isinstance(scheme, Folds) else None
        census, *of_folds = take_censuses(source, family, folds)
        self.census = _checked(census, family, is_left_out=scheme is None)

        sets, self._splits = [TrainingSet(self.census, MODEL_TOLERANCE)], []
        self._hopeless: list[tuple[Split, Census]] = []  # folds whose best model is a constant at infinity
        for split, own in zip(folds.splits if folds else (), of_folds, strict=True):
            if own is not None and own.can_be_fitted:
                sets.append(TrainingSet(own, fold_tolerance(source, family.n_outputs)))
                self._splits.append(split)
            elif own is not None:
                self._hopeless.append((split, own))
        self._n_skipped = len(of_folds) - len(self._splits)
        rows: list[RowSet] = [Everything(), *(split.train.rows for split in self._splits)]
        self._training = Training(source, family, options, sets, rows, needs_hessians=scheme is None)
        self._kept: list[Learner] = []
        self._done = self._total = 0

    def sweep(self, decays: np.ndarray) -> Sweep:
        source, family, census, scheme = self._source, self._family, self.census, self._scheme
        alphas = np.minimum(decays, 1e200 / census.weight) * census.weight
        self._total = len(alphas) * len(self._training.sets)
        details: dict[str, Any] = {"family": family.name, "fit_intercept": self._options.fit_intercept}
        learners = self._solved_learners(alphas)
        first = next(learners)
        optimum = _final_optimum(first, alphas)
        models = first.models(optimum.theta)
        widths = _norms(models, census.variance / family.n_outputs).clip(1e-12, 3)
        n_graded = scheme.n_rows if isinstance(scheme, Source) else source.n_rows
        grader = Grader(family, n_graded, widths, self._sample or Sample(n_graded))

        if scheme is None:
            card, details["refits"] = leave_one_out(first.paths, census, alphas, optimum, grader)
            scored = [(card, census.counts == 1)]
        elif isinstance(scheme, Source):
            scored = list(scheme.run([scoring_job(scheme, Everything(), models, census, grader)]))
        else:
            scored = [
                each for learner in chain([first], learners) for each in self._score_folds(learner, alphas, grader)
            ]
            self._show_hopeless_folds(models)

        scale = spread(census.variance, 1.0) if self._options.standardize else np.ones(source.n_features)
        runs = Runs(
            decays=decays,
            train_loss=family.loss_factor * optimum.loss / census.weight,
            weight_norm=_norms(models, scale**2),
            diverged=np.zeros(len(decays), np.bool_),
        )
        notes = tuple(self._notes(unscored=sum(counts for _, counts in scored)))
        method = Method(
            engine="glm", family=family, standardize=self._options.standardize, notes=notes, details=details
        )
        scores = self._scores([card for card, _ in scored if card is not None], len(decays))
        path = GlmPath(source.layout, scale, *models, family, has_exposure=source.n_targets > 1)
        return Sweep(runs=runs, scores=scores, models=path, method=method)

    def _scores(self, cards: list[Scorecard], n_strengths: int) -> Scores:
        if cards:
            return Scorecard.of_folds(cards).scores(describe(self._scheme))
        if self._watcher:  # it has scores of its own
            return Scores(loss=np.full(n_strengths, np.nan))
        raise InputError(
            "No held-out row can be scored: each has weight 0, or a class that its fold never saw, or a fold whose "
            f"training rows {self._family.lack}."
        )

    def _solved_learners(self, alphas: np.ndarray) -> Iterator[Learner]:
        for learner in self._learners(len(alphas)):
            learner.paths.solve(alphas, self._report)
            yield learner

    def _learners(self, n_strengths: int) -> Iterator[Learner]:
        """They are kept if there is room, so that a grid that grows is solved only at its new strengths."""
        training = self._training
        if self._kept:
            yield from self._kept
            return
        cells = self._source.n_features * self._family.n_outputs * n_strengths + self._source.n_rows
        if training.is_narrowed:
            cells += self._source.n_rows * self._source.row_cost  # a fold's rows are a copy
        for learner in training.learners(n_strengths):
            if cells * len(training.sets) <= _KEPT_CELLS or len(learner.numbers) == len(training.sets):
                self._kept.append(learner)
            yield learner

    def _score_folds(self, learner: Learner, alphas: np.ndarray, grader: Grader) -> list[Any]:
        jobs = []
        for place, number in enumerate(learner.numbers):
            if number > 0:
                split, optimum = self._splits[number - 1], learner.paths.at(alphas, place)
                models = learner.models(optimum.theta)
                if self._watcher:
                    self._watcher(split, models, optimum.iterations)
                jobs.append(
                    scoring_job(self._source, split.test.rows, models, self._training.sets[number].census, grader)
                )
        return list(filter(None, self._source.run(jobs))) if jobs else []

    def _show_hopeless_folds(self, like: Models) -> None:
        if self._watcher is None:
            return
        for split, own in self._hopeless:
            constants = np.broadcast_to(self._family.null_intercept(own.sums), like.intercept.shape)
            self._watcher(split, Models(np.zeros_like(like.coef), constants), np.zeros(len(constants), np.intp))

    def _report(self, n_fits: int) -> None:
        self._done = min(self._done + n_fits, self._total)
        if self._callback:
            self._callback(Progress(self._done, self._total))

    def _notes(self, unscored: Any) -> Iterator[str]:
        yield from rare_class_note(self._family, unscored)
        if self._n_skipped:
            yield f"Skipped {counted(self._n_skipped, 'fold')} whose training rows {self._family.lack}."


def _norms(models: Models, squared_scales: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("akj,akj,j->a", models.coef, models.coef, squared_scales))


def _final_optimum(learner: Learner, alphas: np.ndarray) -> Optimum:
    optimum = learner.paths.at(alphas, 0)
    if alphas[0] == 0:
        for values, undecayed in zip(optimum, undecayed_optimum(learner.paths), strict=True):
            values[0] = undecayed[0]
    return optimum


def _checked(census: Census | None, family: Likelihood, is_left_out: bool) -> Census:
    if census is None:
        raise InputError("Every sample weight is zero, so there is nothing to fit.")
    if census.weight_squares < 1e-200:
        raise InputError("The sample weights are too small to square. Multiply them all by a large number.")
    if not census.can_be_fitted:
        raise InputError(f"There is nothing to learn: the rows {family.lack}, among those with a weight above 0.")
    if is_left_out and np.count_nonzero(census.counts > 1) < 2:
        if isinstance(family, Logistic):
            rare = listing([str(label) for label in family.classes[census.counts == 1].tolist()])
            raise InputError(f"Holding rows out needs two classes with 2 rows or more, and these have one: {rare}.")
        raise InputError("Holding rows out needs at least 2 rows whose target is above 0, and there is one.")
    return census
