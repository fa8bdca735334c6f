"""The routes, cheapest first. The first that doesn't decline answers, and the last of each shape never does."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from weightdecay.engines.ridge.routes import dominant, eigen, narrowing, near_copies, shared_kernel, tall, tridiagonal
from weightdecay.engines.ridge.routes.route import DeclinedError, FoldModels, Problem, Route
from weightdecay.engines.ridge.spectrum import Spectrum

ROUTES = (
    Route("Gram", is_wide=False, is_careful=False, solve=tall.by_gram),
    Route("QR", is_wide=False, is_careful=True, solve=tall.by_qr),
    Route("shared kernel", is_wide=True, is_careful=False, solve=shared_kernel.solve),
    Route("tridiagonal", is_wide=True, is_careful=False, solve=tridiagonal.solve),
    Route("dominant columns", is_wide=True, is_careful=True, solve=dominant.solve),
    Route("kernel", is_wide=True, is_careful=False, solve=eigen.solve),
    Route("near copies", is_wide=True, is_careful=True, solve=near_copies.solve),
    Route("rotated QR", is_wide=True, is_careful=True, solve=narrowing.solve),
)
CHOLESKY = "Cholesky"  # the route of `few.py`, which leave-one-out tries before any of those
_FORCED: ContextVar[tuple[str, ...] | None] = ContextVar("routes", default=None)


@contextmanager
def only(*names: str) -> Iterator[None]:
    """For tests and benchmarks: try just these routes, whatever the data's shape and size."""
    assert set(names) <= {route.name for route in ROUTES} | {CHOLESKY}
    token = _FORCED.set(names)
    try:
        yield
    finally:
        _FORCED.reset(token)


def forced() -> tuple[str, ...] | None:
    return _FORCED.get()


@dataclass(frozen=True, eq=False)
class Answer:
    route: Route
    result: Spectrum | FoldModels
    declined: dict[str, str]  # the reasons of the routes before it


def answer(problem: Problem) -> Answer:
    names = forced()
    if names is None or problem.data.source.n_features == 0:  # which is the baseline's problem
        is_wide = problem.data.is_wide(problem.rows.count)
        routes = [route for route in ROUTES if route.is_wide == is_wide]
    else:
        routes, problem = [route for route in ROUTES if route.name in names], replace(problem, any_size=True)
    declined = {}
    for route in routes:
        if problem.careful and not route.is_careful:
            declined[route.name] = "a fast route was not accurate enough for leave-one-out"
            continue
        try:
            return Answer(route, route.solve(problem), declined)
        except DeclinedError as reason:
            declined[route.name] = str(reason)
    raise DeclinedError(f"Every route declined: {declined}")


def spectrum_of(problem: Problem) -> tuple[Route, Spectrum]:
    """For a problem that is no fold."""
    found = answer(problem)
    assert isinstance(found.result, Spectrum)
    return found.route, found.result


def fold_models(problem: Problem) -> tuple[Route, FoldModels]:
    found = answer(problem)
    if isinstance(found.result, FoldModels):
        return found.route, found.result
    assert problem.fold_alphas is not None
    path = found.result.path(problem.fold_alphas, problem.data.source.layout)
    return found.route, FoldModels(path, exact_gains=found.route.is_careful)
