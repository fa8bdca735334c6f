"""From the runs of all repeats to a `Sweep`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from weightdecay.base.progress import History
from weightdecay.base.text import listing
from weightdecay.engines.nets.batches import rows_in
from weightdecay.engines.nets.keeping.models import KeptModels
from weightdecay.engines.nets.runs import NORM, TRAIN_LOSS, VALID_LOSS, Run
from weightdecay.engines.nets.session import Session
from weightdecay.results.metrics import Metric, direction_of
from weightdecay.results.parts import Method, Runs, Scores, has_blown_up
from weightdecay.results.sweep import Sweep

Key = tuple[int, int]  # a repeat, and a strength's index


def history(session: Session, runs: Mapping[Key, Run], is_unfinished: bool = False) -> History:
    """The mean over the repeats that have got so far."""
    timeline, shape = session.setup.recipe.timeline, next(iter(runs.values())).curves.shape
    curves = np.full((1 + max(repeat for repeat, _ in runs), *shape, len(session.decays)), np.nan)
    for (repeat, index), run in runs.items():
        curves[repeat, ..., index] = run.curves
    with np.errstate(all="ignore"):
        is_ragged = is_unfinished or session.options.patience
        mean = np.nansum(curves, axis=0) / (~np.isnan(curves)).sum(axis=0) if is_ragged else curves.mean(axis=0)
    count = shape[1] - int(np.isnan(mean[NORM]).all(axis=1)[::-1].argmin()) if is_ragged else shape[1]
    marks, mean, names = timeline.marks[:count], mean[:, :count], list(session.setup.task.metrics)
    return History(
        marks / timeline.steps_per_epoch if timeline.by_steps else marks,
        mean[TRAIN_LOSS],
        mean[VALID_LOSS] if session.has_valid else None,
        mean[NORM],
        marks if timeline.by_steps else None,
        dict(zip(names, mean[VALID_LOSS + 1 :], strict=False)),
        dict(zip(session.layers, mean[VALID_LOSS + 1 + len(names) :], strict=True)),
    )


def pooled(session: Session, finished: Mapping[Key, Run], call: str, details: dict[str, Any]) -> Sweep | None:
    """Of the repeats that are complete, or else of the first one's finished strengths. None if there are none."""
    indexes = [index for index in range(len(session.decays)) if (0, index) in finished]
    if not indexes:
        return None
    repeats = [each for each in range(session.options.repeats) if all((each, i) in finished for i in indexes)]
    session, setup = replace(session, decays=session.decays[indexes]), session.setup
    table = [[finished[repeat, index] for index in indexes] for repeat in repeats]
    runs = {(repeat, index): run for repeat, own in enumerate(table) for index, run in enumerate(own)}
    final = np.array([[run.result for run in own] for own in table]).mT  # (repeats, quantities, strengths)
    notes = *_held_note(setup.template, setup.held_in_eval), *setup.recipe.schedule.notes(), *_rounding_note(session)
    return Sweep(
        runs=_runs(session, final, history(session, runs), table[0]),
        scores=_scores(session, final[:, VALID_LOSS:], table) if session.has_valid else None,
        models=KeptModels(setup.template, [run.weights for run in table[0]]),
        method=Method(engine="torch", notes=notes, call=call, details=_details(session, len(repeats)) | details),
    )


def _details(session: Session, repeats: int) -> dict[str, Any]:
    options, recipe, timeline = session.options, session.setup.recipe, session.setup.recipe.timeline
    found: dict[str, Any] = {"optimizer": recipe.name, "lr": recipe.lr}
    found |= {"max_steps": timeline.n_steps} if timeline.epochs is None else {"epochs": timeline.epochs}
    found |= {"batch_size": rows_in(session.batch), "repeats": repeats, "seed": options.seed}
    if session.scored[0][1] is not session.train:
        found["scored_train_batches"] = session.scored[0][1].count
    return found | {"device": str(session.randomness.device)}


def _runs(session: Session, final: np.ndarray, curves: History, first: list[Run]) -> Runs:
    """A run has diverged if its loss has blown up and its weights have grown too, or if anything is not finite."""
    setup, options = session.setup, session.options
    start_norm = math.hypot(
        *(float(setup.template.get_parameter(name).detach().float().norm()) for name in session.layers)
    )
    blown_up = has_blown_up(final[:, TRAIN_LOSS], abs(session.start_loss)) & (final[:, NORM] > 2 * start_norm)
    is_lost = ~np.isfinite(final[:, : VALID_LOSS + session.has_valid]).all(axis=1)
    with np.errstate(all="ignore"):
        means = final.mean(axis=0)
    marks, stops_early = setup.recipe.timeline.marks, options.keep == "best" or options.patience
    return Runs(
        decays=session.decays,
        lrs=np.full(len(session.decays), setup.recipe.lr),
        train_loss=means[TRAIN_LOSS],
        weight_norm=means[NORM],
        diverged=(blown_up | is_lost).any(axis=0),
        history=curves,
        timescales=setup.recipe.timescales(session.decays),
        kept_at=marks[[run.kept for run in first]] if stops_early else None,
        from_start=setup.recipe.decays_to_start,
    )


def _scores(session: Session, final: np.ndarray, table: list[list[Run]]) -> Scores:
    """`final` is (repeats, the loss and each metric, strengths)."""
    with np.errstate(all="ignore"):
        means, errors = final.mean(axis=0), _between_repeats(final)
        gain_se = _gain_se(table, _between_repeats(final[:, 0] - final[:, 0, :1]))
    metrics = {
        name: Metric(means[row], None if errors is None else errors[row], direction_of(name if callable(f) else f))
        for row, (name, f) in enumerate(session.setup.task.metrics.items(), 1)
    }
    return Scores(loss=means[0], se=None if errors is None else errors[0], gain_se=gain_se, metrics=metrics)


def _gain_se(table: list[list[Run]], between_repeats: np.ndarray | None) -> np.ndarray | None:
    """Of each strength's difference from the first: other seeds would move it, and so would other held-out rows.

    With u a row's influence, averaged over the repeats, the rows add the variance Σ(u - u₀)²·n/(n - 1).
    """
    sizes = {len(run.influence) for own in table for run in own if run.influence is not None}
    if len(sizes) != 1 or (n_rows := sizes.pop()) < 2:
        return None
    lost = np.full(n_rows, np.nan)
    mean = np.mean([[lost if run.influence is None else run.influence for run in own] for own in table], axis=0)
    variance = ((mean - mean[0]) ** 2).sum(axis=1) * n_rows / (n_rows - 1)
    return np.sqrt(variance + (0 if between_repeats is None else between_repeats**2))


def _between_repeats(values: np.ndarray) -> np.ndarray | None:
    """The standard error of the mean over the first axis."""
    return values.std(axis=0, ddof=1) / len(values) ** 0.5 if len(values) > 1 else None


def _rounding_note(session: Session) -> tuple[str, ...]:
    is_coarse = any(session.setup.template.get_parameter(name).itemsize < 4 for name in session.layers)
    note = "Your optimizer works on 16-bit weights, which round a weak decay away. Ours keep float32 master weights."
    return (note,) if is_coarse and session.setup.recipe.make_optimizer else ()


def _held_note(template: nn.Module, held: list[str]) -> tuple[str, ...]:
    def has_modes(layer: nn.Module) -> bool:
        return "Dropout" in type(layer).__name__ or hasattr(layer, "running_mean")

    parts = [name for name in held if any(map(has_modes, template.get_submodule(name).modules()))]
    note = f"Frozen parts stayed in eval mode, as they came: {listing(parts)}. Call model.train() first to undo that."
    return (note,) if parts else ()
