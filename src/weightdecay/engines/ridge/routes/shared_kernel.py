"""Without scaling inside the folds, a wide fold's kernel is a block of the whole one."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from weightdecay.base.threads import single_threaded_blas
from weightdecay.data.rowsets import as_array
from weightdecay.data.scaling import Centre, Options, Standardization, centre, shares
from weightdecay.data.source import Chunk
from weightdecay.engines.ridge.kernel import Kernel
from weightdecay.engines.ridge.routes import tridiagonal
from weightdecay.engines.ridge.routes.dominant import dominant_columns
from weightdecay.engines.ridge.routes.eigen import annihilates, dual_spectrum
from weightdecay.engines.ridge.routes.route import DeclinedError, FoldModels, Problem


def solve(problem: Problem) -> FoldModels:
    """The models weigh the training rows, and the test rows come as their products with those."""
    data, source, alphas = problem.data, problem.data.source, problem.fold_alphas
    if alphas is None or problem.test_rows is None:
        raise DeclinedError("coefficients are needed")
    if data.options.standardize:
        raise DeclinedError("each fold scales the columns in its own way")
    if source.n_rows > 2 * problem.rows.count and not problem.any_size:
        raise DeclinedError("the whole kernel is far larger than the fold's")
    products, columns = data.row_products(data.all_rows)
    if len(dominant_columns(columns, alphas[0])):
        raise DeclinedError("a few columns dwarf the rest")

    whole = replace(columns.chunk, X=products)  # it lacks the rows of weight 0
    position = np.full(source.n_rows, -1)
    position[whole.numbers] = np.arange(len(whole))
    train, test = (position[as_array(part.rows.within(0, source.n_rows))] for part in (problem.rows, problem.test_rows))
    train, test = train[train >= 0], test[test >= 0]
    if len(train) == 0 or len(test) == 0:
        raise DeclinedError("one side of the fold has no weight")

    def is_null(vectors: np.ndarray) -> bool:
        over_all_rows = np.zeros((len(whole), vectors.shape[1]))
        np.add.at(over_all_rows, train, vectors)
        return annihilates(columns, over_all_rows)

    # NumPy and SciPy each bring a BLAS, whose idle threads spin. NumPy's stay asleep around SciPy's work.
    with single_threaded_blas():
        kernel, test_rows = _blocks(whole, train, test, data.options)
    with suppress(DeclinedError):
        return FoldModels(tridiagonal.path_of(kernel, problem, np.asarray), exact_gains=True, test_rows=test_rows)
    spectrum = dual_spectrum(kernel, alphas[0], source.device, is_null)
    return FoldModels(spectrum.path(alphas, source.layout), exact_gains=False, test_rows=test_rows)


def _blocks(chunk: Chunk, train: np.ndarray, test: np.ndarray, options: Options) -> tuple[Kernel, Chunk]:
    """The training rows' kernel, and the test rows with their centred products with those as features."""
    fitted, held_out = chunk.take(train), chunk.take(test)
    block, across = (part.X.take(train, axis=1) for part in (fitted, held_out))
    Y, weights, y_centre = fitted.Y, fitted.weights, Centre.zero(chunk.Y.shape[1])
    if options.fit_intercept:
        share = shares(len(train), weights)
        Y, y_centre = centre(Y, weights)
        across -= block @ share
        across -= (across @ share)[:, None]
    weight = float(len(train) if weights is None else weights.sum())
    scaling = Standardization(len(train), weight, Centre.zero(len(train)), y_centre, np.ones(len(train)), True)
    return Kernel.of(block, Y, weights, scaling, options), replace(held_out, X=across)
