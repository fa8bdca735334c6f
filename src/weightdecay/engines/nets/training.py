"""The one training loop, for stacked and single copies alike."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from weightdecay.base.errors import InputError
from weightdecay.engines.nets.batches import Batches, tensors_in
from weightdecay.engines.nets.copies.single import Copies, Setup, Single
from weightdecay.engines.nets.copies.stacked import Graphed, Stacked
from weightdecay.engines.nets.copies.watching import NanWatcher
from weightdecay.engines.nets.keeping.checkpoint import Slot
from weightdecay.engines.nets.plan import Plan
from weightdecay.engines.nets.runs import VALID_LOSS, Run
from weightdecay.engines.nets.session import Session
from weightdecay.results.points import Point

_STEPS_PER_PAUSE = 50


@dataclass
class Position:
    epoch: int = 0  # that is under way
    batches: int = 0  # read in it
    step: int = 0
    evaluations: int = 0
    at_epoch_start: Any = None  # the generators' states, from which its batches can be read again


class Training:
    """Copies at some points, from one start. With a `slot`, it goes on from there and saves each evaluation."""

    def __init__(
        self, session: Session, setup: Setup, repeat: int, points: list[Point], plan: Plan, slot: Slot | None
    ) -> None:
        self._session, self._setup, self._repeat, self.points = session, setup, repeat, points
        self._plan, self._slot, self._timeline = plan, slot, setup.recipe.timeline
        shape = VALID_LOSS + 1 + len(setup.task.metrics) + len(session.layers), len(self._timeline.marks)
        self.runs, self.at = [Run(np.full(shape, np.nan)) for _ in points], Position()
        self.stop = threading.Event()
        self._order = torch.Generator().manual_seed(session.options.seed + repeat)
        self._batch: Any = None  # the last one that was read

    @property
    def is_over(self) -> bool:
        return all(run.is_over for run in self.runs)

    @property
    def done(self) -> int:
        """In the unit of the timeline's marks."""
        timeline = self._timeline
        return int(timeline.marks[-1]) if self.is_over else self.at.step if timeline.by_steps else self.at.epoch

    def pauses(self) -> Iterator[bool]:
        """Trains, and pauses now and then to say whether it has just evaluated."""
        kind = Graphed if self._plan.graphed else Stacked
        is_alone = self._plan.strategy == "loop"
        copies: Copies = Single(self._setup, self.points[0]) if is_alone else kind(self._setup, self.points)
        stretches = self._stretches(copies, self._resume(copies))
        while not self.is_over:
            try:
                if is_due := next(stretches):
                    self._evaluate(copies)
            except Exception:
                # Some losses raise on NaN. That is one copy's divergence, and no reason to stop the others.
                if not (is_alone and self._has_overflowed(copies)):
                    raise
                self.runs[0].is_over = is_due = True
            if is_due and self._slot and not self.is_over:
                self._slot.save([vars(self.at), self._random_state(), copies.state()], self.runs)
            if self.is_over:
                del copies, stretches  # before the next ones are made
            yield is_due

    def _resume(self, copies: Copies) -> Iterator[Any] | None:
        """The rest of the epoch that a saved run was in."""
        saved = self._slot.load() if self._slot else None
        if saved is None:
            return None
        (position, random_state, of_copies), self.runs[:] = saved
        self.at, rest = Position(**position), None
        copies.restore(of_copies)
        if self.at.batches:
            self._restore_random_state(self.at.at_epoch_start)
            rest = self._epoch()
            for _ in range(self.at.batches):
                next(rest, None)
        self._restore_random_state(random_state)
        return rest

    def _stretches(self, copies: Copies, batches: Iterator[Any] | None) -> Iterator[bool]:
        """Ends each stretch of training by saying whether an evaluation is due."""
        timeline, recipe, at, gathered, size = self._timeline, self._setup.recipe, self.at, 0, 1
        while True:
            if batches is None:
                at.at_epoch_start, batches = self._random_state() if self._slot else None, self._epoch()
            copies.set_training(True)
            for batch in batches:
                size = size if gathered else timeline.batches_in_step(at.batches)
                at.batches, gathered = at.batches + 1, (gathered + 1) % size
                if gathered:
                    copies.gather(batch, 1 / size)
                    continue
                copies.step(batch, recipe.schedule.factor(at.epoch, at.step), 1 / size)
                at.step += 1
                if timeline.by_steps and at.step == timeline.marks[at.evaluations]:
                    yield True
                    copies.set_training(True)
                elif timeline.by_steps and at.step % _STEPS_PER_PAUSE == 0:
                    yield False
            at.epoch, at.batches, batches = at.epoch + 1, 0, None
            if not timeline.by_steps:
                yield at.epoch == timeline.marks[at.evaluations]

    def _epoch(self) -> Iterator[Any]:
        return self._each(self._session.train, self._order if self._session.options.shuffle else None)

    def _each(self, batches: Batches, order: torch.Generator | None = None) -> Iterator[Any]:
        empty = True
        for batch in batches(order):
            if self.stop.is_set():
                raise KeyboardInterrupt
            empty, self._batch = False, batch
            yield batch
        if empty:
            raise InputError(f"{batches.name} gave no batches when it was read again, so it is a one-shot iterator.")

    def _random_state(self) -> Any:
        """Runs that go side by side draw nothing from the generators that they share."""
        return self._order.get_state(), None if self._plan.threads > 1 else self._session.randomness.state()

    def _restore_random_state(self, state: Any) -> None:
        self._order.set_state(state[0])
        if state[1] is not None and self._plan.threads == 1:
            self._session.randomness.restore(state[1])

    def _has_overflowed(self, copies: Copies) -> bool:
        """Finite weights can be so large that the outputs are not."""
        if not all(weights.isfinite().all() for weights in copies.parameters().values()):
            return True
        if any(tensor.isnan().any() for tensor in tensors_in(self._batch)):
            return False
        watcher = NanWatcher()
        with suppress(Exception), torch.no_grad(), watcher:
            copies.map(lambda model: self._setup.task.loss(model, self._batch))
        return watcher.seen

    def _aside(self) -> AbstractContextManager[None]:
        """Reading a loader draws numbers, and how often we evaluate must not change the training."""
        session = self._session
        return nullcontext() if self._plan.threads > 1 else session.randomness.borrowed(session.options.seed, True)

    def _evaluate(self, copies: Copies) -> None:
        options, evaluation = self._session.options, self.at.evaluations
        may_be_kept = options.keep == "best" or options.patience or evaluation == len(self._timeline.marks) - 1
        copies.set_training(False)
        with self._aside():
            train, *valid = (
                scorer(copies, self._each(scorer.enlarged(batches)), by_row=bool(place and may_be_kept))
                for place, (scorer, batches) in enumerate(self._session.scored)
            )
        norms = self._norms(copies)
        held_out = [valid[0].loss, *valid[0].metrics] if valid else [np.full(len(self.runs), np.nan)]
        values = np.vstack([train.loss, np.linalg.norm(norms, axis=0), *held_out, norms])
        for index, run in enumerate(self.runs):
            if not run.is_over and run.record(evaluation, values[:, index], options.keep == "best", options.patience):
                run.influence = valid[0].influence[index] if valid and valid[0].influence is not None else None
                run.weights = copies.snapshot(index) if self._session.keeps_models and not self._repeat else None
        self.at.evaluations += 1

    def _norms(self, copies: Copies) -> np.ndarray:
        """(layers, copies): the distance from where the decay pulls to."""
        parameters, setup, norms = copies.parameters(), self._setup, []
        for name in self._session.layers:
            weights = parameters[name]
            if setup.recipe.decays_to_start:
                weights = weights - setup.template.get_parameter(name).detach()
            norms.append(torch.linalg.vector_norm(weights.reshape(len(weights), -1), dim=1).cpu().double())
        return torch.stack(norms).numpy()
