"""Arithmetic on values that carry a bound on their rounding error."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np

from ...check.oracle.rounding import EXACT_FUNCTIONS
from ...symbolic.expr import Op
from ...symbolic.numeric import OPERATORS, is_float, limits, operate

_ULPS = 16  # for one operation. Rounding is the kernel's own check; this one is for gross faults.
_EXACT_ON_WHOLE_NUMBERS = ("+", "-", "*", "cast", "min", "max")
Fold = Callable[[Any, np.ndarray], np.ndarray]  # applies a NumPy operator over some steps


@dataclass(frozen=True)
class Bounded:
    """Values, and how far a right kernel may be from them: infinitely, where anything goes."""

    value: Any
    error: Any = 0.0

    def __getitem__(self, index: np.ndarray) -> "Bounded":
        return Bounded(self.value[index], self.error[index])


def known(value: np.ndarray) -> Bounded:
    """What a kernel makes of an infinity or a NaN is left to its own check."""
    return Bounded(value, np.where(np.isfinite(value), 0, np.inf))


def epsilon_of(dtype: str) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


def reduced(name: str, terms: Bounded, dtype: str, fold: Fold) -> Bounded:
    value = fold(OPERATORS[name], terms.value)
    if not is_float(dtype) or name in ("min", "max"):
        return Bounded(value, fold(np.maximum if is_float(dtype) else np.add, terms.error))
    size, count = np.abs(terms.value), fold(np.add, (terms.value != 0).astype(float))
    if name == "*":
        relative = fold(np.add, terms.error / size) + _ULPS * epsilon_of(dtype) * count
        may_overflow = fold(np.add, np.abs(np.log2(size))) > ml_dtypes.finfo(dtype).maxexp - 2
        return Bounded(value, np.where(may_overflow, np.inf, relative * np.abs(value)))
    is_whole = fold(np.logical_and, terms.value == np.rint(terms.value))
    # Errors of a long sum partly cancel, unless the type is so short that terms are lost outright.
    growth = np.where(count * epsilon_of(dtype) > 2**-6, count, np.sqrt(count))
    return rounded(value, fold(np.add, terms.error), fold(np.add, size), is_whole, dtype, growth)


def rounded(
    value: Any, inherited: Any, magnitude: Any, may_be_exact: Any, dtype: str, growth: Any = 1
) -> Bounded:
    epsilon = epsilon_of(dtype)
    is_exact = may_be_exact & (value == np.rint(value)) & (magnitude * epsilon <= 1)
    ulps = _ULPS if epsilon < 1e-6 else 2  # in a short type, more would hide everything
    own = ulps * growth * epsilon * magnitude + float(ml_dtypes.finfo(dtype).tiny)
    error = inherited + np.where(is_exact, 0, own)
    return Bounded(value, np.where(magnitude < limits(dtype)[1], error, np.inf))


def applied(op: Op, args: list[Bounded]) -> Bounded:
    values, errors = [arg.value for arg in args], [arg.error for arg in args]
    value, slack = operate(op, values), sum(errors)
    if op.name == "if_then_else":
        return Bounded(
            value, np.where(np.equal(errors[0], 0), np.where(values[0], *errors[1:]), np.inf)
        )
    if op.name in ("reinterpret", "field"):  # every bit counts
        return Bounded(value, np.where(np.equal(slack, 0) & np.isfinite(value), 0.0, np.inf))
    if not is_float(op.dtype):
        return Bounded(value, np.where(_is_in_doubt(op, value, args), np.inf, 0.0))
    if op.name in ("min", "max"):
        return Bounded(value, reduce(np.maximum, errors))
    are_whole = op.name in _EXACT_ON_WHOLE_NUMBERS and reduce(
        np.logical_and, (x == np.rint(x) for x in values)
    )
    if op.name in ("+", "-"):
        total = rounded(value, slack, sum(map(np.abs, values)), are_whole, op.dtype)
        # An infinite constant, such as a mask's, absorbs the rounding.
        is_absorbed = np.isinf(value) & reduce(np.logical_or, map(np.isinf, values))
        return Bounded(value, np.where(is_absorbed & np.isfinite(slack), 0, total.error))
    inherited = sum(np.abs(other - value) for other in _shaken(op, args))
    inherited = np.where(np.isfinite(slack), inherited, np.inf)
    if op.name.rpartition(".")[2] in EXACT_FUNCTIONS:
        return Bounded(value, inherited)
    return rounded(value, inherited, np.abs(value), are_whole, op.dtype)


def _shaken(op: Op, args: list[Bounded]) -> list[Any]:
    """The results with each inexact argument at each end of its range."""
    values = [arg.value for arg in args]
    return [
        operate(op, [*values[:n], arg.value + sign * arg.error, *values[n + 1 :]])
        for n, arg in enumerate(args)
        if np.result_type(arg.value).kind == "f" and np.any(arg.error)
        for sign in (-1, 1)
    ]


def _is_in_doubt(op: Op, value: Any, args: list[Bounded]) -> Any:
    """Where rounding could change an integer or a truth value, or C leaves it undefined."""
    doubts = [~np.isfinite(sum(arg.error for arg in args))]
    doubts += [other != value for other in _shaken(op, args)]
    if op.name == "cast" and op.dtype != "bool" and is_float(op.args[0].dtype):
        low, high = limits(op.dtype)
        doubts.append(~((low - 1.0 < args[0].value) & (args[0].value < high + 1.0)))
    elif op.name in ("/", "//", "%", "fmod"):
        doubts.append(args[1].value == 0)
    elif op.name in ("<<", ">>"):
        doubts.append((args[1].value < 0) | (args[1].value >= 8 * np.dtype(op.dtype).itemsize))
    return reduce(np.logical_or, doubts)


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    gap = np.abs(a.astype(float) - b.astype(float))
    return gap if a.dtype.kind == "f" else np.maximum(gap, a != b)  # float64 rounds an int64
