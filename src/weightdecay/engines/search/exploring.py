"""A grid or a search, as the options ask."""

from weightdecay.engines.search.grid import run_grid
from weightdecay.engines.search.request import Request, Trainer
from weightdecay.engines.search.search import round_size, run_search
from weightdecay.engines.search.start import Probe, from_probes, from_range
from weightdecay.results.points import Scale


def width_of(request: Request) -> int:
    """The runs that will be asked for at once."""
    return round_size(request.runs) if request.rates is None else request.runs


def explore(request: Request, scale: Scale, train: Trainer, probe: Probe | None = None) -> None:
    if request.rates is not None:
        run_grid(request, scale, train)
    else:
        start = from_range(request.lr_range) if probe is None else from_probes(probe, request.lr_range)
        run_search(request, scale, train, start)
