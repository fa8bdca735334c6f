"""`LogisticRegressionCV`: scikit-learn's estimator, on the GLM engine."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils import metadata_routing
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from weightdecay.base import checks
from weightdecay.base.devices import host
from weightdecay.base.errors import InputError
from weightdecay.data.arrays import as_numbers, as_weights, training_data
from weightdecay.data.inputs import array_source
from weightdecay.data.scaling import Options
from weightdecay.data.splits import listed_folds, make_folds
from weightdecay.engines.glm.solver import solve
from weightdecay.engines.glm.targets import ClassTotals
from weightdecay.estimators.classifiers import LinearClassifier
from weightdecay.estimators.common import (
    ScorerCalls,
    computed,
    require_booleans,
    require_no_metadata,
    routed,
    router_of,
)
from weightdecay.estimators.logistic_folds import FoldRecord
from weightdecay.estimators.search import as_chosen
from weightdecay.families.logistic import logistic

_SOLVERS = ("auto", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga")
_UNSET = "deprecated"  # scikit-learn's default for a parameter that it is about to drop
_GRID_SIZE = 10


class LogisticRegressionCV(LinearClassifier):
    """Logistic regression with its `alpha` chosen by cross-validation, as in scikit-learn's `LogisticRegressionCV`.

    It minimizes Σ log loss + alpha·‖w‖²/2, and does not standardize. Parameters, defaults and attributes are those of
    scikit-learn 1.10, and only the L2 penalty is offered. Every fit runs to its optimum on all cores, so `solver`,
    `dual`, `tol`, `max_iter`, `n_jobs`, `verbose`, `intercept_scaling` and `random_state` have no effect.
    `sweep_` holds the whole curve, with decay = alpha/rows. `Cs` and `C_` are the reciprocals of alphas.

    >>> X, y = [[0], [1], [2], [3], [4], [5]], [0, 0, 1, 0, 1, 1]
    >>> LogisticRegressionCV(alphas=[0.6], cv=2).fit(X, y).coef_.round(4)
    array([[0.8781]])
    """

    __metadata_request__score: ClassVar[Any] = {"sample_weight": metadata_routing.UNUSED}

    def __init__(
        self,
        *,
        alphas: Any = _GRID_SIZE,
        Cs: Any = _UNSET,
        l1_ratios: Any = (0.0,),
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool | str = _UNSET,
        scoring: Any = "warn",
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float | str = _UNSET,
        random_state: Any = None,
        use_legacy_attributes: bool | str = _UNSET,
    ) -> None:
        self.alphas = alphas
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """`params` go to the splitter and the scorer by scikit-learn's metadata routing; `groups` always works."""
        self._check_parameters()
        grid = self._given_grid()
        alphas = self._as_alphas(grid)
        X, y, sample_weight = computed(X, y, sample_weight)
        X, y = validate_data(self, X, y, accept_sparse="csr", ensure_all_finite=False)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(
                f"It needs samples of at least 2 classes, but the data contains only one class: {classes[0]}."
            )
        given_weights = as_weights(sample_weight, len(y))
        factors = (
            None if self.class_weight is None else ClassTotals.of(y, given_weights).factors(classes, self.class_weight)
        )
        weights = given_weights if factors is None else factors[codes] * (1 if given_weights is None else given_weights)
        split_params, score_params = routed(self, weights, params, has_scorer=True)
        if "groups" in split_params and (self.cv is None or isinstance(self.cv, Integral)):
            folds = make_folds(self.cv, len(y), split_params["groups"], 0, y, X, codes)
        else:
            folds = listed_folds(check_cv(self.cv, y, classifier=True).split(X, y, **split_params), len(y))

        total_weight = len(y) if weights is None else weights.sum() or 1
        decays, places = np.unique(alphas / total_weight, return_inverse=True)
        source, family = array_source(training_data(X, codes), weights, None), logistic(classes)
        record = FoldRecord(
            LogisticRegressionCV(),
            source.data,
            family,
            self._scoring,
            ScorerCalls(len(y), score_params),
            alphas,
            places,
        )
        sweep = solve(source, folds, family, Options(False, bool(self.fit_intercept)), decays, watcher=record.add).sweep
        if len(record.found) < len(folds.splits):
            raise InputError("A fold's training rows all have weight 0.")

        scores, paths, iterations = map(np.array, zip(*(record.found[split] for split in folds.splits), strict=True))
        if np.isnan(scores).any(axis=0).all():
            raise InputError("At every alpha some fold has a NaN score. Does each fold's test set have every class?")
        usable = np.nan_to_num(scores, nan=-np.inf)
        best = int(usable.sum(axis=0).argmax())
        mean_scores = np.empty((len(decays), 1))
        mean_scores[places, 0] = scores.mean(axis=0)
        self.sweep_ = as_chosen(self, sweep, mean_scores, False, places[[best]])
        if self.refit:
            model, chosen = self.sweep_.model(), grid[best]
            self.coef_, self.intercept_ = np.atleast_2d(model.coef), np.atleast_1d(model.intercept)
        else:
            own_best = usable.argmax(axis=1)
            mean, chosen = paths[np.arange(len(paths)), own_best].mean(axis=0), grid[own_best].mean()
            self.coef_, self.intercept_ = mean[:, :-1], mean[:, -1]
        self.classes_, self.alphas_, self.Cs_ = classes, alphas, self._as_Cs(grid)
        self.solver_ = "lbfgs" if self.solver == "auto" else self.solver  # the one that scikit-learn would use
        self._keep_the_search(chosen, scores, paths if self.fit_intercept else paths[..., :-1], iterations)
        return self

    def _keep_the_search(self, chosen: float, scores: np.ndarray, paths: np.ndarray, iterations: np.ndarray) -> None:
        """In either of scikit-learn's layouts. Both have an axis for `l1_ratios`, which are all 0 here."""
        self.l1_ratios_ = np.zeros(len(self.l1_ratios))
        scores, paths, iterations = (
            each[:, None].repeat(len(self.l1_ratios_), 1) for each in (scores, paths, iterations)
        )
        choice = {"alpha_": float(self._as_alphas(chosen)), "C_": float(self._as_Cs(chosen)), "l1_ratio_": 0.0}
        found: dict[str, Any] = choice | {"scores_": scores, "coefs_paths_": paths, "n_iter_": iterations}
        if self.use_legacy_attributes not in (False, _UNSET):
            scores, paths, iterations = (each.swapaxes(1, 2) for each in (scores, paths, iterations))
            labels = self.classes_[-len(self.coef_) :]
            found = {name: np.full(len(labels), value) for name, value in choice.items()} | {
                "scores_": {label: scores.copy() for label in labels},
                "coefs_paths_": dict(zip(labels, np.moveaxis(paths, -2, 0), strict=True)),
                "n_iter_": iterations[None],
            }
        self.__dict__.update(found)

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes), in the order of `classes_`."""
        eta = self.decision_function(X)
        return logistic(self.classes_).predict(eta.reshape(len(eta), -1))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None, **score_params: Any) -> float:
        """By `scoring`, which is accuracy by default."""
        weighted = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            weighted = metadata_routing.process_routing(self, "score", **score_params, **weighted).scorer.score
        else:
            require_no_metadata("score", score_params)
        return get_scorer(self._scoring)(self, X, y, **weighted)

    def sparsify(self) -> Self:
        from scipy.sparse import csr_matrix

        check_is_fitted(self)
        self.coef_ = csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        check_is_fitted(self)
        self.coef_ = host(self.coef_)
        return self

    def get_metadata_routing(self) -> Any:
        return router_of(self, get_scorer(self._scoring), callers=("fit", "score"))

    @property
    def _scoring(self) -> Any:
        return "accuracy" if self.scoring is None or self.scoring == "warn" else self.scoring

    def _check_parameters(self) -> None:
        require_booleans(self, "fit_intercept", "refit")
        if self.dual != _UNSET:
            require_booleans(self, "dual")
        checks.one_of("solver", self.solver, _SOLVERS)
        ratios = as_numbers(self.l1_ratios, "l1_ratios")
        if ratios.ndim != 1 or len(ratios) == 0:
            raise InputError(f"l1_ratios must be a list such as (0,), not {self.l1_ratios!r}.")
        if ratios.any():
            penalty = "l1" if (ratios == 1).all() else "elasticnet"
            raise InputError(
                f"The penalty {penalty!r} is not weight decay, and only 'l2' is offered. Use l1_ratios=(0,), or "
                "scikit-learn's own estimator."
            )

    @property
    def _has_Cs(self) -> bool:
        return not (isinstance(self.Cs, str) and self.Cs == _UNSET)

    def _given_grid(self) -> np.ndarray:
        """The `Cs` if there are any, and otherwise the `alphas`. A count spans 1e-4 to 1e4, strongest penalty first."""
        if self._has_Cs and not np.array_equal(self.alphas, _GRID_SIZE):
            raise InputError("Set either alphas or Cs, not both. Each C is 1/alpha.")
        name, given, first = ("Cs", self.Cs, -4) if self._has_Cs else ("alphas", self.alphas, 4)
        if isinstance(given, Integral):
            return np.logspace(first, -first, checks.whole_number(name, given))
        grid = as_numbers(given, name).astype(np.float64)
        alphas = self._as_alphas(grid)
        if grid.ndim != 1 or len(grid) == 0 or not (np.isfinite(alphas) & (grid >= 0)).all():
            allowed = "numbers above 0" if self._has_Cs else "finite numbers of 0 or more"
            raise InputError(f"{name} must be a whole number, or a list of {allowed}, not {given!r}.")
        return grid

    def _as_alphas(self, given: Any) -> Any:
        return _reciprocal(given) if self._has_Cs else given

    def _as_Cs(self, given: Any) -> Any:
        return given if self._has_Cs else _reciprocal(given)


def _reciprocal(values: Any) -> Any:
    with np.errstate(divide="ignore"):
        return np.reciprocal(values)
