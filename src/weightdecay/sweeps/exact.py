"""`sweep_exact`: options in, a `Sweep` out."""

from dataclasses import replace
from typing import Any

from weightdecay.base import checks
from weightdecay.base.devices import is_tensor, untensored
from weightdecay.base.progress import Callback
from weightdecay.base.text import call_text
from weightdecay.data.inputs import Scheme, literal_folds, make_scheme, make_source
from weightdecay.data.scaling import Options
from weightdecay.data.source import ArraySource
from weightdecay.engines.glm.validation import choose_folds
from weightdecay.engines.ridge.solver import solve
from weightdecay.families.gaussian import GAUSSIAN
from weightdecay.results.sweep import Sweep
from weightdecay.sweeps.groups import sweep_groups

_OPTIMUM_SIDE = 5000  # rows and features


def sweep_exact(
    X: Any,
    y: Any,
    *,
    decays: Any = None,
    cv: Any = None,
    valid: Any = None,
    groups: Any = None,
    feature_groups: Any = None,
    sample_weight: Any = None,
    standardize: bool = True,
    fit_intercept: bool = True,
    seed: int = 0,
    device: Any = None,
    callback: Callback | None = None,
) -> Sweep:
    """The exact minimum of mean((Xw + b - y)²)/2 + decay·‖w‖²/2, and its held-out loss, at every strength.

    Args:
        X: (rows, features): an array, a DataFrame, a sparse matrix, a tensor, or a Dask array or frame.
        y: (rows,) or (rows, targets).
        decays: The strengths. By default 0 and 100 others that span the data's spectrum.
        cv: "loo", a number of shuffled folds, a scikit-learn splitter, or pairs of row numbers. By default
            the hold-out if `valid` is given, grouped folds if `groups` is, and otherwise leave-one-out.
        valid: A held-out pair (X, y).
        groups: A label for each row. No group is on both sides of a fold.
        feature_groups: A label for each column. Each label's strength is then learnt, for each target and again in
            each fold (five by default), and `decays` multiply them all. See `Sweep.group_decays`.
        sample_weight: Weighs the fit and the losses. Rows of weight 0 are left out.
        standardize: Penalise coefficients per standard deviation. Up to 100 folds take their scales from their
            training rows; more, and leave-one-out, scale once.
        device: A PyTorch device, such as "cuda". A tensor on a card is used where it is.
        callback: Called with a `Progress` event during long passes over the rows.

    >>> sweep = sweep_exact([[0], [1], [2], [3]], [1, 3, 2, 6], decays=[0.25], standardize=False)
    >>> sweep.valid_loss.round(6), sweep.model().coef.round(4)
    (array([4.307574]), array([1.1667]))
    """
    grid = None if decays is None else checks.strengths(decays)
    source = make_source(X, y, sample_weight, groups, device)
    source.callback = callback
    split_X = X if isinstance(source, ArraySource) and not is_tensor(X) else None
    if feature_groups is not None and valid is None:
        folds, seed = literal_folds(cv, groups, source.n_rows), checks.whole_number("seed", seed, 0)
        scheme: Scheme = choose_folds(source, GAUSSIAN, folds, groups, seed, split_X, untensored(y))
    else:
        scheme = make_scheme(source, cv, valid, groups, seed, split_X, untensored(y))
    options = Options(bool(standardize), bool(fit_intercept))
    objects = {"decays": decays, "cv": cv, "valid": valid, "groups": groups, "sample_weight": sample_weight}
    call = call_text(
        "sweep_exact",
        "X, y",
        objects | {"feature_groups": feature_groups, "device": device},
        standardize=options.standardize,
        fit_intercept=options.fit_intercept,
        seed=seed,
    )
    if feature_groups is None:
        sweep = solve(source, scheme, options, grid).sweep
    else:
        sweep = sweep_groups(source, scheme, GAUSSIAN, options, feature_groups, grid, callback)
    return replace(sweep, method=replace(sweep.method, call=call))


def optimum_for(trained: Sweep, X: Any, y: Any, valid: Any) -> Sweep | None:
    """What an SGD sweep is heading for, unless that would cost more than the training did."""
    if min(X.shape) > _OPTIMUM_SIDE:
        return None
    return sweep_exact(X, y, valid=valid, decays=trained.decays, standardize=bool(trained.method.standardize))
