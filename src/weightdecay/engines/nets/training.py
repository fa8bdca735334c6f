"""The one training loop, for stacked and single copies alike."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from weightdecay.base.errors import InputError
from weightdecay.base.threads import in_threads
from weightdecay.data.arrays import slices
from weightdecay.engines.nets.batches import Batches, tensors_in
from weightdecay.engines.nets.copies.copying import copy_model
from weightdecay.engines.nets.copies.single import Copies, Setup, Single
from weightdecay.engines.nets.copies.stacked import Graphed, Stacked
from weightdecay.engines.nets.copies.watching import NanWatcher
from weightdecay.engines.nets.plan import Plan
from weightdecay.engines.nets.randomness import Randomness
from weightdecay.engines.nets.scoring.evaluation import Scorer

TRAIN_LOSS, NORM, VALID_LOSS = range(3)  # rows of the curves; the metrics follow


@dataclass(frozen=True, eq=False)
class Experiment:
    """What all repeats share."""

    train: Batches
    valid: Batches | None
    decays: np.ndarray
    marks: np.ndarray  # the epochs after which to evaluate
    shuffle: bool
    randomness: Randomness
    seed: int  # of every evaluation, so that all of them see the same rows in the same order
    train_scorer: Scorer
    valid_scorer: Scorer | None = None


@dataclass(eq=False)
class Repeat:
    """Trains every strength from one start. `curves` is (quantities, evaluations, strengths), NaN until measured."""

    experiment: Experiment
    setup: Setup
    seed: int
    curves: np.ndarray
    influences: dict[int, np.ndarray]  # of each held-out row on the final loss, by the strength's index
    models: dict[int, nn.Module] | None  # filled by the strength's index, in the first repeat only
    report: Callable[[int, bool], None]  # takes the epochs done over all strengths, and whether curves have grown
    _batch: Any = None  # the last one that was read
    _stop: threading.Event = field(default_factory=threading.Event)

    def run(self, plan: Plan) -> None:
        experiment, epochs = self.experiment, self.setup.recipe.epochs
        groups = list(slices(len(experiment.decays), plan.group_size))
        self.curves[:] = np.nan
        with _one_thread_each() if plan.threads > 1 else nullcontext():
            for wave in (groups[part] for part in slices(len(groups), plan.threads)):
                with experiment.randomness.borrowed(self.seed, reseed_callers=self.models is None):
                    runs = [self._epochs(group, plan) for group in wave]
                    for epoch in range(1, epochs + 1):
                        self._advance(runs)
                        with experiment.randomness.borrowed():
                            self.report(
                                wave[0].start * epochs + (wave[-1].stop - wave[0].start) * epoch,
                                epoch in experiment.marks,
                            )

    def _advance(self, runs: list[Iterator[None]]) -> None:
        def on_own_core(run: Iterator[None]) -> None:
            torch.set_num_threads(1)
            next(run, None)

        if len(runs) == 1:
            next(runs[0], None)
        else:
            in_threads(on_own_core, runs, cancel=self._stop.set)

    def _epochs(self, group: slice, plan: Plan) -> Iterator[None]:
        """Pauses after each epoch."""
        experiment, setup, decays = self.experiment, self.setup, self.experiment.decays[group]
        copies: Copies
        if plan.strategy == "loop":
            copies = Single(setup, float(decays[0]))
        else:
            copies = (Graphed if plan.graphed else Stacked)(setup, decays)
        order = torch.Generator().manual_seed(self.seed) if experiment.shuffle else None

        for epoch in range(setup.recipe.epochs):
            if epoch:
                yield
            try:
                copies.set_training(True)
                for step, batch in enumerate(self._each(experiment.train, order)):
                    copies.step(batch, setup.recipe.rate(epoch, step))
                if epoch + 1 in experiment.marks:
                    # Reading a loader draws numbers, and how often we evaluate must not change the training.
                    with nullcontext() if plan.threads > 1 else experiment.randomness.borrowed(experiment.seed, True):
                        self._evaluate(copies, group, epoch + 1)
            except Exception:
                # Some losses raise on NaN. That is one copy's divergence, and no reason to stop the others.
                if plan.strategy != "loop" or not self._has_overflowed(copies):
                    raise
                return
        if self.models is not None:
            self.models.update(enumerate(map(self._shelved, copies.modules()), group.start))

    def _each(self, batches: Batches, order: torch.Generator | None = None) -> Iterator[Any]:
        empty = True
        for batch in batches(order):
            if self._stop.is_set():
                raise KeyboardInterrupt
            empty, self._batch = False, batch
            yield batch
        if empty:
            raise InputError(f"{batches.name} gave no batches when it was read again, so it is a one-shot iterator.")

    def _has_overflowed(self, copies: Copies) -> bool:
        """Finite weights can be so large that the outputs are not."""
        if not all(weights.isfinite().all() for weights in copies.parameters().values()):
            return True
        if any(tensor.isnan().any() for tensor in tensors_in(self._batch)):
            return False
        watcher = NanWatcher()
        with suppress(Exception), torch.no_grad(), watcher:
            copies.map(lambda model: self.setup.task.loss(model, self._batch))
        return watcher.seen

    def _evaluate(self, copies: Copies, group: slice, epoch: int) -> None:
        experiment = self.experiment
        copies.set_training(False)
        decayed = [weights for name, weights in copies.parameters().items() if name in self.setup.decayed]
        norms = torch.stack([torch.linalg.vector_norm(w.reshape(len(w), -1), dim=1).cpu().double() for w in decayed])
        train = self._each(experiment.train_scorer.enlarged(experiment.train))
        rows = [experiment.train_scorer(copies, train).loss, norms.norm(dim=0).numpy()]
        if experiment.valid and experiment.valid_scorer:
            valid = self._each(experiment.valid_scorer.enlarged(experiment.valid))
            scores = experiment.valid_scorer(copies, valid, by_row=epoch == experiment.marks[-1])
            rows += [scores.loss, *scores.metrics]
            if scores.influence is not None:
                self.influences.update(enumerate(scores.influence, group.start))
        self.curves[:, experiment.marks.searchsorted(epoch), group] = rows

    def _shelved(self, model: nn.Module) -> nn.Module:
        """Off the card, and sharing with an earlier model the frozen weights that they have in common."""
        model = model.cpu().eval()
        assert self.models is not None
        earlier = next(iter(self.models.copy().values()), model)
        for mine, theirs in zip(model.parameters(), earlier.parameters(), strict=True):
            if not mine.requires_grad and torch.equal(mine, theirs):
                mine.data = theirs.data
        return model


@contextmanager
def _one_thread_each() -> Iterator[None]:
    threads = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(threads)  # the workers' setting is also the default for new threads


@dataclass(frozen=True, eq=False)
class KeptModels:
    by_index: dict[int, nn.Module]
    device: torch.device

    def model(self, index: np.ndarray) -> nn.Module:
        return copy_model(self.by_index[int(index[0])]).to(self.device)
