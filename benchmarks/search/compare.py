"""`lr="auto"` against Optuna on the tabulated grids. Needs `pip install optuna`.

It reports the tasks that the search was not tuned on, or with the word "tuning", the others. The word "ours"
leaves Optuna out. Losses are in per cent above the grid's best, and work is in runs' worth of training steps.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import ours
import peer
from tables import Table
from tasks import REPORTED, TUNING

sys.path.append(str(Path(__file__).parents[1]))
from timing import header, row

SEEDS = range(1, 41)
GP_SEEDS = range(1, 13)  # Optuna's Gaussian process is slow
NAMES = [task.__name__ for task in (TUNING if "tuning" in sys.argv else REPORTED)]


def mean_excess(search, seeds=SEEDS):
    """For each task, the runs' worth and the excess loss that `search(table, seed)` ends at."""
    ends = [[(table, search(table, seed)) for seed in seeds for table in [Table(name, seed)]] for name in NAMES]
    return (
        np.array([[(spent, 100 * table.excess(loss)) for table, (spent, loss) in each] for each in ends]).mean(axis=1).T
    )


def show(label, spent, excess):
    row(label, f"{spent.mean():.1f}", *(f"{each:.1f}%" for each in (excess.mean(), *excess)))


if __name__ == "__main__":
    header("Search", "Runs' worth", "Mean", *NAMES)
    for sampler, pruner in () if "ours" in sys.argv else product(peer.SAMPLERS, peer.PRUNERS):

        def optuna(table, seed, sampler=sampler, pruner=pruner):
            return peer.search(table, table.curve, sampler, pruner, seed)[-1]

        show(f"Optuna, {sampler}, pruner: {pruner}", *mean_excess(optuna, SEEDS if sampler == "TPE" else GP_SEEDS))
    for label, has_range, probes in (
        ("no range", False, True),
        ("Optuna's range", True, True),
        ("a function", True, False),
    ):

        def after(n_rounds, runs, has_range=has_range, probes=probes):
            return lambda table, _: ours.search(table, runs, table.lr_range if has_range else None, probes)[:n_rounds][
                -1
            ]

        for n_rounds in 1, 2, 3:
            show(f"Ours, {label}, round {n_rounds} of the default", *mean_excess(after(n_rounds, 16)))
        for runs in 8, 10, 12, 16, 24:
            show(f"Ours, {label}, `runs={runs}`", *mean_excess(after(None, runs)))
