"""What the description gives for some data, and how far rounding may take a kernel from it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import ml_dtypes
import numpy as np

from ...declare.description import Description
from ...symbolic.expr import (
    Array,
    Expr,
    Index,
    Load,
    Op,
    Real,
    Reduce,
    chain,
    reads_data,
    symbols,
    walk,
)
from ...symbolic.numeric import OPERATORS, evaluate, is_float, limits
from ...symbolic.poly import Sym
from .rounding import (
    TO_WHOLE,
    Bounded,
    applied,
    cast_to_nearest,
    converts_to_integer,
    epsilon,
    exact,
    exact_where_it_fits,
    integer_result,
    may_lose_terms,
    rounded,
    without_wrapped,
)

_PLANNED_FROM = 1 << 14
_MOST_PLACES = 1 << 17  # that are kept for one load
_CANCELLING_FROM = 64  # terms; the error bound of a shorter sum is that of the worst case anyway
Sample = Mapping[Sym, np.ndarray]  # the positions along the output's axes, where not all are taken


class Elements(Protocol):
    """An input's content, as far as the reference reads it."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, indices: Any) -> Any: ...


Inputs = Mapping[Array, Elements]


def grid(description: Description, values: Mapping[Sym, Any], sample: Sample) -> dict[Sym, Any]:
    """`values`, with each axis as an array of its positions along a dimension of its own."""
    axes = list(dict.fromkeys(axis.sym for axis in description.all_axes))
    positions = (sample[axis] if axis in sample else np.arange(values[axis]) for axis in axes)
    return {**values, **dict(zip(axes, np.ix_(*positions)))}


@dataclass(frozen=True)
class Reference:
    """A description at one call site."""

    description: Description
    values: Mapping[Sym, Any]
    sample: Sample = field(default_factory=dict)

    @cached_property
    def divides(self) -> bool:
        return any(isinstance(n, Op) and n.name == "/" for n in walk(self.description.value))

    @cached_property
    def constants(self) -> dict[Expr, Bounded]:
        """The parts that read no data, as far as they have been evaluated."""
        return {}

    @cached_property
    def places(self) -> dict[Load, np.ndarray]:
        """Where in its flattened array each load reads, as far as that has been worked out."""
        return {}

    def of(self, inputs: Inputs, with_infinities: bool = False) -> Bounded:
        return self._result(_Evaluator(self, inputs, with_infinities))

    def misled(self, inputs: Inputs, reduction: Reduce, seen: Inputs) -> Bounded:
        """What a kernel would give if, in that one reduction, it saw other inputs."""
        evaluator = _Evaluator(self, inputs)
        with np.errstate(all="ignore"):
            evaluator.known[reduction] = _Evaluator(self, seen).bounded(reduction)
        return self._result(evaluator)

    def _result(self, evaluator: _Evaluator) -> Bounded:
        with np.errstate(all="ignore"):
            result = evaluator.result(self.description.value)
        shape = tuple(np.size(evaluator.grid[axis.sym]) for axis in self.description.axes)

        def spread(array: Any) -> np.ndarray:
            leading = np.shape(array)[: len(shape)] or (1,) * len(shape)
            return np.broadcast_to(np.reshape(array, leading), shape)

        return replace(
            result,
            value=spread(result.value),
            error=spread(result.error),
            cancelled=spread(result.cancelled),
            has_wrapped=False,
        )


def accumulated(operator: str, before: np.ndarray, result: Bounded, dtype: str) -> Bounded:
    """What an update must leave, given what the output held."""
    with np.errstate(all="ignore"):
        return applied(Op(operator, (), dtype), [exact(before, dtype), result])


def allowance(result: Bounded, tolerance: float | None) -> np.ndarray:
    """How far from it each element may be; infinite for those that are not compared."""
    with np.errstate(all="ignore"):
        size = np.abs(np.asarray(result.value, np.float64))
        allowed = result.error + (tolerance or 0) * np.maximum(size, 1)
        return np.where(np.isfinite(size) & np.isfinite(allowed), allowed, np.inf)


def misses_infinity(got: np.ndarray, result: Bounded) -> np.ndarray:
    """Where the result is surely infinite, and `got` is not even huge. A kernel may saturate."""
    if not is_float(got.dtype.name):
        return np.zeros(got.shape, bool)
    with np.errstate(all="ignore"):
        is_huge = (
            got.astype(np.float64) * np.sign(result.value) >= limits(got.dtype.name)[1] ** 0.75
        )
        return np.asarray(np.isinf(result.value) & np.isfinite(result.error) & ~is_huge)


def strays(got: np.ndarray, wanted: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Where `got` is further from `wanted` than is allowed."""
    if got.dtype == bool:  # to NumPy any byte but 0 is True, and to other code it is not
        got = got.view(np.uint8)
    with np.errstate(all="ignore"):
        is_near = np.abs(got.astype(np.float64) - wanted.astype(np.float64)) <= allowed
        # 64-bit integers may differ by less than a float64 shows.
        return np.asarray(~np.where(allowed == 0, got == wanted, is_near) & np.isfinite(allowed))


def cost(description: Description, values: Mapping[Sym, Any]) -> tuple[int, int]:
    """A kernel's operations, and the elements of the largest array that the reference builds."""
    lengths = {axis.sym: values[axis.sym] for axis in description.all_axes}

    def size(syms: frozenset[Sym]) -> int:
        return math.prod(lengths.get(sym, 1) for sym in syms)

    def visit(expr: Expr) -> tuple[frozenset[Sym], int, int]:
        if not isinstance(expr, Op | Reduce):
            return symbols(expr), 0, size(symbols(expr))
        parts = expr.args if isinstance(expr, Op) else _factors(expr) or (expr.body,)
        found = [visit(part) for part in parts]
        syms = frozenset().union(*(part[0] for part in found))
        work, largest = sum(part[1] for part in found), max((part[2] for part in found), default=1)
        if isinstance(expr, Reduce):
            own = {axis.sym for axis in expr.axes}
            work, syms = work + size(syms | own), syms - own
        return syms, work, max(largest, size(syms))

    total = most = 0
    for result in description.results:
        _, work, largest = visit(result.value)
        largest = max(largest, size(frozenset(axis.sym for axis in result.axes)))
        total, most = total + max(work, largest), max(most, largest)
    return total, most


def _factors(node: Reduce) -> list[Expr]:
    """The factors of a sum of products, which `einsum` can contract without forming them all."""
    factors = chain("*", node.body)
    return factors if node.name == "+" and len(factors) > 1 else []


def _makes_whole(op: Op) -> bool:
    return converts_to_integer(op) or op.name.rpartition(".")[2] in TO_WHOLE


class _Evaluator:
    def __init__(self, reference: Reference, inputs: Inputs, with_infinities: bool = False) -> None:
        description = reference.description
        self.grid = grid(description, reference.values, reference.sample)
        self.known: dict[Expr, Bounded] = {}
        self._constants, self._places = reference.constants, reference.places
        self._lengths, self._inputs = reference.values, inputs
        self._with_infinities, self._divides = with_infinities, reference.divides
        self._dimensions = list(dict.fromkeys(axis.sym for axis in description.all_axes))

    def result(self, expr: Expr) -> Bounded:
        """The value that is stored, which a cast on the way to it must round to nearest."""
        if not isinstance(expr, Op) or not is_float(expr.dtype) or not reads_data(expr):
            return self.bounded(expr)
        if expr.name == "cast":
            return cast_to_nearest(self.bounded(expr.args[0]), expr.dtype)
        if expr.name in ("min", "max", "if_then_else"):
            return applied(expr, [self.result(arg) for arg in expr.args])
        return self.bounded(expr)

    def bounded(self, expr: Expr) -> Bounded:
        if isinstance(expr, Load | Reduce):
            if expr not in self.known:
                self.known[expr] = (
                    self._load(expr) if isinstance(expr, Load) else self._reduce(expr)
                )
            return self.known[expr]
        if isinstance(expr, Op) and expr.args:
            operands = chain("+", expr) if expr.name == "+" else expr.args
            if _makes_whole(expr) and reads_data(expr):
                return applied(expr, [self._settled(expr.args[0])], self._with_infinities)
            if reads_data(expr) or expr.name in ("<<", ">>"):
                return applied(expr, list(map(self.bounded, operands)), self._with_infinities)
        if not isinstance(expr, Op):
            return self._without_data(expr)
        if expr not in self._constants:  # a table is a long chain of choices
            self._constants[expr] = self._without_data(expr)
        return self._constants[expr]

    def _settled(self, expr: Expr) -> Bounded:
        """With no error where its arithmetic is exact, so that ties are compared too."""
        if not isinstance(expr, Op) or not is_float(expr.dtype) or not reads_data(expr):
            return self.bounded(expr)
        if expr.name in ("min", "max"):
            return applied(expr, list(map(self._settled, expr.args)))
        operands = expr.args if expr.name == "-" else chain(expr.name, expr)
        if expr.name not in ("+", "-", "*") or len(operands) != 2:
            return self.bounded(expr)
        parts = list(map(self._settled, operands))
        return exact_where_it_fits(self.bounded(expr), parts, expr.dtype)

    def _without_data(self, expr: Expr) -> Bounded:
        result = exact(np.asarray(evaluate(expr, self.grid)), expr.dtype)
        if isinstance(expr, Index) or not is_float(expr.dtype):
            return result
        if result.is_whole and np.all(np.abs(result.value) * epsilon(expr.dtype) <= 1):
            return result
        if isinstance(expr, Real) and result.is_whole:  # such as a limit, which is not rounded
            stored = np.asarray(result.value).astype(expr.dtype).astype(np.float64)
            return Bounded(result.value, np.nan_to_num(np.abs(stored - result.value)))
        error = np.nan_to_num(epsilon(expr.dtype) * np.abs(result.value), posinf=0)
        return Bounded(result.value, error)

    def _load(self, load: Load) -> Bounded:
        source = self._inputs[load.array]
        if load not in self._places:
            # Only a branch that is not taken reads outside: the footprint was checked before.
            indices = tuple(
                np.minimum(np.maximum(i.evaluate(self.grid), 0), n - 1)
                for i, n in zip(load.indices, source.shape)
            )
            count = math.prod(np.broadcast_shapes(*map(np.shape, indices)))
            if not isinstance(source, np.ndarray) or not indices or count > _MOST_PLACES:
                return exact(np.asarray(source[indices]), load.dtype)
            self._places[load] = np.ravel_multi_index(indices, source.shape)
        return exact(np.asarray(np.take(np.asarray(source), self._places[load])), load.dtype)

    def _reduce(self, node: Reduce) -> Bounded:
        over = tuple(self._dimensions.index(axis.sym) for axis in node.axes)
        lengths = [self._lengths[sym] if n in over else 1 for n, sym in enumerate(self._dimensions)]
        parts = [self.bounded(factor) for factor in _factors(node) or [node.body]]
        if node.name != "+":
            result = _folded(node, without_wrapped(parts[0]), lengths, over)
        elif is_float(node.dtype):
            if self._divides:  # a mean may be kept as it goes, as in Welford's method
                parts = [replace(part, is_whole=False) for part in parts]
            result = _sum_of_reals(parts, lengths, node.dtype)
        else:
            result = _sum_of_integers(parts, lengths, node.dtype)
        return replace(result, is_defined=all(part.is_defined for part in (result, *parts)))


def _folded(node: Reduce, part: Bounded, lengths: list[int], over: tuple[int, ...]) -> Bounded:
    full = np.broadcast_to(part.value, np.broadcast_shapes(np.shape(part.value), lengths))
    value = OPERATORS[node.name].reduce(full, over, full.dtype, keepdims=True)  # type: ignore[attr-defined]
    error = np.max(np.broadcast_to(part.error, full.shape), over, keepdims=True)
    if node.name != "*":
        return Bounded(value, error, part.is_whole)
    if not is_float(node.dtype):
        magnitude = np.prod(np.maximum(np.abs(full.astype(np.float64)), 1), over, keepdims=True)
        return integer_result(value, error, magnitude, node.dtype)
    # A factor of 1 or -1 rounds nothing.
    shares = np.where(
        full == 0, 0, part.error / np.abs(full) + epsilon(node.dtype) * (abs(full) != 1)
    )
    extent = np.sum(np.abs(np.log2(np.abs(full))), over, keepdims=True)
    is_in_range = extent < ml_dtypes.finfo(node.dtype).maxexp - 2
    error = np.where(is_in_range, np.sum(shares, over, keepdims=True) * np.abs(value), np.inf)
    return Bounded(value, error)


def _sum_of_reals(factors: list[Bounded], lengths: list[int], dtype: str) -> Bounded:
    sizes = [np.abs(factor.value) for factor in factors]
    magnitude, count = _contract(sizes, lengths), math.prod(lengths)
    inherited = 0.0
    if any(np.any(factor.error) for factor in factors):
        inherited = _contract([s + f.error for s, f in zip(sizes, factors)], lengths) - magnitude
    if may_lose_terms(count, dtype):  # then only sparse data has a bound that says anything
        negligible = epsilon(dtype) / count * magnitude if len(factors) == 1 else 0
        count = int(np.max(_contract([1.0 * (size > negligible) for size in sizes], lengths))) + 1
    terms = count * max(factor.terms for factor in factors) + len(factors)
    value = _contract([factor.value for factor in factors], lengths)
    is_whole = all(factor.is_whole for factor in factors)
    resolution = count * epsilon(dtype)  # of the running sum, as a share of one term
    repeat = count > _CANCELLING_FROM and all(_has_few_values(f.value, resolution) for f in factors)
    return rounded(value, inherited, magnitude, terms, is_whole, dtype, repeat)


def _has_few_values(values: Any, resolution: float) -> bool:
    """Or one other than 0 that is a quarter of them, as `exp` makes of many zeros."""
    first = np.asarray(values).flat[:_CANCELLING_FROM]
    levels, counts = np.unique(np.rint(np.log(np.abs(first)) / resolution), return_counts=True)
    commonest = counts[np.isfinite(levels)].max(initial=0)
    return len(levels) <= len(first) // 4 + 1 or bool(commonest > len(first) // 4)


def _sum_of_integers(factors: list[Bounded], lengths: list[int], dtype: str) -> Bounded:
    unknown: Any = 0.0
    if any(np.any(factor.error) for factor in factors):
        unknown = _contract([sum(factor.error for factor in factors)], lengths)
    reals = [np.asarray(factor.value, np.float64) for factor in factors]
    most: Any = math.prod(lengths) * math.prod(float(np.max(np.abs(real))) for real in reals)
    if most < 2**53:  # exact in float64, and only then does NumPy use BLAS
        value = _contract(reals, lengths).astype(np.int64)
    else:
        value = _contract([np.asarray(f.value).astype(np.int64) for f in factors], lengths)
    if any(np.any(factor.has_wrapped) for factor in factors):
        most = math.inf
    elif most >= limits(dtype)[1]:  # worth a closer look
        most = _contract(list(map(np.abs, reals)), lengths)
    return integer_result(value.astype(dtype), unknown, most, dtype)


def _contract(factors: Sequence[Any], lengths: list[int]) -> np.ndarray:
    """The sum of the factors' product over each dimension whose entry in `lengths` exceeds 1."""
    shape = np.broadcast_shapes((1,) * len(lengths), *map(np.shape, factors))
    operands: list[Any] = []
    for factor in factors:
        operands += [np.squeeze(factor), [n for n, size in enumerate(np.shape(factor)) if size > 1]]
    kept = [n for n, size in enumerate(shape) if size > 1 and lengths[n] == 1]
    repeats = math.prod(length for length, size in zip(lengths, shape) if size == 1)
    # Planning a contraction takes longer than a small one does.
    is_large = len(factors) > 1 and math.prod(shape) > _PLANNED_FROM
    result = np.einsum(*operands, kept, optimize=is_large) * repeats
    return np.reshape(result, [size if n in kept else 1 for n, size in enumerate(shape)])
