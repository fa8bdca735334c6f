"""From the runs of all repeats to a `Sweep`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from weightdecay.base.progress import History
from weightdecay.base.text import listing
from weightdecay.engines.nets.batches import rows_in
from weightdecay.engines.nets.keeping.models import KeptModels
from weightdecay.engines.nets.runs import NORM, TRAIN_LOSS, VALID_LOSS, Run
from weightdecay.engines.nets.session import Session
from weightdecay.results.metrics import direction_of
from weightdecay.results.parts import Method, Runs, has_blown_up
from weightdecay.results.points import Point, rates_and_decays
from weightdecay.results.repeats import pooled_scores
from weightdecay.results.sweep import Sweep

Key = tuple[int, Point]  # with its repeat


def history(session: Session, points: list[Point], runs: Mapping[Key, Run], is_unfinished: bool = False) -> History:
    """The mean over the repeats that have got so far."""
    timeline, shape = session.setup.recipe.timeline, next(iter(runs.values())).curves.shape
    curves = np.full((1 + max(repeat for repeat, _ in runs), *shape, len(points)), np.nan)
    index_of = {point: index for index, point in enumerate(points)}
    for (repeat, point), run in runs.items():
        curves[repeat, ..., index_of[point]] = run.curves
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


def pooled(
    session: Session, points: list[Point], finished: Mapping[Key, Run], call: str, details: dict[str, Any]
) -> Sweep | None:
    """Of the repeats that are complete, or else of the first one's finished points. None if there are none."""
    points, setup = sorted(point for point in points if (0, point) in finished), session.setup
    if not points:
        return None
    repeats = [each for each in range(session.options.repeats) if all((each, point) in finished for point in points)]
    table = [[finished[repeat, point] for point in points] for repeat in repeats]
    curves = history(session, points, {(i, p): finished[each, p] for i, each in enumerate(repeats) for p in points})
    final = np.array([[run.result for run in own] for own in table]).mT  # (repeats, quantities, points)
    runs = _runs(session, points, final, curves, table[0])
    directions = {name: direction_of(name if callable(f) else f) for name, f in setup.task.metrics.items()}
    notes = *_held_note(setup.template, setup.held_in_eval), *setup.recipe.schedule.notes(), *_rounding_note(session)
    details = _details(session, runs, len(repeats)) | details
    return Sweep(
        runs=runs,
        scores=pooled_scores(runs, final[:, VALID_LOSS:], directions, _influence(table)) if session.has_valid else None,
        models=KeptModels(setup.template, [run.weights for run in table[0]]),
        method=Method(engine="torch", notes=notes, call=call, details=details),
    )


def _details(session: Session, runs: Runs, repeats: int) -> dict[str, Any]:
    options, recipe, timeline = session.options, session.setup.recipe, session.setup.recipe.timeline
    found: dict[str, Any] = {"optimizer": recipe.name}
    found |= {} if runs.lrs is None or runs.compares_rates else {"lr": float(runs.lrs[0])}
    found |= {"max_steps": timeline.n_steps} if timeline.epochs is None else {"epochs": timeline.epochs}
    found |= {"batch_size": rows_in(session.batch), "repeats": repeats, "seed": options.seed}
    if session.scored[0][1] is not session.train:
        found["scored_train_batches"] = session.scored[0][1].count
    return found | {"device": str(session.randomness.device)}


def held_out_losses(session: Session, points: list[Point], finished: Mapping[Key, Run]) -> np.ndarray:
    """The mean over the repeats: infinite where one has diverged, and NaN without held-out data."""
    final = np.array([[finished[each, point].result for point in points] for each in range(session.options.repeats)]).mT
    with np.errstate(all="ignore"):
        return np.where(_diverged(session, final), np.inf, final[:, VALID_LOSS].mean(axis=0))


def _diverged(session: Session, final: np.ndarray) -> np.ndarray:
    """A run has diverged if its loss has blown up and its weights have grown too, or if anything is not finite."""
    weights = (session.setup.template.get_parameter(name).detach() for name in session.layers)
    start_norm = math.hypot(*(float(each.float().norm()) for each in weights))
    blown_up = has_blown_up(final[:, TRAIN_LOSS], abs(session.start_loss)) & (final[:, NORM] > 2 * start_norm)
    is_lost = ~np.isfinite(final[:, : VALID_LOSS + session.has_valid]).all(axis=1)
    return (blown_up | is_lost).any(axis=0)


def _runs(session: Session, points: list[Point], final: np.ndarray, curves: History, first: list[Run]) -> Runs:
    setup, options = session.setup, session.options
    with np.errstate(all="ignore"):
        means = final.mean(axis=0)
    marks, stops_early = setup.recipe.timeline.marks, options.keep == "best" or options.patience
    lrs, decays = rates_and_decays(points)
    return Runs(
        decays=decays,
        lrs=lrs,
        pulls=session.scale.pull(lrs, decays) if np.ptp(lrs) else None,
        train_loss=means[TRAIN_LOSS],
        weight_norm=means[NORM],
        diverged=_diverged(session, final),
        history=curves,
        timescales=setup.recipe.timescales(lrs, decays),
        kept_at=marks[[run.kept for run in first]] if stops_early else None,
        from_start=setup.recipe.decays_to_start,
    )


def _influence(table: list[list[Run]]) -> np.ndarray | None:
    """(points, held-out rows), averaged over the repeats."""
    sizes = {len(run.influence) for own in table for run in own if run.influence is not None}
    if len(sizes) != 1 or (n_rows := sizes.pop()) < 2:
        return None
    lost = np.full(n_rows, np.nan)
    with np.errstate(all="ignore"):
        return np.mean([[lost if run.influence is None else run.influence for run in own] for own in table], axis=0)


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
