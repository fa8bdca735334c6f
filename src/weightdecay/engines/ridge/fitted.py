"""The fit to all rows, at every strength."""

from dataclasses import dataclass

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.engines.ridge.routes.choice import spectrum_of
from weightdecay.engines.ridge.routes.route import Problem, Route
from weightdecay.engines.ridge.spectrum import RidgePath, Spectrum
from weightdecay.engines.ridge.summaries import NoWeightError, Summaries
from weightdecay.results.parts import Runs


@dataclass(frozen=True, eq=False)
class FinalFit:
    route: Route
    spectrum: Spectrum
    decays: np.ndarray
    alphas: np.ndarray  # the total penalties: decay·Σweights
    path: RidgePath

    @staticmethod
    def of(data: Summaries, decays: np.ndarray | None, careful: bool) -> FinalFit:
        problem = Problem(data, data.all_rows, least_decay=0.0 if decays is None else float(decays[0]), careful=careful)
        try:
            route, spectrum = spectrum_of(problem)
        except NoWeightError:
            raise InputError("Every sample weight is zero, so there is nothing to fit.") from None
        grid, weight = spectrum.automatic_decays() if decays is None else decays, spectrum.scaling.weight
        alphas = np.minimum(grid, 1e300 / weight) * weight
        return FinalFit(route, spectrum, grid, alphas, spectrum.path(alphas, data.source.layout))

    @property
    def kind(self) -> str:
        return self.route.kind

    def runs(self) -> Runs:
        spectrum, alphas = self.spectrum, self.alphas
        return Runs(
            decays=self.decays,
            train_loss=np.maximum(spectrum.residual_squares(alphas).mean(axis=0), 0) / spectrum.scaling.weight,
            weight_norm=np.sqrt(spectrum.squared_norms(alphas).sum(axis=0)),
            dof=spectrum.gain(alphas).sum(axis=0),
            diverged=np.zeros(len(alphas), np.bool_),
        )
