"""`sweep_function`: a grid or a search around any training loop."""

from collections.abc import Callable
from typing import Any

import numpy as np

from weightdecay.base import checks
from weightdecay.base.errors import InputError
from weightdecay.base.files import PathLike
from weightdecay.base.progress import Callback, Progress
from weightdecay.base.text import call_text, changed_from, counted
from weightdecay.engines.function.ledger import Ledger, opened
from weightdecay.engines.function.outcome import Outcome, call
from weightdecay.engines.function.pooling import held_out_losses, pooled
from weightdecay.engines.search.exploring import explore
from weightdecay.engines.search.request import Request
from weightdecay.results.parts import Method
from weightdecay.results.points import Point, Scale
from weightdecay.results.sweep import Sweep, hand_over


def sweep_function(
    run: Callable[..., Any],
    *,
    steps: int | None = None,
    lr: Any = "auto",
    lr_range: tuple[float, float] | None = None,
    decays: Any = None,
    runs: int | None = None,
    optimizer: str = "adamw",
    momentum: float = 0.0,
    repeats: int = 1,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    callback: Callback | None = None,
) -> Sweep:
    """Find the learning rate and the decay for a function that trains once, in any framework.

    Args:
        run: `run(decay=..., lr=..., seed=...)` returns the held-out loss, or a dict with "valid_loss". Its other
            numbers become metrics, but for "train_loss" and "weight_norm". If it raises, the other runs go on.
        steps: The optimizer steps in a run, roughly. They set the scale of our own decays.
        lr, lr_range, decays, runs: As for `sweep_torch`. Without `lr_range`, a search begins within 1e-5 to 0.1.
        optimizer, momentum: How `run` decays: as "adamw" does, as "sgd" with this momentum, or as coupled "adam".
        repeats: Runs of each point with the seeds seed, seed + 1, ..., which give standard errors.
        checkpoint: A folder that keeps the finished runs, so that the same call goes on from there.
        callback: Called with a `Progress` event after each run; see `ProgressBar`.
    """
    request = Request.of(lr, decays, lr_range, runs)
    scale = _scale(request, steps, optimizer, momentum)
    _require_signature(run)
    first = checks.whole_number("seed", seed, 0)
    seeds = range(first, first + checks.whole_number("repeats", repeats))
    given = {"steps": steps, "lr": lr, "lr_range": lr_range, "decays": decays, "runs": runs, "checkpoint": checkpoint}
    details = {"optimizer": optimizer, "momentum": momentum, "repeats": repeats, "seed": seed}
    text = call_text("sweep_function", "run", changed_from(sweep_function.__kwdefaults__ or {}, given | details))

    with opened(checkpoint, None if steps is None else scale.steps, run) as ledger:
        caller = _Caller(run, seeds, ledger, callback)

        def result() -> Sweep | None:
            points = sorted(caller.finished)
            method = Method(engine="function", notes=_notes(ledger), call=text, details=details)
            return pooled(points, caller.outcomes(points), scale, method) if points else None

        try:
            explore(request, scale, caller.train)
        except BaseException as error:
            hand_over(error, result())
            raise
    caller.report(len(caller.finished))
    sweep = result()
    assert sweep is not None
    if sweep.runs.failed.all():
        some = " with one of its seeds or more" if len(seeds) > 1 else ""
        caller.raised[0].add_note(f"Every run raised an error{some}. This was the first.")
        raise caller.raised[0]
    return sweep


class _Caller:
    def __init__(self, run: Callable[..., Any], seeds: range, ledger: Ledger, callback: Callback | None) -> None:
        self._run, self._seeds, self._ledger, self._callback = run, seeds, ledger, callback
        self.finished: dict[Point, list[Outcome]] = {}
        self.raised: list[Exception] = []
        self._last: Progress | None = None

    def train(self, points: list[Point], expected: int) -> np.ndarray:
        for point in points:
            self.finished[point] = [self._outcome(point, seed) for seed in self._seeds]
            self.report(expected)
        return held_out_losses(self.outcomes(points))

    def outcomes(self, points: list[Point]) -> list[list[Outcome]]:
        return [list(repeat) for repeat in zip(*(self.finished[point] for point in points), strict=True)]

    def _outcome(self, point: Point, seed: int) -> Outcome:
        if (outcome := self._ledger.recall(seed, point)) is None:
            outcome = call(self._run, point, seed, self.raised)
            self._ledger.add(seed, point, outcome)
        return outcome

    def report(self, expected: int) -> None:
        event = Progress(len(self.finished), expected, stage="Training")
        if self._callback and event != self._last:
            self._callback(event)
        self._last = event


def _scale(request: Request, steps: Any, optimizer: str, momentum: Any) -> Scale:
    checks.one_of("optimizer", optimizer, ("adamw", "sgd", "adam"))
    if checks.positive_number("momentum", momentum, or_zero=True) >= 1 or (momentum and optimizer != "sgd"):
        raise InputError(f'momentum goes with optimizer="sgd", and must be below 1, not {momentum!r}.')
    if steps is None and optimizer != "adam" and (request.rates is None or request.decays is None):
        raise InputError("Pass steps=, the optimizer steps in one run: a decay's effect goes by lr·decay·steps.")
    return Scale(1 if steps is None else checks.whole_number("steps", steps), momentum, optimizer == "adam")


def _require_signature(run: Any) -> None:
    try:
        checks.signature_of(run).bind(decay=0.0, lr=1.0, seed=0)
    except (TypeError, ValueError) as error:
        raise InputError(f"run must be a function that takes decay, lr and seed by name: {error}.") from error


def _notes(ledger: Ledger) -> tuple[str, ...]:
    if not ledger.n_of_other_code:
        return ()
    return (
        f"The checkpoint had {counted(ledger.n_of_other_code, 'run')} from before the function's text changed. "
        "If it now trains differently, use another folder.",
    )
