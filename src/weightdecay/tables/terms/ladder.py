"""The ladder: the mean, lines, curves and pairs on the same folds, and the simplest that is not clearly beaten."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weightdecay.data.source import Chunk
from weightdecay.engines.banded.fit import Fit
from weightdecay.engines.banded.outcome import Outcome, default_multipliers, outcome_of
from weightdecay.engines.banded.trials import Trial, Trials
from weightdecay.families.family import Family
from weightdecay.families.gaussian import GAUSSIAN, LOG_GAUSSIAN
from weightdecay.families.likelihood import Likelihood
from weightdecay.results.consumers import Sample
from weightdecay.results.ladder import TERMS, Ladder, Rung
from weightdecay.results.parts import Scores
from weightdecay.results.scorecard import Grader
from weightdecay.results.tally import tally
from weightdecay.tables.terms.catalogue import Catalogue
from weightdecay.tables.terms.growth import EFFORT, Learnt, fit_pairs
from weightdecay.tables.terms.lines import linear_design
from weightdecay.tables.terms.pieces import Structure

_FEW_WEIGHTS, _FINE = 500, np.append(0, np.geomspace(1e-2, 1e8, 31))  # multipliers for the linear model
_ROUNDING = 1e-10  # of the baseline
_NO_GAIN, _TOO_MUCH_TO_FORGO = 1e-3, 0.05  # of the loss


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    structure: Structure  # of the final fit
    outcomes: list[Outcome]
    scores: Scores

    @property
    def family(self) -> Family:
        return self.outcomes[0].final[0].family

    @property
    def best(self) -> int:
        return int(np.nan_to_num(self.scores.loss, nan=np.inf).argmin())

    @property
    def loss(self) -> float:
        return float(self.scores.loss[self.best])

    def by_fold(self, index: int) -> np.ndarray:
        return np.array([each.card.losses.mean[-1, index] for each in self.outcomes if each.card])

    def gain_se(self, index: int, others: np.ndarray) -> float | None:
        """Of the paired difference from other losses by fold."""
        weights = np.array([each.card.losses.weight for each in self.outcomes if each.card])
        se = tally([(self.by_fold(index) - others)[None, None]], 1, weights).standard_error()
        return None if se is None else float(se[0, 0])

    def clearly_beats(self, other: Candidate) -> bool:
        """By a standard error. A few wild rows can make that huge, so a large gain counts in any case."""
        se = self.gain_se(self.best, other.by_fold(other.best)) or 0
        gain = other.loss - self.loss - _ROUNDING * (self.scores.baseline or 0)
        return gain > np.clip(se, _NO_GAIN * other.loss, _TOO_MUCH_TO_FORGO * other.loss)


@dataclass(frozen=True, eq=False)
class Climber:
    trials: Trials
    catalogue: Catalogue
    rows: Chunk  # the catalogue's sample
    multipliers: np.ndarray
    sample: Sample  # of held-out residuals
    standardize: bool

    def climb(self, terms: str, is_positive: bool) -> tuple[Candidate, Candidate, Ladder]:
        """The linear candidate, the chosen one, and all of them as a ladder."""
        family = self.trials.family
        found = [self._linear(), *self._flexible(family, terms)]
        if terms != "auto":
            return found[0], found[-1], _ladder(found, found[-1])
        if is_positive:
            found += self._flexible(LOG_GAUSSIAN, terms, rival=found[1])
        found.sort(key=lambda candidate: TERMS.index(candidate.name))
        best = min(found, key=lambda candidate: candidate.loss)
        chosen = next(candidate for candidate in found if not best.clearly_beats(candidate))
        return found[0], chosen, _ladder(found, chosen)

    def _linear(self) -> Candidate:
        structure, grader = (
            Structure.of(self.catalogue.encoder, self.catalogue.lines()),
            self._grader(self.trials.family),
        )

        self.trials.share(structure.design, GAUSSIAN)
        is_cheap = structure.design.n_weights < _FEW_WEIGHTS and not isinstance(grader.family, Likelihood)
        multipliers = _FINE if is_cheap else np.append(default_multipliers(grader.family, None), _FINE[-1])

        def work(trial: Trial) -> Outcome:
            fit = trial.fit(linear_design(trial, structure, self.standardize), grader.family, EFFORT)
            return outcome_of(trial, fit, multipliers, grader)

        return self._candidate("linear", structure, self.trials.each(work, n_bytes=structure.n_bytes, stage="Lines"))

    def _flexible(self, family: Family, terms: str, rival: Candidate | None = None) -> list[Candidate]:
        """Curves, and then pairs unless the curves lose to the `rival`."""
        structure = Structure.of(self.catalogue.encoder, self.catalogue.curves(family.is_exponential))
        grader, n_bytes = self._grader(family), structure.n_bytes

        def with_curves(trial: Trial) -> tuple[Outcome, Learnt]:
            fit = trial.fit(structure.design, family, EFFORT)
            return self._outcome(trial, structure, fit, grader), Learnt.of(structure, fit)

        def with_pairs(trial: Trial, before: tuple[Outcome, Learnt]) -> tuple[Outcome, Structure]:
            if found := fit_pairs(trial, before[1], family, self.catalogue, self.rows):
                return self._outcome(trial, *found, grader), found[0]
            return before[0], structure

        if not isinstance(family, Likelihood):
            self.trials.share(structure.design, family)
        first = self.trials.each(with_curves, n_bytes=n_bytes, stage="Curves")
        curves = self._candidate("curves", structure, [outcome for outcome, _ in first])
        if terms == "curves" or (rival is not None and not curves.loss < rival.loss):
            return [curves]
        second = self.trials.each(with_pairs, first, n_bytes=n_bytes, stage="Pairs")
        return [curves, self._candidate("pairs", second[0][1], [outcome for outcome, _ in second])]

    def _outcome(self, trial: Trial, structure: Structure, fit: Fit, grader: Grader) -> Outcome:
        design = None
        if trial.test is not None:
            values = self.rows.X[trial.trains_on(self.rows.numbers)]
            low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
            design = structure.flat_beyond(low, high, self.catalogue.encoder)
        return outcome_of(trial, fit, self.multipliers, grader, design)

    def _grader(self, family: Family) -> Grader:
        return self.trials.grader(family, self.sample)

    def _candidate(self, name: str, structure: Structure, outcomes: list[Outcome]) -> Candidate:
        return Candidate(name, structure, outcomes, self.trials.scores([outcome.card for outcome in outcomes]))


def _ladder(found: Sequence[Candidate], chosen: Candidate) -> Ladder:
    """Each rung is compared with the one before it that has the same link, or else with the same terms."""
    first = found[0]
    assert first.scores.baseline is not None
    rungs = [Rung("mean", first.scores.baseline)]
    for position, candidate in enumerate(found):
        earlier = [each for each in found[:position] if each.family is candidate.family] or found[:position]
        before = earlier[-1].by_fold(earlier[-1].best) if earlier else first.by_fold(-1)
        over = found.index(earlier[-1]) + 1 if earlier else 0
        name = candidate.name + (", log link" if candidate.family is LOG_GAUSSIAN else "")
        rungs.append(Rung(name, candidate.loss, over, candidate.gain_se(candidate.best, before)))
    return Ladder(rungs, chosen=found.index(chosen) + 1)
