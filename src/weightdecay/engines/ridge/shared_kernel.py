"""Without scaling inside the folds, a wide fold's kernel is a block of the whole one."""

from dataclasses import replace

import numpy as np

from weightdecay.base.threads import single_threaded_blas
from weightdecay.data.rowsets import as_array
from weightdecay.data.scaling import Centre, centre, shares
from weightdecay.data.source import Chunk
from weightdecay.data.splits import Split
from weightdecay.engines.ridge import wide
from weightdecay.engines.ridge.dominant import dominant_columns
from weightdecay.engines.ridge.fitter import Fitter
from weightdecay.engines.ridge.residuals import Scored, Scorer
from weightdecay.engines.ridge.spectrum import Frame, Options


def from_shared_kernel(fitter: Fitter, split: Split, alphas: np.ndarray) -> Scored | None:
    """None if the fold needs a kernel of its own."""
    source, options = fitter.source, fitter.options
    if options.standardize or not fitter.is_wide(split.train.count) or source.n_rows > 2 * split.train.count:
        return None
    assert fitter.whole_kernel is not None
    matrix, columns = fitter.whole_kernel
    chunk = replace(columns.chunk, X=matrix)
    position = np.full(source.n_rows, -1)
    position[chunk.numbers] = np.arange(len(chunk))
    train, test = (position[as_array(part.rows.within(0, source.n_rows))] for part in (split.train, split.test))
    train, test = train[train >= 0], test[test >= 0]
    if len(train) == 0 or len(test) == 0 or len(dominant_columns(columns, alphas[0])):
        return None

    def is_null(vectors: np.ndarray) -> bool:
        spread_out = np.zeros((len(chunk), vectors.shape[1]))
        np.add.at(spread_out, train, vectors)
        return wide.annihilates(columns, spread_out)

    # NumPy and SciPy each bring a BLAS, whose idle threads spin. NumPy's stay asleep around SciPy's work.
    with single_threaded_blas():
        kernel, held_out = _blocks(chunk, train, test, options)
    if source.device is None and (path := kernel.path(alphas, source.layout, np.asarray)):
        with single_threaded_blas():
            return Scorer.of(path, len(test), True, fitter.sampling)(held_out)
    if spectrum := kernel.spectrum(alphas[0], source.device, is_null):
        return Scorer.of(spectrum.path(alphas, source.layout), len(test), False, fitter.sampling)(held_out)
    return None


def _blocks(chunk: Chunk, train: np.ndarray, test: np.ndarray, options: Options) -> tuple[wide.Kernel, Chunk]:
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
    frame = Frame(len(train), weight, Centre.zero(len(train)), y_centre, np.ones(len(train)), True)
    return wide.Kernel.of(block, Y, weights, frame, options), replace(held_out, X=across)
