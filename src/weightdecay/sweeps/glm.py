"""`sweep_glm`: options in, a `Sweep` out."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from weightdecay.base import checks
from weightdecay.base.devices import is_tensor, untensored
from weightdecay.base.errors import InputError
from weightdecay.base.progress import Callback
from weightdecay.base.text import call_text
from weightdecay.data.arrays import (
    Layout,
    as_features,
    column_names,
    in_memory,
    is_dask,
    require_finite,
    require_same_order,
)
from weightdecay.data.inputs import Scheme, copies_note, device_for, literal_folds, require_hold_out_alone
from weightdecay.data.scaling import Options
from weightdecay.data.source import ArraySource, Chunk, Source
from weightdecay.engines.glm.solver import solve
from weightdecay.engines.glm.targets import ClassTotals, Encoding
from weightdecay.engines.glm.validation import choose_folds
from weightdecay.families.known import LOG_LINKED, family_named, require_own_options
from weightdecay.families.likelihood import Likelihood
from weightdecay.results.sweep import Sweep
from weightdecay.sweeps.groups import sweep_groups


def sweep_glm(
    X: Any,
    y: Any,
    *,
    family: str = "logistic",
    decays: Any = None,
    cv: Any = None,
    valid: Any = None,
    groups: Any = None,
    feature_groups: Any = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    exposure: Any = None,
    power: float | None = None,
    standardize: bool = True,
    fit_intercept: bool = True,
    seed: int = 0,
    device: Any = None,
    callback: Callback | None = None,
) -> Sweep:
    """The minimum of mean(ℓ(y, Xw + b)) + decay·‖w‖²/2, and its held-out loss, at every strength.

    Args:
        X: (rows, features): an array, a DataFrame, a sparse matrix, a tensor, or a Dask array or frame.
        y: (rows,): labels of any one type, or counts or amounts.
        family: "logistic" for two or more classes, where ℓ is -log p. "poisson" for counts, "gamma" for amounts above 0
            and "tweedie" for amounts with zeros, where ℓ is half the unit deviance and the link is the logarithm.
        decays: The strengths. By default 30 that suit the data's scale, and more if one at an end is best.
        cv: "loo", a number of shuffled folds, a scikit-learn splitter, or pairs of row numbers. By default the
            hold-out if `valid` is given, grouped folds if `groups` is, leave-one-out where that is affordable, and
            otherwise five folds. Folds of classes are stratified.
        valid: A held-out pair (X, y), or (X, y, exposure).
        groups: A label for each row. No group is on both sides of a fold.
        feature_groups: A label for each column. Each label's strength is then learnt, and again in each fold (five by
            default), and `decays` multiply them all. See `Sweep.group_decays`.
        sample_weight: Weighs the fit and the scores. Rows of weight 0 are left out.
        class_weight: "balanced", or a dict from label to a factor on its rows' weights.
        exposure: For each row, the time or size that its mean is proportional to.
        power: Tweedie's, between 1 and 2. By default 1.5.
        standardize: Penalise coefficients per standard deviation. Folds take their scales from training rows.
        device: A PyTorch device, such as "cuda". A tensor on a card is used where it is.
        callback: Called with a `Progress` event as fits finish.

    >>> X, y = [[0], [1], [2], [3], [4], [5]], ["no", "no", "yes", "no", "yes", "yes"]
    >>> model = sweep_glm(X, y, decays=[0.1], standardize=False).model()
    >>> model.coef.round(4), model.predict([[4]]).tolist()
    (array([0.8781]), ['yes'])
    """
    if family == "gaussian":
        raise InputError('For family="gaussian", call sweep_exact, which takes the same options and is exact.')
    checks.one_of("family", family, ("logistic", *LOG_LINKED))
    require_own_options(family, power, exposure, class_weight)
    grid, seed = None if decays is None else checks.strengths(decays), checks.whole_number("seed", seed, 0)

    def encoding_from(class_totals: Callable[[], ClassTotals]) -> Encoding:
        if family != "logistic":
            return Encoding(_likelihood(family, None, power))
        totals = class_totals()
        classes = totals.classes()
        return Encoding(_likelihood(family, classes, None), totals.factors(classes, class_weight))

    inputs = {"X": X, "y": y, "sample_weight": sample_weight, "exposure": exposure}
    source, encode = _read(inputs, groups, device_for(X, device), encoding_from)
    if valid is None:
        split_X = X if isinstance(source, ArraySource) and not is_tensor(X) else None
        folds = cv if feature_groups is None else literal_folds(cv, groups, source.n_rows)
        scheme: Scheme = choose_folds(source, encode.family, folds, groups, seed, split_X, untensored(y))
    else:
        require_hold_out_alone(cv, groups)
        scheme = _held_out(valid, source, encode)

    options = Options(bool(standardize), bool(fit_intercept))
    if feature_groups is None:
        sweep = solve(source, scheme, encode.family, options, grid, callback).sweep.noting(*copies_note(source, scheme))
    else:
        sweep = sweep_groups(source, scheme, encode.family, options, feature_groups, grid, callback)
    objects = {"family": family, "decays": decays, "cv": cv, "valid": valid, "groups": groups, "device": device}
    objects |= {"sample_weight": sample_weight, "class_weight": class_weight, "exposure": exposure, "power": power}
    objects |= {"feature_groups": feature_groups}
    call = call_text(
        "sweep_glm", "X, y", objects, standardize=options.standardize, fit_intercept=options.fit_intercept, seed=seed
    )
    return replace(sweep, method=replace(sweep.method, call=call))


def _likelihood(name: str, classes: Any, power: float | None) -> Likelihood:
    family = family_named(name, classes, power)
    assert isinstance(family, Likelihood)
    return family


def _read(
    inputs: dict[str, Any], groups: Any, device: Any, encoding_from: Callable[[Callable[[], ClassTotals]], Encoding]
) -> tuple[Source, Encoding]:
    if is_dask(inputs["X"]):
        from weightdecay.data.cluster import DaskRows

        rows = DaskRows(inputs, groups)
        encode = encoding_from(lambda: rows.total(ClassTotals.of, ["y", "sample_weight"]))
        return rows.source(device, encode, n_targets=1 if inputs["exposure"] is None else 2), encode
    require_same_order(inputs | {"groups": groups})
    X, y = in_memory({"X": inputs["X"], "y": inputs["y"]})
    features = as_features(X, keep_tensor=device is not None)
    _require_a_target_each(features, y, "X", "y")
    encode = encoding_from(lambda: ClassTotals.of(y, inputs["sample_weight"]))
    layout = Layout(column_names(X), column_names(y), flat_target=True)
    Y, weights = encode(y, inputs["sample_weight"], inputs["exposure"])
    return ArraySource.of(Chunk(features, Y, weights, range(len(Y)), layout.feature_names), layout, device), encode


def _held_out(valid: Any, training: Source, encode: Encoding) -> Source:
    names = ("valid X", "valid y", "valid exposure")[: 1 + training.n_targets]
    if not isinstance(valid, tuple | list) or len(valid) != len(names):
        raise InputError(
            "valid must be " + ("a pair (X, y)." if len(names) == 2 else "(X, y, exposure), as exposure is given.")
        )
    X, y, *exposure = in_memory(dict(zip(names, valid, strict=True)))
    layout = training.layout
    features = as_features(X, "valid X", names=layout.feature_names, width=training.n_features)
    _require_a_target_each(features, y, "valid X", "valid y")
    require_finite(features, "valid X", layout.feature_names)
    Y, weights = encode(y, None, *exposure)
    return ArraySource.of(Chunk(features, Y, weights, range(len(Y))), layout, training.device)


def _require_a_target_each(X: Any, y: Any, x_name: str, y_name: str) -> None:
    if X.shape[0] == 0:
        raise InputError(f"{x_name} has no rows.")
    if np.shape(y)[:1] != X.shape[:1]:
        raise InputError(f"{x_name} has {X.shape[0]} rows but {y_name} has shape {tuple(np.shape(y))}.")
