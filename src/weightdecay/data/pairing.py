"""Cut Dask's X, y and weights into blocks that hold the same rows in the same order, or refuse.

Dask optimizes each collection alone, so two columns of one shuffled frame get a shuffle each, and two orders of rows.
Here nothing is optimized: what the collections have in common stays one set of tasks, which runs once for all of them.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError, needs_extra
from weightdecay.data.arrays import as_numbers, is_dask, labels_out_of_order

with needs_extra("dask", "Work on a cluster"):
    import dask
    import dask.array as da
    from dask.core import get_dependencies, toposort

PERSIST = "Run frame = frame.persist(), and take X and y from the result."


@dataclass(frozen=True)
class Paired:
    sizes: list[int]  # the rows of each block
    blocks: dict[str, list[Any]]  # delayed, by the input's name
    shapes: dict[str, tuple[int, ...]]

    def computed(self) -> list[Any]:
        """Each input as a whole, in memory."""
        (blocks,) = dask.compute(self.blocks)
        return [_joined(parts) for parts in blocks.values()]


def paired(inputs: Mapping[str, Any], apart: Any = None) -> Paired:
    """`inputs` follow the first one's blocks. `apart` is one more value for each row, which is read by itself."""
    _require_one_plan([*inputs.values()], apart)
    blocks = {name: _row_blocks(values, name) for name, values in inputs.items()}
    sizes = _block_sizes(inputs, blocks)
    shapes = {name: (sum(sizes[name]), *_row_shape(values)) for name, values in inputs.items()}
    first, *others = inputs
    for name in others:
        if shapes[name][0] != shapes[first][0]:
            raise InputError(f"{first} has {shapes[first][0]} rows but {name} has {shapes[name][0]}.")
        if sizes[name] != sizes[first]:
            blocks[name] = _recut(blocks[name], sizes[name], sizes[first], shapes[name][1:], name)
    return Paired(sizes[first], blocks, shapes)


def _is_frame(values: Any) -> bool:
    return hasattr(values, "to_dask_array")


def _row_shape(values: Any) -> tuple[int, ...]:
    if _is_frame(values):
        return (len(values.columns),) if values.ndim == 2 else ()
    return tuple(np.shape(values)[1:])


def _row_blocks(values: Any, name: str) -> list[Any]:
    if _is_frame(values):
        return values.to_delayed(optimize_graph=False)
    if len(np.shape(values)) == 0:
        raise InputError(f"{name} must have a value for each row.")
    if not is_dask(values):
        return [dask.delayed(values if hasattr(values, "iloc") else as_numbers(values, name), traverse=False)]
    whole_rows = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
    return list(whole_rows.to_delayed(optimize_graph=False).ravel())


def _block_sizes(inputs: Mapping[str, Any], blocks: dict[str, list[Any]]) -> dict[str, list[int]]:
    """Sizes that Dask doesn't know take a pass, which also compares the frames' row labels."""
    chunks = {name: values.chunks[0] for name, values in inputs.items() if isinstance(values, da.Array)}
    sizes = {name: list(known) for name, known in chunks.items() if not np.isnan(known).any()}
    measure = dask.delayed(_Labels.of)
    (found,) = dask.compute({name: list(map(measure, blocks[name])) for name in inputs if name not in sizes})
    labels = {name: sum(parts[1:], parts[0]) for name, parts in found.items() if hasattr(inputs[name], "index")}
    first = next(iter(inputs))
    for name, theirs in labels.items():
        mine = labels.get(first)
        if mine and mine.total == theirs.total and mine.by_position != theirs.by_position:
            raise labels_out_of_order(first, name)
    return sizes | {name: [part.count for part in parts] for name, parts in found.items()}


@dataclass(frozen=True)
class _Labels:
    """Sums of hashed row labels, modulo 2⁶⁴: plain, and each times its position."""

    count: int
    total: int
    by_position: int

    @staticmethod
    def of(block: Any) -> _Labels:
        if not hasattr(block, "iloc"):
            return _Labels(block.shape[0], 0, 0)
        from pandas.util import hash_pandas_object

        hashes = hash_pandas_object(block.index).to_numpy()
        return _Labels(len(block), int(hashes.sum()), int(hashes @ np.arange(len(block), dtype=np.uint64)))

    def __add__(self, later: _Labels) -> _Labels:
        by_position = self.by_position + later.by_position + self.count * later.total
        return _Labels(self.count + later.count, (self.total + later.total) % 2**64, by_position % 2**64)


def _recut(blocks: list[Any], sizes: list[int], wanted: list[int], row_shape: tuple[int, ...], name: str) -> list[Any]:
    numbers = dask.delayed(as_numbers)
    parts = [
        da.from_delayed(numbers(block, name), (size, *row_shape), np.float64)
        for block, size in zip(blocks, sizes, strict=True)
    ]
    return list(da.concatenate(parts).rechunk((tuple(wanted), *row_shape)).to_delayed(optimize_graph=False).ravel())


def _joined(parts: list[Any]) -> Any:
    if hasattr(parts[0], "iloc"):
        import pandas as pd

        return pd.concat(parts, ignore_index=True)
    if hasattr(parts[0], "tocsr"):
        from scipy import sparse

        return sparse.vstack(parts, format="csr")
    return np.concatenate(parts)


def _require_one_plan(inputs: list[Any], apart: Any) -> None:
    """Inputs whose rows move between partitions must be moved by the very same tasks.

    Frames of one source may differ, as when one is shifted: none of them is optimized, and their labels are compared.
    """
    plans = [_Plan.of(values) for values in inputs]
    if apart is None and all(map(_is_frame, inputs)) and all(plan.sources & plans[0].sources for plan in plans):
        return
    expected = plans[0].moves if apart is None else set()
    if any(plan.moves != expected for plan in plans):
        raise InputError(
            "X or y comes from a Dask frame whose rows move between partitions (by merge, set_index, sort_values or "
            f"the like), so nothing shows that all inputs have their rows in one order. {PERSIST}"
        )


@dataclass(frozen=True)
class _Plan:
    """Of the part of a collection that is a frame's."""

    sources: set[Any]  # the tasks that need no other
    moves: set[Any]  # for each partition whose rows don't come from one source, the last task that gathers them

    @staticmethod
    def of(values: Any) -> _Plan:
        graph = values.__dask_graph__() if is_dask(values) else {}
        if not _is_frame(values):
            layers = getattr(graph, "layers", {"all": graph}).values()
            graph = {key: task for layer in layers if _is_of_a_frame(layer) for key, task in layer.items()}
        # A result that a cluster holds seems to need itself.
        needs = {key: {each for each in get_dependencies(graph, key) if each in graph and each != key} for key in graph}
        # What several tasks of one step need, such as a mean or a small table, is no partition's own rows.
        uses = Counter((each, _step(key)) for key in graph for each in needs[key])
        origin: dict[Any, Any] = {}
        for key in toposort(graph, needs):
            own = {origin[each] for each in needs[key] if uses[each, _step(key)] == 1}
            origin[key] = own.pop() if len(own) == 1 else key
        sources = {key for key in graph if not needs[key]}
        last = graph.keys() - {each for each, _ in uses}
        return _Plan(sources, {origin[key] for key in last} - sources)


def _step(key: Any) -> Any:
    return key[0] if isinstance(key, tuple) else key


def _is_of_a_frame(layer: Any) -> bool:
    written_out = not hasattr(layer, "is_materialized") or layer.is_materialized()  # a frame's layer always is
    return written_out and any(
        (getattr(function, "__module__", None) or "").startswith("dask.dataframe")
        for function in _functions(list(layer.values()))
    )


def _functions(task: Any) -> Iterator[Any]:
    """Everything that a task calls, however deeply it is fused."""
    if isinstance(task, list | tuple | dict):
        for part in task.values() if isinstance(task, dict) else task:
            yield from _functions(part)
    elif callable(task):
        yield task
        yield from _functions([getattr(task, "func", None), getattr(task, "args", None)])
