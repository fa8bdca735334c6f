"""A table on the banded engine: curves and pairs, or a linear model with very many levels."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from weightdecay.data.scaling import Options
from weightdecay.data.source import Chunk, StreamSource
from weightdecay.engines.banded.outcome import Outcome, default_multipliers, make_sweep, outcome_of
from weightdecay.engines.banded.trials import Trial, Trials
from weightdecay.families.gaussian import GAUSSIAN
from weightdecay.families.likelihood import Likelihood
from weightdecay.results.choice import Choice
from weightdecay.results.effects import Effects
from weightdecay.results.generalized import GlmPath
from weightdecay.results.ladder import Ladder
from weightdecay.results.linear import StoredPath
from weightdecay.results.sweep import Sweep
from weightdecay.tables.fitting.fitted import Fitted, blank_model, slopes_of
from weightdecay.tables.fitting.linear import Plan, linear_sweep
from weightdecay.tables.fitting.prepare import layout_of
from weightdecay.tables.fitting.study import Study
from weightdecay.tables.terms.catalogue import Catalogue
from weightdecay.tables.terms.describing import Describer, group_labels
from weightdecay.tables.terms.growth import EFFORT
from weightdecay.tables.terms.ladder import Candidate, Climber
from weightdecay.tables.terms.lines import feature_scale, linear_design
from weightdecay.tables.terms.pieces import Structure
from weightdecay.tables.terms.saving import TermModels, saved

_HELD_BYTES = 2**26  # of values; a larger table is read again for each pass
_SAMPLE_ROWS, _SAMPLE_CELLS, _FEWEST_SAMPLE_ROWS = 2**15, 2**22, 1000
_AS_GIVEN = replace(EFFORT, tolerance=np.inf)
_DESCRIBED_TARGETS = 8
_AROUND_THE_BEST = np.geomspace(1e-3, 1e3, 19)


def _set_up(study: Study, plan: Plan) -> tuple[Trials, Catalogue, Chunk]:
    prepared, encoder = study.prepared, study.prepared.schema.features
    assert plan.held_out.folds is not None
    source = prepared.source(None, None, as_values=True)
    if isinstance(source, StreamSource) and source.n_bytes <= _HELD_BYTES:
        source = source.in_memory()
    trials = Trials(source, plan.held_out.folds, prepared.reader.family, plan.callback)
    rows = study.units.sample(int(np.clip(_SAMPLE_CELLS // len(encoder.columns), _FEWEST_SAMPLE_ROWS, _SAMPLE_ROWS)))
    return trials, Catalogue(encoder, rows.X, prepared.n_rows, frozenset(prepared.schema.n_empty)), rows


def fit_terms(study: Study, plan: Plan, terms: str, choice: Choice) -> Fitted:
    prepared, (trials, catalogue, rows) = study.prepared, _set_up(study, plan)
    encoder, multipliers = catalogue.encoder, default_multipliers(trials.family, plan.decays)
    target, *others = prepared.schema.targets.amounts.values()
    is_positive = not others and target.range is not None and target.range[0] > 0
    climber = Climber(trials, catalogue, rows, multipliers, study.sample, plan.standardize)
    linear, chosen, ladder = climber.climb(terms, is_positive and not isinstance(trials.family, Likelihood))
    if chosen is linear:
        sweep, baseline = linear_sweep(study, plan)
        sweep = sweep.select(choice.rule, per_target=choice.per_target)
        ladder.rungs[1] = replace(ladder.rungs[1], loss=float(sweep.valid_loss[sweep.lowest_index]))  # on its own grid
        return replace(Fitted.of_linear(prepared, encoder, sweep, baseline), ladder=ladder)

    fit, thetas = chosen.outcomes[0].final
    blank, structure = replace(blank_model(prepared, encoder), family=fit.family), chosen.structure
    models = TermModels(blank, structure, multipliers, thetas)
    sweep = make_sweep(trials, chosen.outcomes, multipliers, models, group_labels(structure), Options(True, True))
    sweep = sweep.select(choice.rule, per_target=choice.per_target).noting(*_simpler_is_better(ladder))
    sweep = replace(sweep, method=replace(sweep.method, details=sweep.method.details | {"terms": chosen.name}))
    assert sweep.best_index is not None and sweep.lowest_index is not None
    model, lowest = sweep.model(), sweep.model(multipliers[sweep.lowest_index])

    describer, theta = (
        Describer(encoder, catalogue.values, catalogue.locate, structure, fit),
        models.theta(sweep.best_index),
    )
    effects = []
    for place, name in enumerate(model.targets[:_DESCRIBED_TARGETS]):
        outputs = slice(None) if len(model.targets) == 1 else slice(place, place + 1)
        found = describer.effects(theta, outputs, multipliers[sweep.best_index[place]])
        effects.append(Effects(name, model.prediction_names[-len(theta) :][outputs], found))
    slopes = _slopes(study, linear, plan.standardize)
    return Fitted(sweep, model, lowest, fit.baseline.intercept(fit.family), slopes, ladder, effects)


def _slopes(study: Study, linear: Candidate, standardize: bool) -> np.ndarray:
    encoder, (fit, _) = study.prepared.schema.features, linear.outcomes[0].final
    model = saved(blank_model(study.prepared, encoder), linear.structure, fit.theta)
    return slopes_of(model, feature_scale(encoder, linear.structure, fit.rows.design), standardize)


def _simpler_is_better(ladder: Ladder) -> Iterator[str]:
    chosen, best = ladder.rungs[ladder.chosen], min(ladder.rungs[1:], key=lambda rung: rung.loss)
    if best.loss < 0.99 * chosen.loss and ladder.rungs.index(best) < ladder.chosen:
        yield f"The simpler model, {best.name}, has a lower held-out loss than {chosen.name}. Try --terms auto."


def sweep_by_levels(study: Study, plan: Plan) -> tuple[Sweep, np.ndarray]:
    """The linear sweep. Its strengths lie around the one that the marginal likelihood prefers."""
    prepared, (trials, catalogue, _) = study.prepared, _set_up(study, plan)
    encoder, family = catalogue.encoder, trials.family
    structure, grader = Structure.of(encoder, catalogue.lines()), trials.grader(family, study.sample)
    trials.share(structure.design, GAUSSIAN)
    whole = trials.all[0].fit(linear_design(trials.all[0], structure, plan.standardize), family, EFFORT)
    weight, decays = whole.baseline.weight, plan.decays
    if decays is None:
        decays = np.append([] if isinstance(family, Likelihood) else 0, whole.strengths / weight * _AROUND_THE_BEST)
    default_multipliers(family, decays)

    def work(trial: Trial) -> Outcome:
        fit = (
            whole
            if trial.is_final
            else trial.fit(linear_design(trial, structure, plan.standardize), family, _AS_GIVEN, whole.strengths)
        )
        return outcome_of(trial, fit, decays * weight / fit.strengths, grader)

    outcomes, blank = trials.each(work, n_bytes=structure.n_bytes, stage="Fitting"), blank_model(prepared, encoder)
    found = [saved(blank, structure, theta) for theta in outcomes[0].final[1]]
    coefs, intercepts = np.array([each.coef for each in found]), np.array([each.intercept for each in found])
    parts = layout_of(encoder, prepared.roles), feature_scale(encoder, structure, whole.rows.design), coefs, intercepts
    has_exposure = prepared.roles.exposure is not None
    path = GlmPath(*parts, family, has_exposure) if isinstance(family, Likelihood) else StoredPath(*parts)
    sweep = make_sweep(trials, outcomes, decays, path, [None], Options(plan.standardize, True))
    return replace(sweep, runs=replace(sweep.runs, group_decays=None)), whole.baseline.intercept(family)
