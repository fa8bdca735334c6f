"""What a batch's loss is a mean of, found by watching it being computed.

A loss is a sum of terms, each some total over a count: of rows, of tokens, or of class weights. Over many batches,

    term = Σ total / Σ count

so the counts are all that is needed to give the loss of the whole set.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

IGNORED = -100  # the label that PyTorch's and Hugging Face's losses skip

_EPSILON = 1e-3
_CLASSIFYING = {"cross_entropy", "nll_loss"}
_UNCHANGED = {"float", "double", "to", "cpu", "clone", "detach", "reshape", "view", "squeeze", "mean", "sum"}
_SIGNS = {"add": (1, 1), "radd": (1, 1), "iadd": (1, 1), "sub": (1, -1), "isub": (1, -1), "rsub": (-1, 1)}
_PRODUCTS = {"mul", "rmul", "imul"}
_QUOTIENTS = {"div", "truediv", "itruediv", "idiv", "true_divide"}


@dataclass(frozen=True)
class Term:
    """total/count, where total = scale·Σcells. A count of None marks a plain sum, or a number of unknown origin."""

    total: Any
    count: Any = None
    cells: Callable[[], Tensor] | None = None
    scale: Any = 1.0
    cell_counts: Callable[[], Tensor] | None = None  # in proportion to what each cell adds to the count; equal if None

    @staticmethod
    def of_mean(mean: Tensor, count: Any, cells: Callable[[], Tensor], **more: Any) -> Term:
        total = at_least_float32(mean) * count
        return Term(torch.where(count == 0, 0, total) if isinstance(count, Tensor) else total, count, cells, **more)

    def times(self, factor: Any) -> Term:
        return replace(self, total=self.total * factor, scale=self.scale * factor)


def at_least_float32(value: Any) -> Any:
    is_coarse = isinstance(value, Tensor) and value.is_floating_point() and value.itemsize < 4
    return value.float() if is_coarse else value


@dataclass(frozen=True)
class Classification:
    """One call of a classification loss."""

    scores: Tensor  # classes along dimension 1
    labels: Tensor
    ignored: int


class LossWatcher(TorchFunctionMode):
    """Follows reductions to one number, and the arithmetic on those numbers."""

    def __init__(self, n_rows: int, may_loop_over_rows: bool) -> None:
        super().__init__()
        self._n_rows = n_rows
        # In a short last batch, the number of rows can equal that of a loss's terms by chance.
        self._may_loop_over_rows = may_loop_over_rows
        self.met_loop_over_rows = False
        self.classifications: list[Classification] = []
        self.is_coarse = False  # some of it ran in 16 bits
        self._known: dict[int, tuple[Tensor, list[Term] | None]] = {}  # holding a tensor keeps its id its own

    def terms(self, value: Any) -> list[Term]:
        return self._terms_or_none(value) or [Term(value)]

    def _terms_or_none(self, value: Any) -> list[Term] | None:
        return self._known.get(id(value), (None, None))[1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if not (args and isinstance(result, Tensor)):
            return result
        name = getattr(func, "__name__", "").strip("_")
        self.is_coarse |= result.dtype in (torch.float16, torch.bfloat16)
        if name in _CLASSIFYING and not args[1].is_floating_point():
            self.classifications.append(Classification(args[0], args[1], kwargs.get("ignore_index", IGNORED)))
        if name == "stack" and result.shape == (self._n_rows,) and self._may_loop_over_rows:  # a loss for each row
            self.met_loop_over_rows = True
            return result
        operands = args[0] if name in ("stack", "cat") else args[:2]
        if any(id(each) in self._known for each in operands):
            self._known[id(result)] = result, self._arithmetic(name, args, kwargs) if result.numel() == 1 else None
        elif result.ndim == 0 and (term := _reduction(name, func, args, kwargs, result)):
            self._known[id(result)] = result, [term]
        return result

    def _arithmetic(self, name: str, args: Any, kwargs: Any) -> list[Term] | None:
        """None for what doesn't keep a mean a mean, such as a root."""
        mine = self._terms_or_none(args[0])
        if name in _UNCHANGED or (name in ("clamp", "clamp_min") and _is_plain_sum(mine)):  # clamped so as to divide
            return mine
        if name == "neg":
            return None if mine is None else [term.times(-1) for term in mine]
        if len(args) != 2 or any(value is not None for value in kwargs.values()):
            return None
        left, right = args
        if name in _SIGNS:
            return [
                term.times(sign)
                for operand, sign in zip(args, _SIGNS[name], strict=True)
                for term in self.terms(operand)
            ]
        if name in _PRODUCTS and (id(left) in self._known) != (id(right) in self._known):
            loss, factor = (left, right) if id(left) in self._known else (right, left)
            return [term.times(factor) for term in self.terms(loss)]
        if name in _QUOTIENTS and mine:
            return self._divided(mine, right)
        return None

    def _divided(self, terms: list[Term], divisor: Any) -> list[Term] | None:
        n_means = sum(term.count is not None for term in terms)
        if self._may_loop_over_rows and type(divisor) is int and divisor == self._n_rows == n_means:
            self.met_loop_over_rows = True  # Python's sum of a mean for each row
            return [Term(sum(term.total / (1 if term.count is None else term.count) for term in terms), divisor)]
        count, cell_counts = divisor, None
        if id(divisor) in self._known:
            of_divisor = self._terms_or_none(divisor)
            # A clamp or an epsilon only guards this batch's division, and is no part of the count.
            sums = [
                term for term in of_divisor or () if not (isinstance(term.total, float) and abs(term.total) < _EPSILON)
            ]
            if not sums or not all(_is_plain_sum([term]) for term in sums):
                return None
            count, cell_counts = sum(term.total for term in sums), sums[0].cells if len(sums) == 1 else None
        return [
            replace(term, count=count, cell_counts=cell_counts)
            if term.count is None
            else replace(term, count=term.count * count)
            for term in terms
        ]


def _is_plain_sum(terms: list[Term] | None) -> bool:
    return terms is not None and len(terms) == 1 and terms[0].count is None and terms[0].cells is not None


def _reduction(name: str, func: Any, args: Any, kwargs: dict[str, Any], result: Tensor) -> Term | None:
    """The term that a call made, if it took a sum or a mean."""
    if name == "sum":
        return Term(result.clone(), None, lambda: args[0])
    if name == "mean":
        return Term.of_mean(result, args[0].numel(), lambda: args[0])
    reduction, weight = kwargs.get("reduction"), kwargs.get("weight")
    if reduction not in ("sum", "mean", "batchmean"):
        return None

    def cells() -> Tensor:
        """This may run after an autocast region has ended, so it makes the same casts."""
        precise = {name: at_least_float32(value) for name, value in kwargs.items()}
        return func(*map(at_least_float32, args), **precise | {"reduction": "none"})

    if reduction == "sum":
        return Term(result.clone(), None, cells)
    if reduction == "batchmean":
        return Term.of_mean(result, len(args[0]), cells)
    if name in _CLASSIFYING and not args[1].is_floating_point():
        counted = args[1] != kwargs.get("ignore_index", IGNORED)
        shares = counted if weight is None else at_least_float32(weight)[args[1].long() * counted] * counted
        return Term.of_mean(result, shares.sum(), cells, cell_counts=lambda: shares)
    if name in ("mse_loss", "l1_loss") and weight is not None:
        return Term.of_mean(result, weight.sum(), cells, cell_counts=lambda: weight)
    each = cells()
    return Term.of_mean(result, each.numel(), lambda: each)
