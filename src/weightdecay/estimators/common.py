"""What scikit-learn asks of every estimator with a search inside: metadata routing, scorers and Dask input."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from weightdecay.base.devices import untensored
from weightdecay.base.errors import InputError
from weightdecay.data.arrays import in_memory, is_dask


def scorer_of(estimator: Any) -> Any:
    from sklearn.metrics import check_scoring

    return check_scoring(estimator, estimator.scoring)


def router_of(estimator: Any, scorer: Any, callers: tuple[str, ...] = ("fit",)) -> MetadataRouter:
    """`callers` are the methods that use `scorer`, which may be None."""
    router = MetadataRouter(owner=estimator).add_self_request(estimator)
    if scorer is not None:
        mapping = MethodMapping()
        for caller in callers:
            mapping.add(caller=caller, callee="score")
        router.add(scorer=scorer, method_mapping=mapping)
    return router.add(splitter=estimator.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))


def routed(
    estimator: Any, weights: np.ndarray | None, params: dict[str, Any], has_scorer: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What `fit` was given, as the splitter's arguments and the scorer's. `groups` needs no routing."""
    weighted = {} if weights is None else {"sample_weight": weights}
    if get_config()["enable_metadata_routing"] and (params or has_scorer):
        found = process_routing(estimator, "fit", **params, **weighted)
        return dict(found.splitter.split), dict(found.scorer.score) if has_scorer else weighted
    require_no_metadata("fit", params.keys() - {"groups"})
    return params, weighted


def require_no_metadata(method: str, names: Any) -> None:
    if names:
        raise InputError(
            f"{method} got {sorted(names)}, which is only supported if enable_metadata_routing=True in scikit-learn."
        )


def require_booleans(estimator: Any, *names: str) -> None:
    for name in names:
        if not isinstance(getattr(estimator, name), bool | np.bool_):
            raise InputError(f"{name} must be True or False, not {getattr(estimator, name)!r}.")


def computed(X: Any, y: Any, sample_weight: Any) -> list[Any]:
    """In host memory. scikit-learn would compute each Dask input by itself, and a shuffle would mix up their rows."""
    X, y, sample_weight = map(untensored, (X, y, sample_weight))
    if not is_dask(X):
        return [X, y, sample_weight]
    if np.ndim(sample_weight) == 0:
        return [*in_memory({"X": X, "y": y}), sample_weight]
    return in_memory({"X": X, "y": y, "sample_weight": sample_weight})


@dataclass(eq=False)
class ScorerCalls:
    """Calls a scorer on some of the rows, with their share of its `params`."""

    n_rows: int
    params: dict[str, Any]

    def __call__(self, scorer: Any, model: Any, X: Any, y: np.ndarray, rows: Any) -> float:
        arguments = {
            name: np.asarray(value)[rows] if np.shape(value)[:1] == (self.n_rows,) else value
            for name, value in self.params.items()
        }
        try:
            return scorer(model, X, y, **arguments)
        except TypeError as error:
            if "sample_weight" not in arguments or "sample_weight" not in str(error):
                raise
        warnings.warn("The scorer takes no sample_weight, so its scores are unweighted.", stacklevel=2)
        self.params = {name: value for name, value in self.params.items() if name != "sample_weight"}
        return self(scorer, model, X, y, rows)
