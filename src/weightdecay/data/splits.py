"""Turn `cv` and `groups` into training and test rows."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from weightdecay.base.checks import whole_number
from weightdecay.base.devices import untensored
from weightdecay.base.errors import InputError
from weightdecay.data.rowsets import AllBut, Everything, Listed, RowSet, ShuffledFold, Span, as_array, fold_sizes

DEFAULT_FOLDS = 5
MAX_REFITS = 500


@dataclass(frozen=True, eq=False)
class Subset:
    rows: RowSet
    count: int
    blocks: np.ndarray | None = None  # marks the blocks whose union it is


@dataclass(frozen=True)
class Split:
    train: Subset
    test: Subset


@dataclass(frozen=True)
class Folds:
    """If there are several `blocks`, they divide the rows, and block i is the test set of split i."""

    splits: list[Split]
    blocks: list[RowSet]
    grouped: bool = False  # the caller has said which rows belong together
    manner: str = ""  # how they were made, in words

    def is_each_against_the_rest(self, n_rows: int) -> bool:
        """Whether the test sets are apart, and each fold trains on all other rows."""
        return len(self.blocks) > 1 and all(
            split.train.blocks is not None
            and not split.train.blocks[number]
            and split.train.count + split.test.count == n_rows
            for number, split in enumerate(self.splits)
        )

    def only(self, numbers: list[int], n_rows: int) -> Folds:
        """Some of such folds. The rows of all the others become one block."""
        tests = [self.splits[number].test for number in numbers]
        tested = np.sort(np.concatenate([np.arange(0), *(as_array(test.rows.within(0, n_rows)) for test in tests)]))
        blocks = [*(test.rows for test in tests), AllBut(Listed(tested))]
        splits = [
            Split(Subset(AllBut(test.rows), n_rows - test.count, others), test)
            for test, others in zip(tests, _all_but_one(len(blocks)), strict=False)
        ]
        return replace(self, splits=splits, blocks=blocks)

    def unblocked(self) -> Folds:
        splits = [replace(split, train=replace(split.train, blocks=None)) for split in self.splits]
        return replace(self, splits=splits, blocks=[Everything()])


def make_folds(
    cv: Any, n_rows: int, groups: Any, seed: int, y: Any, X: Any = None, classes: np.ndarray | None = None
) -> Folds:
    """`y` and `X` are for a splitter. Grouped folds are stratified by each row's entry in `classes`."""
    if groups is not None:
        groups = np.asarray(untensored(groups))
        if groups.shape != (n_rows,):
            raise InputError(f"groups must have shape ({n_rows},), one for each row, not {groups.shape}.")
    if hasattr(cv, "split") and not isinstance(cv, str):
        X = np.empty((n_rows, 0)) if X is None else X  # rows that aren't in memory show only their number
        try:
            return replace(listed_folds(cv.split(X, y, groups), n_rows), grouped=groups is not None)
        except ValueError as error:
            raise InputError(f"cv can't split these {n_rows} rows: {error}") from error
    if isinstance(cv, Iterable) and not isinstance(cv, str):
        return listed_folds(cv, n_rows)
    if not (cv is None or cv == "loo" or isinstance(cv, Integral)):
        raise InputError(f'cv must be "loo", a number of folds or a splitter, not {cv!r}.')
    if groups is not None:
        return replace(_group_folds(groups, cv, seed, classes), grouped=True)
    n_folds = _fold_count(cv, n_rows, "rows")
    tests: list[RowSet] = [ShuffledFold(fold, n_folds, n_rows, seed) for fold in range(n_folds)]
    return _each_against_the_rest(tests, fold_sizes(n_rows, n_folds))


def consecutive_folds(cv: int, n_rows: int) -> Folds:
    sizes = fold_sizes(n_rows, _fold_count(cv, n_rows, "rows"))
    spans: list[RowSet] = [Span(end - size, end) for size, end in zip(sizes, sizes.cumsum(), strict=True)]
    return _each_against_the_rest(spans, sizes)


def forward_folds(times: np.ndarray, cv: Any) -> Folds:
    """Each fold tests on a later period than it trains on, and no moment is on both sides."""
    moments, codes = np.unique(times, return_inverse=True)
    if len(moments) < 2:
        raise InputError("Folds in time need at least 2 different times, and every row has the same one.")
    later = len(moments) - 1
    n_folds = _fold_count(cv, later, "times after the first") if cv is not None else min(DEFAULT_FOLDS, later)
    length = len(moments) // (n_folds + 1)  # the first period also takes what is left over
    period = np.maximum(n_folds - (later - codes) // length, 0)
    pairs = ((np.flatnonzero(period < fold), np.flatnonzero(period == fold)) for fold in range(1, n_folds + 1))
    return listed_folds(pairs, len(times))


def require_two_rows(n_rows: int) -> None:
    if n_rows < 2:
        raise InputError("Cross-validation needs at least 2 rows, and there is only one row (1 sample).")


def require_few_folds(n_folds: int) -> int:
    if n_folds > MAX_REFITS:
        raise InputError(
            f"This model is fitted afresh for each fold, so {n_folds:,} folds are too many: the limit is "
            f"{MAX_REFITS}. Use `cv=5`."
        )
    return n_folds


def _fold_count(cv: Any, available: int, units: str) -> int:
    if units == "rows":
        require_two_rows(available)
    if whole_number("cv", cv, 2) > available:
        raise InputError(f"cv={cv} asks for more folds than there are {units} ({available}).")
    return int(cv)


def _all_but_one(count: int) -> list[np.ndarray]:
    """Item i marks all blocks but block i. They are views of one short array, since there may be very many."""
    marks = np.arange(-count, count) != 0
    return [marks[count - block : 2 * count - block] for block in range(count)]


def _each_against_the_rest(tests: list[RowSet], sizes: np.ndarray) -> Folds:
    n_rows = int(sizes.sum())
    splits = [
        Split(Subset(AllBut(test), n_rows - int(size), others), Subset(test, int(size)))
        for test, size, others in zip(tests, sizes, _all_but_one(len(tests)), strict=True)
    ]
    return Folds(splits, tests)


def _group_folds(groups: np.ndarray, cv: Any, seed: int, classes: np.ndarray | None) -> Folds:
    """Whole groups go to folds, the largest first and each to the smallest fold. "loo" leaves out one group."""
    import pandas as pd

    codes, names = pd.factorize(groups, sort=True)  # sorted, so that the folds don't depend on the order of rows
    if (codes < 0).any():
        raise InputError(f"groups has a missing value at row {codes.argmin()} (counted from 0).")
    if len(names) < 2:
        raise InputError("Grouped folds need at least 2 groups, and every row is in the same one.")
    wanted = len(names) if cv == "loo" else min(DEFAULT_FOLDS, len(names)) if cv is None else cv
    n_folds, sizes = _fold_count(wanted, len(names), "groups"), np.bincount(codes)
    shuffled = np.random.default_rng(seed).permutation(len(names))
    order = shuffled[np.argsort(-sizes[shuffled], kind="stable")]
    fold_of = np.empty(len(names), np.intp)
    if classes is None or n_folds == len(names):
        fold_of[order] = _by_size(sizes[order], n_folds)
    else:
        counts = np.zeros((len(names), int(classes.max()) + 1))
        np.add.at(counts, (codes, classes), 1)
        fold_of[order] = _by_classes(counts[order], n_folds)
    return labelled_folds(fold_of[codes])


def _by_size(sizes: np.ndarray, n_folds: int) -> list[int]:
    folds, chosen = [(0, fold) for fold in range(n_folds)], []
    for size in sizes.tolist():
        filled, fold = folds[0]
        chosen.append(fold)
        heapq.heapreplace(folds, (filled + size, fold))
    return chosen


def _by_classes(counts: np.ndarray, n_folds: int) -> list[int]:
    """Each group goes to the fold that has the least share so far of the classes that the group holds."""
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    filled, chosen = np.zeros((n_folds, counts.shape[1])), []
    for group, own in enumerate(shares):
        fold = group if group < n_folds else int((filled @ own).argmin())  # so that no fold stays empty
        chosen.append(fold)
        filled[fold] += own
    return chosen


def dealt_folds(units: np.ndarray, cv: Any, seed: int, classes: np.ndarray | None = None) -> Folds:
    """Shuffled folds of equally many units. `units` gives each row's, counted from 0.

    With each row's class, the units are dealt one class after another, so that every fold gets its share of each.
    """
    n_units = int(units.max()) + 1
    n_folds = _fold_count(cv, n_units, "rows")
    turn = np.random.default_rng(seed).permutation(n_units)
    if classes is not None:
        class_at_turn = np.empty(n_units, classes.dtype)
        class_at_turn[turn[units]] = classes
        turn = class_at_turn.argsort(kind="stable").argsort()[turn]
    folds = labelled_folds((turn % n_folds).astype(np.min_scalar_type(n_folds))[units])
    return folds if classes is None else replace(folds, manner="stratified")


def labelled_folds(labels: np.ndarray) -> Folds:
    """`labels` gives each row's fold."""
    sizes = np.bincount(labels)
    members = np.split(labels.argsort(kind="stable"), sizes.cumsum()[:-1])
    return _each_against_the_rest([Listed(rows) for rows in members], sizes)


def listed_folds(pairs: Iterable[Any], n_rows: int) -> Folds:
    """Any splits at all. Those with disjoint test sets, and training sets made of them, share their summaries."""
    splits, tests = [], []
    for number, pair in enumerate(pairs):
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise InputError("Each item of cv must be a pair: training rows and test rows.")
        train_rows, test_rows = pair
        train = _row_numbers(train_rows, n_rows, f"training set of split {number}")
        test = _row_numbers(test_rows, n_rows, f"test set of split {number}")
        held_out: RowSet = Listed(test)
        if test[-1] - test[0] + 1 == len(test) and np.diff(test).all():
            held_out = Span(int(test[0]), int(test[-1]) + 1)  # read in place, with no copy
        rest = AllBut(held_out)
        is_rest = len(train) + len(test) == n_rows and np.array_equal(train, rest.within(0, n_rows))
        splits.append(Split(Subset(rest if is_rest else Listed(train), len(train)), Subset(held_out, len(test))))
        tests.append(test)
    if not splits:
        raise InputError("cv gave no splits. A generator can be used only once.")

    label = np.full(n_rows, len(tests))
    for number, test in enumerate(tests):
        label[test] = number
    sizes = np.bincount(label, minlength=len(tests) + 1)
    if len(tests) == 1 or (sizes[:-1] != [len(test) for test in tests]).any():
        return Folds(splits, [Everything()])
    all_but_one = _all_but_one(len(sizes))
    for number, split in enumerate(splits):
        if isinstance(split.train.rows, Listed):
            train = split.train.rows.rows
            counts = np.bincount(label[train], minlength=len(sizes))
            blocks = counts > 0 if ((counts == 0) | (counts == sizes)).all() and np.diff(train).all() else None
        else:
            blocks = all_but_one[number]
        splits[number] = replace(split, train=replace(split.train, blocks=blocks))
    return Folds(splits, [*(split.test.rows for split in splits), Listed(np.flatnonzero(label == len(tests)))])


def _row_numbers(rows: Any, n_rows: int, what: str) -> np.ndarray:
    numbers = np.asarray(untensored(rows))
    if numbers.dtype == np.bool_ and numbers.shape == (n_rows,):
        numbers = np.flatnonzero(numbers)
    if numbers.size == 0:
        raise InputError(f"The {what} is empty.")
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu" or numbers.min() < 0 or numbers.max() >= n_rows:
        raise InputError(f"The {what} must list row numbers from 0 to {n_rows - 1}.")
    return np.sort(numbers.astype(np.intp), kind="stable")
