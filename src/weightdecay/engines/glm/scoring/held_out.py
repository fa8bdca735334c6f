"""Score fitted models on other rows: a fold's test rows, or a hold-out."""

from dataclasses import dataclass

import numpy as np

from weightdecay.base.devices import host, like
from weightdecay.data.rowsets import RowSet
from weightdecay.data.source import Chunk, Job, Source
from weightdecay.engines.glm.fitting.census import Census
from weightdecay.engines.glm.fitting.design import linear_sums
from weightdecay.engines.glm.fitting.learner import Models
from weightdecay.families.likelihood import Likelihood, offsets
from weightdecay.families.logistic import Logistic
from weightdecay.results.scorecard import Grader, Scorecard

_CHUNK_CELLS, _SPARSE_CHUNK_CELLS = 2**18, 2**21
GRADING_COST = 1000  # multiply-adds for each value of η


@dataclass(frozen=True, eq=False)
class _Scorer:
    models: Models
    training: Census
    grader: Grader[Likelihood]

    def __call__(self, chunk: Chunk) -> tuple[Scorecard | None, np.ndarray]:
        family, counts = self.grader.family, self.training.counts
        eta = np.empty((len(self.models.coef) + 1, family.n_outputs, len(chunk)))
        eta[:-1] = host(linear_sums(chunk.X, *self.models, offsets(like(chunk.Y, chunk.X))))
        eta[-1] = family.null_intercept(self.training.sums)[:, None] + offsets(chunk.Y)
        unscored = np.zeros_like(counts)
        if isinstance(family, Logistic) and not counts.all():
            unscored = np.bincount(chunk.Y[:, 0].astype(np.intp), None, len(counts)) * (counts == 0)
        return self.grader.of_known_classes(chunk, eta, counts), unscored


def scoring_job(source: Source, rows: RowSet, models: Models, training: Census, grader: Grader[Likelihood]) -> Job:
    """It gives the scorecard, and for each class the rows that were left out because training had none of it."""
    n_sums = models.intercept.size
    chunk_rows = max((_SPARSE_CHUNK_CELLS if source.is_sparse else _CHUNK_CELLS) // n_sums, 1024)
    cost = n_sums * (source.row_cost + GRADING_COST)
    return Job(_Scorer(models, training, grader), chunk_rows, rows, cost, is_for_cores=True)
