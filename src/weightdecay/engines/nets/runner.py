"""Which runs are left, and training them here: their progress, and the fall-back from stacking."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import product

import numpy as np
import torch

from weightdecay.base.progress import Callback, Progress
from weightdecay.base.threads import in_threads
from weightdecay.data.arrays import slices
from weightdecay.engines.nets.copies.single import Setup
from weightdecay.engines.nets.keeping.checkpoint import Checkpoint
from weightdecay.engines.nets.plan import Plan, first_line
from weightdecay.engines.nets.pooling import Key, history
from weightdecay.engines.nets.runs import Run
from weightdecay.engines.nets.session import Session, exclusively
from weightdecay.engines.nets.training import Training
from weightdecay.results.points import Point, rates_and_decays


class Runner:
    def __init__(self, session: Session, checkpoint: Checkpoint | None, callback: Callback | None) -> None:
        self.session, self.checkpoint, self._callback = session, checkpoint, callback
        self.plans = [plan for plan in session.plans if not (plan.graphed and checkpoint)]
        self.reasons = {"not_stacked_because": session.obstacle} if session.obstacle else {}
        self.finished: dict[Key, Run] = checkpoint.finished() if checkpoint else {}
        self.points: list[Point] = []  # all that have been asked for
        self.expected = 0  # of them in the end, if more are known to follow
        self._is_in_callback = self._is_midway = False

    def groups(self, repeat: int, size: int, points: list[Point]) -> list[list[Point]]:
        """Those that are left. They are cut before finished ones drop out, so a resumed call cuts alike."""
        left, groups = {point for point in points if (repeat, point) not in self.finished}, []
        for begun in self.checkpoint.under_way(repeat) if self.checkpoint and size > 1 else ():
            if len(begun) > 1 and left >= set(begun):  # stacked copies can only go on together
                groups.append(begun)
                left -= set(begun)
        groups += [[point for point in points[part] if point in left] for part in slices(len(points), size)]
        return list(filter(None, groups))

    def run_repeats(self, points: list[Point]) -> None:
        with exclusively():
            for repeat in range(self.session.options.repeats):
                self.run(repeat, points)

    def run(self, repeat: int, points: list[Point]) -> None:
        """A later batch may take a branch that can't be stacked. What is left then goes by the next plan."""
        if not self.groups(repeat, 1, points):
            return
        setup = self.session.setup_for(repeat)
        while True:
            plan = self.plans[0]
            groups = self.groups(repeat, plan.group_size, points)
            try:
                with _one_thread_each() if plan.threads > 1 else nullcontext():
                    for wave in slices(len(groups), plan.threads):
                        self._run_wave(repeat, setup, groups[wave], plan)
                return
            except Exception as error:
                if self._is_in_callback or len(self.plans) == 1 or isinstance(error, OSError):
                    raise
                self.plans = self.plans[1:]
                self.reasons["not_stacked_because" if len(self.plans) == 1 else "no_graph_because"] = first_line(error)

    def _run_wave(self, repeat: int, setup: Setup, groups: list[list[Point]], plan: Plan) -> None:
        session, checkpoint, live = self.session, self.checkpoint, []
        with session.randomness.borrowed(session.options.seed + repeat, reseed_callers=repeat > 0):
            for group in groups:
                slot = checkpoint.slot(repeat, group, plan.strategy) if checkpoint else None
                training = Training(session, setup, repeat, group, plan, slot)
                live.append((training, training.pauses()))
            while live:
                has_evaluated = any(self._advance(live, plan))
                for training, _ in live:
                    if training.is_over:
                        self.finish(repeat, training.points, training.runs)
                live = [each for each in live if not each[0].is_over]
                self.report(repeat, [training for training, _ in live], has_evaluated)

    def _advance(self, live: list[tuple[Training, Iterator[bool]]], plan: Plan) -> list[bool]:
        def on_own_core(pauses: Iterator[bool]) -> bool:
            torch.set_num_threads(1)
            return next(pauses)

        # A lone run may take every core, unless its bits must not depend on whether it is alone.
        if plan.threads == 1 or (len(live) == 1 and not self.checkpoint):
            return [next(live[0][1])]

        def cancel() -> None:
            for training, _ in live:
                training.stop.set()

        return in_threads(on_own_core, [pauses for _, pauses in live], cancel)

    def finish(self, repeat: int, group: list[Point], runs: list[Run], is_saved: bool = False) -> None:
        if self.checkpoint and not is_saved:
            runs = self.checkpoint.finish(repeat, group, runs)
        self.finished |= {(repeat, point): run for point, run in zip(group, runs, strict=True)}

    def report_end(self) -> None:
        """A search may run out of points early, and its last ones may come from a checkpoint."""
        if self._is_midway:
            self.expected = 0
            self.report(0, [], has_evaluated=True)

    def report(self, repeat: int, live: Sequence[Training], has_evaluated: bool) -> None:
        if self._callback is None:
            return
        session, length = self.session, int(self.session.setup.recipe.timeline.marks[-1])
        points, repeats = sorted(self.points), range(session.options.repeats)
        runs = {key: self.finished[key] for key in product(repeats, points) if key in self.finished}
        total = len(repeats) * max(len(points), self.expected) * length
        done = len(runs) * length + sum(len(training.points) * training.done for training in live)
        runs |= {(repeat, point): run for each in live for point, run in zip(each.points, each.runs, strict=True)}
        curves = history(session, points, runs, is_unfinished=True) if has_evaluated else None
        lrs, decays = rates_and_decays(points)
        self._is_in_callback, self._is_midway = True, done < total
        with session.randomness.borrowed():
            self._callback(Progress(done, total, decays, curves, "Training", lrs if np.ptp(lrs) else None))
        self._is_in_callback = False


@contextmanager
def _one_thread_each() -> Iterator[None]:
    threads = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(threads)  # the workers' setting is also the default for new threads
