"""The Python loop around the kernel: batch orders, threads, history and progress."""

from dataclasses import dataclass

import numpy as np

from weightdecay.base.devices import is_sparse
from weightdecay.base.progress import Callback, History, Progress, evaluation_epochs
from weightdecay.base.threads import in_threads, threads_for
from weightdecay.data.arrays import Data, ceil_divide, slices
from weightdecay.engines.sgd import sparse_kernel
from weightdecay.engines.sgd.features import Features, read_only
from weightdecay.engines.sgd.kernel import train_epochs
from weightdecay.engines.sgd.simd import TILE

_ROUND_WORK = 2 * 10**9  # between progress events
_ROUND_CELLS = 2**20  # of batch orders or scores held at once
_ORDER_STREAM = 1


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    eval_every: int
    shuffle: bool
    seed: int
    lr: np.ndarray  # for each strength


def order_generator(seed: int) -> np.random.Generator:
    """Each shuffled epoch visits the rows in this generator's next permutation."""
    return np.random.default_rng([seed, _ORDER_STREAM])


Start = tuple[np.ndarray, np.ndarray]  # weights (T, p) and intercepts (T,)


def _arrays(data: Data, features: Features) -> tuple:
    X = sparse_kernel.scaled_rows(data.X, features) if is_sparse(data.X) else data.X
    return X, read_only(data.Y, data.X.dtype)


class Trainer:
    """Trains every pair of a strength and a target from one start, on the same batches."""

    def __init__(
        self,
        train: Data,
        valid: Data,
        features: Features,
        decays: np.ndarray,
        start: Start,
        schedule: Schedule,
    ) -> None:
        """`train` and `valid` hold their rows as `features` stores them."""
        coef, bias = start
        self._train, self._valid = _arrays(train, features), _arrays(valid, features)
        self._decays, self._schedule = decays, schedule
        self._scaling = np.array([features.shift, features.factor])
        self._kernel = train_epochs
        if is_sparse(train.X):
            self._kernel = sparse_kernel.train_epochs
        self._n_targets, dtype = len(bias), train.X.dtype
        self.coef = np.empty((len(decays), *coef.shape), dtype)  # (A, T, p)
        self.bias = np.empty((len(decays), len(bias)), dtype)  # (A, T)
        self.coef[:], self.bias[:] = coef, bias
        self._lr = schedule.lr.astype(dtype).repeat(len(bias))
        self._keep = (1 - schedule.lr * decays).astype(dtype).repeat(len(bias))
        self._target = np.arange(self.bias.size, dtype=np.uintp) % len(bias)
        self._stop = np.zeros(1, np.uint8)
        # A row costs about 32 features and one run more than it has.
        cells = train.X.size + valid.X.size + 32 * (len(train.Y) + len(valid.Y))
        self._epoch_work = cells * (self.bias.size + 1)

    def run(self, callback: Callback | None) -> History:
        schedule, n_rows, n_valid = self._schedule, len(self._train[1]), len(self._valid[1])
        marks = evaluation_epochs(schedule.epochs, schedule.eval_every)
        evaluate = np.zeros(schedule.epochs, np.bool_)
        evaluate[marks - 1] = True
        curves = np.empty((3, len(marks), len(self._decays)))
        rng = order_generator(schedule.seed)

        def history(count: int) -> History:
            train, valid, norm = curves[:, :count]
            train_loss = train / (n_rows * self._n_targets)
            valid_loss = valid / (n_valid * self._n_targets) if n_valid else None
            return History(marks[:count], train_loss, valid_loss, np.sqrt(norm))

        longest = max(1, min(_ROUND_WORK // self._epoch_work, _ROUND_CELLS // max(n_rows, self.bias.size)))
        done = filled = 0
        while done < schedule.epochs:
            end = min(done + longest, int(marks[filled]) if callback else schedule.epochs)
            orders = np.empty((end - done, n_rows), np.intp)
            orders[:] = np.arange(n_rows)
            if schedule.shuffle:
                rng.permuted(orders, axis=1, out=orders)
            scores = self._round(orders, evaluate[done:end])[evaluate[done:end]]
            by_strength = scores.reshape(len(scores), 3, *self.bias.shape).sum(axis=3)
            curves[:, filled : filled + len(scores)] = by_strength.swapaxes(0, 1)
            done, filled = end, filled + len(scores)
            if callback:
                callback(Progress(done, schedule.epochs, self._decays, history(filled) if len(scores) else None))
        return history(filled)

    def _round(self, orders: np.ndarray, evaluate: np.ndarray) -> np.ndarray:
        coef, bias = self.coef.reshape(self.bias.size, -1), self.bias.reshape(-1)
        shared = (self._train, self._valid, self._scaling, orders, evaluate, self._schedule.batch_size)

        def work(runs: slice) -> np.ndarray:
            return self._kernel(
                *shared, *(each[runs] for each in (self._lr, coef, bias, self._keep, self._target)), self._stop
            )

        threads = threads_for(len(orders) * self._epoch_work)
        if threads == 1 and len(orders) * self._epoch_work < _ROUND_WORK // 100:  # or Ctrl-C would have to wait
            return work(slice(None))
        per_thread = ceil_divide(len(bias), threads)
        parts = list(slices(len(bias), ceil_divide(per_thread, TILE) * TILE))
        return np.concatenate(in_threads(work, parts, cancel=lambda: self._stop.fill(1)), axis=2)
