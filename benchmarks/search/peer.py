"""Optuna's searches, until they have spent so many runs' worth of steps."""

import warnings

import numpy as np
import optuna

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
SAMPLERS = {
    "TPE": lambda seed: optuna.samplers.TPESampler(seed=seed, multivariate=True),
    "GP": lambda seed: optuna.samplers.GPSampler(seed=seed),
}
PRUNERS = {
    "none": lambda marks: optuna.pruners.NopPruner(),
    "median": lambda marks: optuna.pruners.MedianPruner(),
    "Hyperband": lambda marks: optuna.pruners.HyperbandPruner(1, marks),
}


def decay_range(table):
    """The grid's pulls, at the middle rate. The best point is inside, and with SGD's momentum allowed for."""
    middle, pulls = np.sqrt(np.prod(table.lr_range)), table.grid["pulls"]
    return table.scale.decay(middle, pulls[0] / (1 if table.scale.is_coupled else 10)), table.scale.decay(
        middle, pulls[-1]
    )


def search(table, curve, sampler, pruner, seed, budget=24):
    """The lowest final loss so far, against the runs' worth spent. `curve(lr, decay)` gives each evaluation's loss."""
    marks, spent, best, trace = table.logs.shape[-1], 0.0, np.inf, []
    study = optuna.create_study(study_name=str(seed), sampler=SAMPLERS[sampler](seed), pruner=PRUNERS[pruner](marks))
    while spent < budget - 1e-9:
        trial = study.ask()
        lr = trial.suggest_float("lr", *table.lr_range, log=True)
        decay = trial.suggest_float("decay", *decay_range(table), log=True)
        for mark, loss in enumerate(curve(lr, decay), 1):
            spent += 1 / marks
            trial.report(logged := np.log(loss if loss < 100 * table.best else 100 * table.best), mark)
            if mark < marks and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, logged)  # of the logarithm, which suits its Gaussian process better
            trace.append((spent, best := min(best, loss)))
    return trace
