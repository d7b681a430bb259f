"""Data with a structure, which independent random elements never have."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from ...symbolic.numeric import is_float, limits
from .data import Kind, largest_exponent

Shape = tuple[int, ...]
# Values and a mask, which both broadcast to the shape. Outside the mask, elements are ordinary.
Values = tuple[np.ndarray, np.ndarray | None]
Pattern = Callable[[Shape, str, int, np.random.Generator], Values]
_CONSTANTS = (0, 1, -2.5)
_ONE_IN = (10, 18, 40, 150, -10, -40)  # with the sign of the values
_RUNS = (256, 128)  # at which a narrow counter wraps
_PEAKS = (5, 8.5, 12, 18)
_BITS = (2, 8, 16, 32)


def _columns(shape: Shape) -> np.ndarray:
    return np.arange(shape[-1]) if shape else np.zeros((), int)


def _constant(shape: Shape, dtype: str, variant: int, rng: np.random.Generator) -> Values:
    return np.array(_CONSTANTS[variant]), None


def _sparse(shape: Shape, dtype: str, variant: int, rng: np.random.Generator) -> Values:
    one_in = _ONE_IN[variant]
    return np.sign(one_in) * rng.integers(1, 4, shape) * (rng.random(shape) * abs(one_in) < 1), None


def _run(shape: Shape, dtype: str, variant: int, rng: np.random.Generator) -> Values:
    return 1 * (_columns(shape) < _RUNS[variant]), None


def _peak(shape: Shape, dtype: str, variant: int, rng: np.random.Generator) -> Values:
    columns = _columns(shape)
    return _PEAKS[variant] * (columns == rng.integers(columns.size)), None


def _shared_bits(shape: Shape, dtype: str, variant: int, rng: np.random.Generator) -> Values:
    """All inputs differ from one number: in its low bits, or in those above them."""
    low, high = limits(dtype)
    bits = min(_BITS[variant // 2], 4 * np.dtype(dtype).itemsize)
    common = np.random.default_rng(variant).integers(low, high, (), dtype)
    noise = rng.integers(0, 4 if variant % 2 else 1 << bits, shape).astype(dtype)
    return common ^ (noise << bits if variant % 2 else noise), None


def _alternating(shape: Shape, dtype: str, variant: int, rng: np.random.Generator) -> Values:
    """Along each row, and then from row to row: a difference of neighbours is at its greatest."""
    positions = np.indices(shape, sparse=True)[-1 - variant] if len(shape) > variant else 0
    return np.array(limits(dtype), dtype)[positions % 2], None


def _nan(shape: Shape, dtype: str, variant: int, rng: np.random.Generator) -> Values:
    return np.array(np.nan), rng.random(shape) < 0.3


def _one_scale(shape: Shape, dtype: str, variant: int, rng: np.random.Generator) -> Values:
    top = largest_exponent(dtype)
    if variant < 3:
        return rng.uniform(-1, 1, shape) * 2.0 ** (-10, -16, -top / 4)[variant], None
    if variant == 7:  # where the last fractions go, and adding a constant no longer rounds
        return rng.uniform(-2, 2, shape) * 2.0 ** ml_dtypes.finfo(dtype).nmant, None
    sign, exponent = (-1) ** variant, (top // 4, top - 1)[variant >= 5]
    spread = rng.uniform(1, 2, shape) if variant >= 5 else 1  # a mask is one value throughout
    return np.asarray(sign * spread * 2.0**exponent), None


def _far_from_zero(shape: Shape, dtype: str, variant: int, rng: np.random.Generator) -> Values:
    exponent = min(largest_exponent(dtype) - 4, 30 if dtype == "float64" else 12)
    centre = (-1) ** variant * 2**exponent
    return centre + rng.uniform(-4, 4, shape), None


def _masked(shape: Shape, dtype: str, variant: int, rng: np.random.Generator) -> Values:
    """All of each row but its end; elements at random; all but its start; all."""
    columns = _columns(shape)
    masks = columns < columns.max(), rng.random(shape) < 0.4, columns > 0, columns >= 0
    return np.array(-np.inf), masks[variant]


def _infinite(shape: Shape, dtype: str, variant: int, rng: np.random.Generator) -> Values:
    return np.array(np.inf), rng.random(shape) < 0.3


def _minus_zero(shape: Shape, dtype: str, variant: int, rng: np.random.Generator) -> Values:
    """Among values of both signs; and among others, where no test finds a negative."""
    is_zero = rng.random(shape) < 0.4
    others = rng.uniform(0.25, 2, shape) * (rng.random(shape) < 0.5)
    return np.where(is_zero, -0.0, others), None if variant else is_zero


# Each with the number of its variants.
PATTERNS: dict[Kind, tuple[Pattern, int]] = {
    Kind.CONSTANT: (_constant, len(_CONSTANTS)),
    Kind.SPARSE: (_sparse, len(_ONE_IN)),
    Kind.RUN: (_run, len(_RUNS)),
    Kind.PEAK: (_peak, len(_PEAKS)),
    Kind.SHARED_BITS: (_shared_bits, 2 * len(_BITS)),
    Kind.ALTERNATING: (_alternating, 2),
    Kind.NAN: (_nan, 2),
    Kind.ONE_SCALE: (_one_scale, 8),
    Kind.FAR_FROM_ZERO: (_far_from_zero, 2),
    Kind.MASKED: (_masked, 4),
    Kind.INFINITE: (_infinite, 1),
    Kind.MINUS_ZERO: (_minus_zero, 2),
}


def suits(kind: Kind, dtype: str) -> bool:
    if kind == Kind.SHARED_BITS:
        return "int" in dtype and np.dtype(dtype).itemsize > 1
    if kind in (Kind.SAME, Kind.LOUDEST):
        return True
    if kind in (Kind.ALTERNATING, Kind.EVERY, Kind.WEIGHTED):
        return "int" in dtype
    return is_float(dtype) or kind in (Kind.LEVEL, Kind.CONSTANT, Kind.SPARSE, Kind.RUN)
