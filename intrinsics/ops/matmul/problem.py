"""A matrix product with NumPy's shape rules: its sizes, its formula, and the layout of `b`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...library.epilogue import dequantized, requantized
from ...library.products import INTEGER_FAMILIES, SEVEN_BITS, ceil_div
from ...tvm_ir.nodes import const, te
from ..plan import Epilogue, MatMulSpec

# 255 * -128, added up this often, is the least that int32 holds.
LONGEST_INTEGER_SUM = 2**31 // (255 * 128)
_MOST_ELEMENTS = 2**31 - 1  # TVM indexes with int32


@dataclass(frozen=True)
class Sizes:
    """A 1-D `a` has `m == 1` and no row axis in the result; a 1-D `b` likewise for columns."""

    batch: tuple[int, ...]
    b_batch: tuple[int, ...]
    m: int
    n: int
    k: int
    has_rows: bool
    has_columns: bool
    dtype: str  # of the sums

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (*self.batch, *[self.m] * self.has_rows, *[self.n] * self.has_columns)


@dataclass(frozen=True)
class Panels:
    """`b` as [..., n / width, k, width], or as [..., n / width, k / group, width, group]."""

    width: int
    dtype: str = "float32"
    group: int | None = None

    def shape(self, sizes: Sizes) -> tuple[int, ...]:
        depth, last = ceil_div(sizes.k, self.group or 1), [self.group] if self.group else []
        return (*sizes.b_batch, ceil_div(sizes.n, self.width), depth, self.width, *last)

    def indices(self, r: Any, j: Any) -> tuple[Any, ...]:
        if self.group:
            return j // self.width, r // self.group, j % self.width, r % self.group
        return j // self.width, r, j % self.width

    def pack(self, b: np.ndarray, sizes: Sizes) -> np.ndarray:
        """`b` is [..., k, n]."""
        group = self.group or 1
        padding = (0, 0), (0, -sizes.k % group), (0, -sizes.n % self.width)
        padded = np.pad(b.reshape(-1, sizes.k, sizes.n), padding)
        split = padded.reshape(len(padded), -1, group, ceil_div(sizes.n, self.width), self.width)
        panels = np.ascontiguousarray(split.transpose(0, 3, 1, 4, 2), self.dtype)
        return panels.reshape(self.shape(sizes))


def read_sizes(spec: MatMulSpec) -> Sizes:
    """Raises `ValueError` for a product that is not defined, or that no kernel computes."""
    a, b = spec.a_shape, spec.b_shape
    if not a or not b or min(*a, *b) < 1:
        raise ValueError(f"cannot multiply shapes {a} and {b}: each needs an axis, and none empty")
    k, n = (b[0], 1) if len(b) == 1 else b[:-3:-1] if spec.b_is_transposed else b[-2:]
    if a[-1] != k:
        raise ValueError(
            f"cannot multiply shapes {a} and {b}: `a` has {a[-1]} columns, but `b` has {k} rows"
        )
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(
            f"cannot multiply shapes {a} and {b}: batches {a[:-2]} and {b[:-2]} do not broadcast"
        ) from None
    m = a[-2] if len(a) > 1 else 1
    sizes = Sizes(batch, b[:-2], m, n, k, len(a) > 1, len(b) > 1, _result_type(spec, k))
    for shape in (a, b, sizes.output_shape):
        if math.prod(shape) > _MOST_ELEMENTS:
            raise ValueError(f"an array of shape {shape} has more than 2**31 - 1 elements")
    return sizes


def _result_type(spec: MatMulSpec, k: int) -> str:
    if (spec.a_dtype, spec.b_dtype) == ("float32", "float32"):
        return "float32"
    if spec.a_dtype not in INTEGER_FAMILIES or spec.b_dtype != "int8":
        raise ValueError(
            f"no kernel multiplies {spec.a_dtype} by {spec.b_dtype}; "
            "there are float32 by float32, uint8 by int8 and int8 by int8"
        )
    if k > LONGEST_INTEGER_SUM:
        raise ValueError(
            f"a sum of {k} 8-bit products may overflow int32; the limit is {LONGEST_INTEGER_SUM}"
        )
    if spec.scaling:
        if not spec.b_is_constant or len(spec.b_shape) < 2:
            raise ValueError("only the kernels for a constant matrix `b` scale their sums")
    elif spec.epilogue.residual:
        raise ValueError("the 8-bit kernels add no residual")
    elif spec.epilogue.activation:
        raise ValueError(f"{spec.epilogue.activation} needs a float32 product")
    return "int32"


def define(spec: MatMulSpec, sizes: Sizes, panels: Panels | None) -> Any:
    """The PrimFunc. Its last block is `c`; with an epilogue, the block `sums` comes before it."""
    epilogue, shape = spec.epilogue, sizes.output_shape
    a = te.placeholder(spec.a_shape, spec.a_dtype, "a")
    b_type = (panels.shape(sizes), panels.dtype) if panels else (spec.b_shape, spec.b_dtype)
    b = te.placeholder(*b_type, "b")
    added_type = "float32" if spec.scaling else sizes.dtype
    offset = te.placeholder((sizes.n,), "int32", "offset")
    scale = te.placeholder((sizes.n,), "float32", "scale")
    bias = te.placeholder((sizes.n,), added_type, "bias")
    residual = te.placeholder(shape, added_type, "residual")
    r = te.reduce_axis((0, sizes.k), "r")

    def summed(*at: Any) -> Any:
        batch, rest = at[: len(sizes.batch)], at[len(sizes.batch) :]
        row, column = rest[: sizes.has_rows], rest[sizes.has_rows :]
        if panels:
            inner = panels.indices(r, column[0])
        else:
            inner = (*column, r) if spec.b_is_transposed else (r, *column)
        left = a(*_broadcast(batch, spec.a_shape[:-2]), *row, r)
        right = b(*_broadcast(batch, sizes.b_batch), *inner)
        return te.sum(left.astype(sizes.dtype) * right.astype(sizes.dtype), axis=r)

    def element(*at: Any) -> Any:
        total, j = sums(*at), at[-1] if sizes.has_columns else 0
        if spec.scaling:
            total = dequantized(total, offset[j], scale[j])
            if spec.scaling.zero is not None:
                return requantized(total, const(spec.scaling.zero, "float32"), spec.a_dtype)
        return epilogue.applied(total, epilogue.present(bias[j], residual(*at)))

    is_plain = epilogue == Epilogue() and not spec.scaling
    sums = te.compute(shape, summed, "c" if is_plain else "sums")
    c = sums if is_plain else te.compute(shape, element, "c")
    scaling = (offset, scale) if spec.scaling else ()
    return te.create_prim_func([a, b, *scaling, *epilogue.present(bias, residual), c])


def has_seven_bits(b: np.ndarray) -> bool:
    return b.dtype == np.int8 and SEVEN_BITS[0] <= b.min() and b.max() <= SEVEN_BITS[1]


def _broadcast(indices: tuple[Any, ...], shape: tuple[int, ...]) -> list[Any]:
    own = indices[len(indices) - len(shape) :]
    return [index if size > 1 else 0 for index, size in zip(own, shape)]
