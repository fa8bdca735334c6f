"""Which runs are left, and training them here: their progress, and the fall-back from stacking."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch

from weightdecay.base.progress import Callback, Progress
from weightdecay.base.threads import in_threads
from weightdecay.data.arrays import slices
from weightdecay.engines.nets.copies.single import Setup
from weightdecay.engines.nets.keeping.checkpoint import Checkpoint
from weightdecay.engines.nets.plan import Plan, first_line
from weightdecay.engines.nets.pooling import Key, history
from weightdecay.engines.nets.runs import Run
from weightdecay.engines.nets.session import Session
from weightdecay.engines.nets.training import Training


class Runner:
    def __init__(self, session: Session, checkpoint: Checkpoint | None, callback: Callback | None) -> None:
        self.session, self.checkpoint, self._callback = session, checkpoint, callback
        self.plans = [plan for plan in session.plans if not (plan.graphed and checkpoint)]
        self.reasons = {"not_stacked_because": session.obstacle} if session.obstacle else {}
        self.finished: dict[Key, Run] = (
            checkpoint.finished(session.decays, session.options.repeats) if checkpoint else {}
        )
        self._is_in_callback = False

    def groups(self, repeat: int, size: int, among: Sequence[int] | None = None) -> list[list[int]]:
        """The strengths that are left. They are cut before finished ones drop out, so a resumed call cuts alike."""
        indexes = list(range(len(self.session.decays)) if among is None else among)
        left = {float(self.session.decays[index]): index for index in indexes if (repeat, index) not in self.finished}
        groups = []
        for decays in self.checkpoint.under_way(repeat) if self.checkpoint and size > 1 else ():
            if len(decays) > 1 and left.keys() >= set(decays):  # stacked copies can only go on together
                groups.append([left.pop(decay) for decay in decays])
        rest = set(left.values())
        groups += [[index for index in indexes[part] if index in rest] for part in slices(len(indexes), size)]
        return list(filter(None, groups))

    def run(self, repeat: int, among: Sequence[int] | None = None) -> None:
        """A later batch may take a branch that can't be stacked. What is left then goes by the next plan."""
        setup = self.session.setup_for(repeat)
        while True:
            plan = self.plans[0]
            groups = self.groups(repeat, plan.group_size, among)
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

    def _run_wave(self, repeat: int, setup: Setup, groups: list[list[int]], plan: Plan) -> None:
        session, checkpoint, live = self.session, self.checkpoint, []
        with session.randomness.borrowed(session.options.seed + repeat, reseed_callers=repeat > 0):
            for group in groups:
                decays = session.decays[group]
                slot = checkpoint.slot(repeat, decays, plan.strategy) if checkpoint else None
                training = Training(session, setup, repeat, decays, plan, slot)
                live.append((group, training, training.pauses()))
            while live:
                has_evaluated = any(self._advance([each[1:] for each in live], plan))
                for group, training, _ in live:
                    if training.is_over:
                        self.finish(repeat, group, training.runs)
                live = [each for each in live if not each[1].is_over]
                self.report(repeat, [each[:2] for each in live], has_evaluated)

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

    def finish(self, repeat: int, group: list[int], runs: list[Run], is_saved: bool = False) -> None:
        if self.checkpoint and not is_saved:
            runs = self.checkpoint.finish(repeat, self.session.decays[group], runs)
        self.finished |= {(repeat, index): run for index, run in zip(group, runs, strict=True)}

    def report(self, repeat: int, live: Sequence[tuple[list[int], Training]], has_evaluated: bool) -> None:
        if self._callback is None:
            return
        session, length = self.session, int(self.session.setup.recipe.timeline.marks[-1])
        total = session.options.repeats * len(session.decays) * length
        done = len(self.finished) * length + sum(len(group) * training.done for group, training in live)
        under_way = {(repeat, i): run for group, training in live for i, run in zip(group, training.runs, strict=True)}
        curves = history(session, self.finished | under_way, is_unfinished=True) if has_evaluated else None
        self._is_in_callback = True
        with session.randomness.borrowed():
            self._callback(Progress(done, total, session.decays, curves, "Training"))
        self._is_in_callback = False


@contextmanager
def _one_thread_each() -> Iterator[None]:
    threads = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(threads)  # the workers' setting is also the default for new threads
