"""Vector instructions for the kernel, as Numba intrinsics.

A tile is up to TILE rows of data against up to TILE runs' weights, with features along the vector. All of
a tile's sums stay in registers, which the compiler's own vectorizer does not manage. Every tile size adds
in the same order, so a run's result does not depend on which runs share its tile or its thread.

Arrays are 2-D and C-ordered. Rows of `block` and `weights` are padded with zeros to whole vectors.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

TILE = 4
VECTOR_BYTES = 64 if binding.get_host_cpu_features().get("avx512f") else 32
_RUNS_IN_REGISTERS = TILE if VECTOR_BYTES == 64 else 2  # AVX-512 has 32 registers, and AVX2 only 16

_INT32 = ir.IntType(32)
_TILE_TYPE = types.UniTuple(types.intp, 6)  # first row, rows left, first run, runs left, first column, end column


class _Vectors:
    """Emits vector operations on the arrays that an intrinsic was given."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        dtype = signature.args[0].dtype
        self.length = VECTOR_BYTES * 8 // dtype.bitwidth
        self.type = ir.VectorType(context.get_value_type(dtype), self.length)
        self._fma = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(self.type, [self.type] * 3),
            f"llvm.fmuladd.v{self.length}f{dtype.bitwidth}",
        )

    def width(self, array: Any) -> Any:
        return self.builder.extract_value(array.shape, 1)

    def rows(self, array: Any, first: Any, count: int) -> list[Any]:
        """Pointers to `count` rows."""
        builder = self.builder
        numbers = [builder.add(first, first.type(step)) for step in range(count)]
        return [builder.gep(array.data, [builder.mul(number, self.width(array))]) for number in numbers]

    def at(self, pointer: Any, first: Any, step: int = 0) -> Any:
        return self.builder.gep(pointer, [self.builder.add(first, first.type(step))])

    def load(self, row: Any, column: Any) -> Any:
        return self.builder.load(self.builder.bitcast(self.at(row, column), self.type.as_pointer()), align=1)

    def store(self, value: Any, row: Any, column: Any) -> None:
        self.builder.store(value, self.builder.bitcast(self.at(row, column), self.type.as_pointer()), align=1)

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        return self.builder.call(self._fma, [a, b, c])

    def _shuffle(self, a: Any, b: Any, picks: list[int]) -> Any:
        return self.builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT32, self.length), picks))

    def broadcast(self, pointer: Any) -> Any:
        single = self.builder.insert_element(self.type(None), self.builder.load(pointer), _INT32(0))
        return self._shuffle(single, single, [0] * self.length)

    def totals(self, vectors: list[Any]) -> list[Any]:
        """The sum of each vector. Adding neighbours in two vectors at once halves their number each round."""
        count = len(vectors)
        evens, odds = (list(range(start, 2 * self.length, 2)) for start in (0, 1))
        for _ in range(self.length.bit_length() - 1):
            pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
            vectors = [self.builder.fadd(self._shuffle(a, b, evens), self._shuffle(a, b, odds)) for a, b in pairs]
        places = (divmod(index, self.length) for index in range(count))
        return [self.builder.extract_element(vectors[which], _INT32(lane)) for which, lane in places]

    @contextmanager
    def columns(self, first: Any, end: Any) -> Iterator[Any]:
        """A loop over the first column of each vector."""
        with cgutils.for_range_slice(self.builder, first, end, end.type(self.length)) as (column, _):
            yield column

    def for_tile_size(self, rows_left: Any, run: Any, runs_left: Any, emit: Callable[[int, Any, int], None]) -> None:
        """Emit every tile size, and jump to the largest that fits. `emit` gets rows, a first run, and runs."""
        builder, number = self.builder, rows_left.type
        n_rows, n_runs = (
            builder.select(builder.icmp_signed("<", left, number(TILE)), left, number(TILE))
            for left in (rows_left, runs_left)
        )
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(n_rows, number(TILE)), n_runs), done)
        for rows, runs in product(range(1, TILE + 1), repeat=2):
            case = builder.append_basic_block()
            switch.add_case(number(rows * TILE + runs), case)
            builder.position_at_end(case)
            for done_runs in range(0, runs, _RUNS_IN_REGISTERS):
                emit(rows, builder.add(run, number(done_runs)), min(runs - done_runs, _RUNS_IN_REGISTERS))
            builder.branch(done)
        builder.position_at_end(done)


@intrinsic
def gather_row(_: Any, block: Any, row: Any, X: Any, source: Any, shift: Any, factor: Any) -> Any:
    """block[row] = (X[source] - shift)·factor, for rows that are at least one vector long."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        v = _Vectors(context, builder, signature, arguments)
        block, row, X, source, shift, factor = v.arguments
        (to,), (values,) = v.rows(block, row, 1), v.rows(X, source, 1)

        def emit(column: Any) -> None:
            shifted = builder.fsub(v.load(values, column), v.load(shift.data, column))
            v.store(builder.fmul(shifted, v.load(factor.data, column)), to, column)

        last = builder.sub(v.width(X), row.type(v.length))
        with v.columns(row.type(0), last) as column:
            emit(column)
        emit(last)  # overlaps the one before, so that nothing past the row is read

    return types.void(block, types.intp, X, types.intp, shift, factor), generate


@intrinsic
def predict_tile(_: Any, block: Any, weights: Any, tile: Any, out: Any) -> Any:
    """out[r, k] += block[r] · weights[k], within `tile`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        v = _Vectors(context, builder, signature, arguments)
        block, weights, tile, out = v.arguments
        row, rows_left, run, runs_left, first, end = cgutils.unpack_tuple(builder, tile)

        def emit(n_rows: int, run: Any, n_runs: int) -> None:
            data_rows, weight_rows = v.rows(block, row, n_rows), v.rows(weights, run, n_runs)
            sums = [cgutils.alloca_once_value(builder, v.type(None)) for _ in range(n_rows * n_runs)]
            with v.columns(first, end) as column:
                xs = [v.load(pointer, column) for pointer in data_rows]
                ws = [v.load(pointer, column) for pointer in weight_rows]
                for total, (x, w) in zip(sums, product(xs, ws), strict=True):
                    builder.store(v.fma(x, w, builder.load(total)), total)
            cells = product(v.rows(out, row, n_rows), range(n_runs))
            for total, (pointer, step) in zip(v.totals([builder.load(s) for s in sums]), cells, strict=True):
                cell = v.at(pointer, run, step)
                builder.store(builder.fadd(builder.load(cell), total), cell)

        v.for_tile_size(rows_left, run, runs_left, emit)

    return types.void(block, weights, _TILE_TYPE, out), generate


@intrinsic
def update_tile(_: Any, block: Any, weights: Any, tile: Any, steps: Any, keep: Any) -> Any:
    """weights[k] = keep[k]·weights[k] + Σ steps[r, k]·block[r], within `tile`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        v = _Vectors(context, builder, signature, arguments)
        block, weights, tile, steps, keep = v.arguments
        row, rows_left, run, runs_left, first, end = cgutils.unpack_tuple(builder, tile)

        def emit(n_rows: int, run: Any, n_runs: int) -> None:
            data_rows, weight_rows = v.rows(block, row, n_rows), v.rows(weights, run, n_runs)
            step_rows = v.rows(steps, row, n_rows)
            factors = [[v.broadcast(v.at(pointer, run, k)) for pointer in step_rows] for k in range(n_runs)]
            kept = [v.broadcast(v.at(keep.data, run, k)) for k in range(n_runs)]
            with v.columns(first, end) as column:
                xs = [v.load(pointer, column) for pointer in data_rows]
                ws = [builder.fmul(v.load(pointer, column), kept[k]) for k, pointer in enumerate(weight_rows)]
                for k, w in enumerate(ws):
                    for x, factor in zip(xs, factors[k], strict=True):
                        w = v.fma(x, factor, w)
                    v.store(w, weight_rows[k], column)

        v.for_tile_size(rows_left, run, runs_left, emit)

    return types.void(block, weights, _TILE_TYPE, steps, keep), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache line that holds an array's flat `offset`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(2), _INT32(1)])  # read, keep in L2, data

    return types.void(array, types.intp), generate


@intrinsic
def is_set(_: Any, flag: Any) -> Any:
    """Read a one-byte flag that another thread may write. A plain read could be moved out of the loop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return builder.load_atomic(data, "monotonic", 1)

    return types.uint8(flag), generate
