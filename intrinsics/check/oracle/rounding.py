"""Values with error bounds: how far each operation's rounding may take a right kernel."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any

import ml_dtypes
import numpy as np

from ...symbolic.expr import Op
from ...symbolic.numeric import is_float, is_identity, limits, operate

TO_WHOLE = ("round", "nearbyint", "floor", "ceil", "trunc")
EXACT_FUNCTIONS = (*TO_WHOLE, "fabs", "copysign")
_LIBM_ULPS = 4
_KEEP_LOW_BITS = ("+", "-", "*", "<<", "&", "|", "^", "~")
COMPARISONS = ("<", "<=", "==", "!=")


@dataclass(frozen=True)
class Bounded:
    """Values with an absolute error bound, which is infinite where any result is acceptable."""

    value: Any
    error: Any = 0.0
    is_whole: bool = False  # all integers, so that sums and products are exact in any order
    terms: int = 1  # how many additions a kernel may have spread over it
    is_defined: bool = True  # no integer on the way overflowed, and no shift or cast was too large
    # Of an exact sum: how far its terms outweigh it. A kernel that brings in an inexact addend or
    # factor before it sums then rounds at their size.
    cancelled: Any = 0.0
    has_wrapped: Any = False  # where one did overflow, so that only its low bits can be relied on


def exact(content: np.ndarray, dtype: str) -> Bounded:
    if not is_float(dtype):
        return Bounded(content.astype(dtype), 0.0, True)
    value = content.astype(np.float64)
    return Bounded(value, 0.0, bool(np.all(value == np.rint(value))))


@cache
def epsilon(dtype: str) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


def converts_to_integer(op: Op) -> bool:
    return op.name == "cast" and is_float(op.args[0].dtype) and "int" in op.dtype


def may_lose_terms(count: int, dtype: str) -> bool:
    """Whether a sum is so long for its type that errors add up, and do not partly cancel."""
    return count * epsilon(dtype) > 2**-6


def integer_result(value: Any, error: Any, magnitude: Any, dtype: str, *parts: Bounded) -> Bounded:
    """`magnitude` bounds each value on the way. Unsigned integers wrap by right."""
    low, high = limits(dtype)
    overflows = np.greater_equal(magnitude, high) if low < 0 else np.False_
    # C and TVM both compute a narrower integer without harm, and then cut it.
    wraps = reduce(np.logical_or, (p.has_wrapped for p in parts), overflows & (high >= 2**31 - 1))
    return Bounded(value, error, True, is_defined=not np.any(overflows), has_wrapped=wraps)


def rounded(
    value: Any,
    inherited: Any,
    magnitude: Any,
    terms: int,
    is_whole: bool,
    dtype: str,
    terms_repeat: bool = False,
) -> Bounded:
    """Add the rounding of `terms` operations on values that sum to `magnitude`."""
    if is_whole and np.max(magnitude) <= 1 / epsilon(dtype):
        return Bounded(value, inherited, True, terms, cancelled=magnitude - np.abs(value))
    growth = terms if may_lose_terms(terms, dtype) else min(terms, 4 * math.sqrt(terms))
    if terms_repeat:  # equal terms are all rounded the same way, each by up to half a unit
        growth = max(growth, terms / 2)
    underflow = float(ml_dtypes.finfo(dtype).tiny) * np.not_equal(magnitude, 0)
    error = inherited + growth * epsilon(dtype) * magnitude + underflow
    return Bounded(value, np.where(magnitude < limits(dtype)[1], error, np.inf), False, terms)


def applied(op: Op, args: list[Bounded], with_infinities: bool = False) -> Bounded:
    """`with_infinities` goes on past an overflow, as IEEE 754 does, in place of giving up."""
    if not _keeps_low_bits(op, args):  # a compiler takes it that nothing overflowed
        args = [without_wrapped(arg) for arg in args]
    value = operate(op, [arg.value for arg in args])
    if op.name in ("reinterpret", "field"):  # every bit counts
        error = np.where(np.not_equal(sum(arg.error for arg in args), 0), np.inf, 0.0)
        result = replace(exact(value, op.dtype), error=error)
    elif op.name in ("is_max", "is_min"):
        result = Bounded(value, np.where(_has_no_sure_winner(op, *args), np.inf, 0.0), True)
    elif op.name == "if_then_else":
        condition, *choices = args
        errors = np.where(condition.value, *(choice.error for choice in choices))
        error = np.where(np.equal(condition.error, 0), errors, np.inf)
        result = Bounded(value, error, all(choice.is_whole for choice in choices))
    elif is_float(op.dtype):
        result = _real(op, value, args, with_infinities)
    else:
        result = _integer(op, value, args)
    return result if all(arg.is_defined for arg in args) else replace(result, is_defined=False)


def _has_no_sure_winner(op: Op, term: Bounded, best: Bounded) -> Any:
    """Where no term beats the start, a reducer keeps its initial index, and a kernel its first."""
    name, gap = (
        op.name.removeprefix("is_"),
        np.abs(np.subtract(term.value, best.value, dtype=float)),
    )
    is_near = (gap > 0) & ~(gap > term.error + best.error)
    return is_near | np.isnan(gap) | is_identity(best.value, name, op.args[0].dtype)


def exact_where_it_fits(result: Bounded, operands: list[Bounded], dtype: str) -> Bounded:
    """For a sum or a product of two numbers, which float64 shows to be exact if they are short."""
    short = "float32" if dtype == "float64" else dtype

    def fits(value: Any) -> Any:
        return np.asarray(value, np.float64).astype(short).astype(np.float64) == value

    is_exact = fits(result.value)
    for operand in operands:
        is_sure = np.equal(operand.error, 0) | (np.ndim(operand.value) == 0)
        is_exact = is_exact & fits(operand.value) & is_sure
    return replace(result, error=np.where(is_exact, 0.0, result.error))


def without_wrapped(result: Bounded) -> Bounded:
    if not np.any(result.has_wrapped):
        return result
    return replace(
        result, error=np.where(result.has_wrapped, np.inf, result.error), has_wrapped=False
    )


def _keeps_low_bits(op: Op, args: list[Bounded]) -> bool:
    if op.name != "cast" or is_float(op.dtype) or op.dtype == "bool":
        return op.name in _KEEP_LOW_BITS
    return np.dtype(op.dtype).itemsize <= np.result_type(args[0].value).itemsize


def cast_to_nearest(source: Bounded, dtype: str) -> Bounded:
    """A cast that gives the result itself, which no more precise kernel could leave out."""

    def nearest(value: Any) -> np.ndarray:
        return np.asarray(value, np.float64).astype(dtype).astype(np.float64)

    source = without_wrapped(source)
    value = nearest(source.value)
    ends = (nearest(source.value + sign * source.error) for sign in (-1, 1))
    error = reduce(np.maximum, (_apart(end, value) for end in ends))
    # Instructions flush float32's denormals; and wider sources may be rounded twice.
    error = error + float(np.finfo("float32").tiny)
    is_wide = np.asarray(source.value, np.float64).astype(np.float32) != source.value
    if epsilon(dtype) > epsilon("float32"):
        twice = nearest(np.asarray(source.value, np.float32))
        error = error + np.where(is_wide, _apart(twice, value), 0)
    return Bounded(value, error, source.is_whole, is_defined=source.is_defined)


def _real(op: Op, value: Any, args: list[Bounded], with_infinities: bool) -> Bounded:
    is_whole, magnitude = all(arg.is_whole for arg in args), np.abs(value)
    if op.name in ("min", "max"):
        return Bounded(value, reduce(np.maximum, (arg.error for arg in args)), is_whole)
    if op.name in ("+", "-"):
        inherited, terms = sum(arg.error for arg in args), sum(arg.terms for arg in args)
        magnitude = sum(np.abs(arg.value) + arg.cancelled for arg in args)
        if with_infinities and op.name == "-":  # or a softmax of a masked row would go unseen
            magnitude = np.where((value == 0) & (inherited == 0), 0, magnitude)
    else:
        ends = _shaken(op, args)
        inherited = sum(np.maximum(_apart(low, value), _apart(high, value)) for low, high in ends)
        if op.name.rpartition(".")[2] in EXACT_FUNCTIONS:
            return Bounded(value, inherited, is_whole or op.name.rpartition(".")[2] in TO_WHOLE)
        terms, is_whole = (1, is_whole) if op.name in ("*", "cast") else (_LIBM_ULPS, False)
    scales_sum = op.name == "*" and any(arg.is_whole and arg.terms > 1 for arg in args)
    if scales_sum:
        magnitude = math.prod(np.abs(arg.value) + arg.cancelled for arg in args)
        terms = max(arg.terms for arg in args) + 1
    if op.name == "cast":  # half a unit in the last place, whether or not the kernel rounds here
        magnitude = np.where(magnitude < limits(op.dtype)[1], magnitude / 2, np.inf)
        is_whole = is_whole and bool(np.max(magnitude) <= 0.5 / epsilon(op.dtype))
    result = rounded(value, inherited, magnitude, terms, is_whole, op.dtype, scales_sum)
    if not with_infinities:
        return result
    overflows = np.abs(value) - inherited > 1.01 * limits(op.dtype)[1]
    overflows |= np.isinf(value) & np.isfinite(inherited)
    infinite = np.where(overflows, np.copysign(np.inf, value), value)
    return replace(result, value=infinite, error=np.where(overflows, 0.0, result.error))


def _apart(a: Any, b: Any) -> Any:
    return np.where(a == b, 0.0, np.abs(a - b))


def _shaken(op: Op, args: list[Bounded]) -> list[tuple[Any, Any]]:
    """The results with each inexact argument at the two ends of its range."""
    values = [arg.value for arg in args]
    ends = []
    for n, arg in enumerate(args):
        if np.any(arg.error):
            low, high = (
                [*values[:n], arg.value + sign * arg.error, *values[n + 1 :]] for sign in (-1, 1)
            )
            ends.append((operate(op, low), operate(op, high)))
    return ends


def _integer(op: Op, value: Any, args: list[Bounded]) -> Bounded:
    undefined = _is_undefined(op, args)
    error = np.where(undefined | _is_in_doubt(op, args), np.inf, 0.0)
    sizes = (np.abs(np.asarray(arg.value, np.float64)) for arg in args)
    magnitude: Any
    if op.name in ("+", "-"):
        magnitude = sum(sizes)
    elif op.name == "*":
        magnitude = math.prod(sizes)
    elif op.name == "<<":
        magnitude = next(sizes) * np.exp2(next(sizes))
    else:  # the least integer has no absolute value
        magnitude = next(sizes) if op.name.endswith("abs") else 0
    result = integer_result(value, error, magnitude, op.dtype, *args)
    return replace(result, is_defined=False) if np.any(undefined) else result


def _is_undefined(op: Op, args: list[Bounded]) -> Any:
    first, last = args[0].value, args[-1].value
    if op.name in ("<<", ">>"):
        return (last < 0) | (last >= 8 * np.dtype(op.dtype).itemsize)
    if op.name in ("/", "//", "%", "fmod"):
        return np.equal(last, 0)
    if op.name == "cast" and np.result_type(first).kind == "f" and op.dtype != "bool":
        low, high = limits(op.dtype)
        return ~((low - 1 < first - args[0].error) & (first + args[0].error < high + 1))
    return np.False_


def _is_in_doubt(op: Op, args: list[Bounded]) -> Any:
    """Where rounding could change an integer or boolean result."""
    slack = sum(arg.error for arg in args)
    if np.result_type(args[0].value).kind != "f":
        return np.not_equal(slack, 0)
    if op.name in COMPARISONS:
        return np.not_equal(slack, 0) & ~(np.abs(args[0].value - args[1].value) > slack)
    ends = _shaken(op, args) if op.name == "cast" else []
    return reduce(np.logical_or, (low != high for low, high in ends), ~np.isfinite(slack))
