"""`sweep_exact`: options in, a `Sweep` out."""

from dataclasses import replace
from typing import Any

import numpy as np

from weightdecay.base import checks
from weightdecay.base.devices import exact_device, is_tensor, untensored
from weightdecay.base.errors import InputError
from weightdecay.base.progress import Callback
from weightdecay.base.text import call_text
from weightdecay.data.arrays import Data, as_weights, held_out_data, is_dask, require_same_order, training_data
from weightdecay.data.source import ArraySource, Chunk, Source
from weightdecay.data.splits import make_folds
from weightdecay.engines.ridge.solver import Scheme, solve
from weightdecay.engines.ridge.spectrum import Options
from weightdecay.results.sweep import Sweep

_OPTIMUM_SIDE = 5000  # rows and features


def sweep_exact(
    X: Any,
    y: Any,
    *,
    decays: Any = None,
    cv: Any = None,
    valid: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    standardize: bool = True,
    fit_intercept: bool = True,
    seed: int = 0,
    device: Any = None,
    callback: Callback | None = None,
) -> Sweep:
    """The exact minimum of mean((Xw + b - y)²)/2 + decay·‖w‖²/2, and its held-out loss, at every strength.

    Args:
        X: (rows, features): an array, a DataFrame, a sparse matrix, a tensor, or a Dask array or scaling.
        y: (rows,) or (rows, targets).
        decays: The strengths. By default 0 and 100 others that span the data's spectrum.
        cv: "loo", a number of shuffled folds, a scikit-learn splitter, or pairs of row numbers. By default
            the hold-out if `valid` is given, grouped folds if `groups` is, and otherwise leave-one-out.
        valid: A held-out pair (X, y).
        groups: A label for each row. No group is on both sides of a fold.
        sample_weight: Weighs the fit and the losses. Rows of weight 0 are left out.
        standardize: Penalise coefficients per standard deviation. Folds take their scales from training rows.
        device: A PyTorch device, such as "cuda". A tensor on a card is used where it is.
        callback: Called with a `Progress` event during long passes over the rows.

    >>> sweep = sweep_exact([[0], [1], [2], [3]], [1, 3, 2, 6], decays=[0.25], standardize=False)
    >>> sweep.valid_loss.round(6), sweep.model().coef.round(4)
    (array([4.307574]), array([1.1667]))
    """
    grid = None if decays is None else checks.strengths(decays)
    source = make_source(X, y, sample_weight, groups, device)
    source.callback = callback
    scheme = make_scheme(
        source,
        cv,
        valid,
        groups,
        seed,
        X if isinstance(source, ArraySource) and not is_tensor(X) else None,
        untensored(y),
    )
    options = Options(bool(standardize), bool(fit_intercept))
    objects = {"decays": decays, "cv": cv, "valid": valid, "groups": groups, "sample_weight": sample_weight}
    call = call_text(
        "sweep_exact",
        "X, y",
        objects | {"device": device},
        standardize=options.standardize,
        fit_intercept=options.fit_intercept,
        seed=seed,
    )
    sweep = solve(source, scheme, options, grid).sweep
    return replace(sweep, method=replace(sweep.method, call=call))


def optimum_for(trained: Sweep, X: Any, y: Any, valid: Any) -> Sweep | None:
    """What an SGD sweep is heading for, unless that would cost more than the training did."""
    if min(X.shape) > _OPTIMUM_SIDE:
        return None
    return sweep_exact(X, y, valid=valid, decays=trained.decays, standardize=bool(trained.method.standardize))


def make_source(X: Any, y: Any, sample_weight: Any, groups: Any, device: Any) -> Source:
    if device is None and is_tensor(X) and X.device.type != "cpu":
        device = X.device
    device = None if device is None else exact_device(device)
    if is_dask(X):
        from weightdecay.data.cluster import dask_source

        return dask_source(X, y, sample_weight, groups, device)
    require_same_order({"X": X, "y": y, "sample_weight": sample_weight, "groups": groups})
    data = training_data(X, y, keep_tensor=device is not None)
    return array_source(data, as_weights(sample_weight, len(data.Y)), device)


def array_source(data: Data, weights: np.ndarray | None, device: Any) -> ArraySource:
    (n_rows, n_features), layout = data.X.shape, data.layout
    chunk = Chunk(data.X, data.Y, weights, range(n_rows), layout.feature_names)
    return ArraySource(
        data=chunk,
        n_rows=n_rows,
        n_features=n_features,
        n_targets=data.Y.shape[1],
        layout=layout,
        device=device,
    )


def make_scheme(source: Source, cv: Any, valid: Any, groups: Any, seed: int, X: Any = None, y: Any = None) -> Scheme:
    seed = checks.whole_number("seed", seed, 0)
    if valid is not None:
        if cv is not None or groups is not None:
            raise InputError("valid is a hold-out, so it can't be combined with cv or groups. Give one of them.")
        return array_source(
            held_out_data(valid, source.layout, source.n_features, source.n_targets), None, source.device
        )
    if groups is None and (cv is None or (isinstance(cv, str) and cv == "loo")):
        return None
    return make_folds(cv, source.n_rows, groups, seed, y, X)
