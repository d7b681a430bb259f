"""`MatMul`."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from ...library.four_bits import LONGEST_BLOCK
from ...schedule.runtime.arrays import converted
from ..operator import Operator, checked_constant, checked_shape, epilogue_for
from ..plan import FourBitSpec, MatMulSpec, Plan
from .four_bits import panel_width, plan_four_bits
from .plan import plan_matmul
from .problem import has_seven_bits, read_sizes
from .quantizing import quantized


class MatMul(Operator):
    """`activation(a @ b + bias)`, with the shapes and broadcasting of `numpy.matmul`.

    If `b` is an array it is packed once, and the call is `op(a)`. If it is a shape, the call is
    `op(a, b)`. `dtype` is that of `a`: "float32", or "uint8" or "int8" with an int8 `b` and an
    int32 result. `bias` has one value for each column; `activation` is "relu", "relu6", "gelu",
    "gelu_tanh", "hardswish", "sigmoid" or "silu". With `bits=4`, a constant float32 matrix `b` is
    rounded to 4 bits, with a scale for each `block` steps of each column's sum.
    """

    KIND = "matmul"

    def __init__(
        self,
        a_shape: tuple[int, ...],
        b: Any,
        *,
        bias: Any = None,
        activation: str | None = None,
        dtype: Any = "float32",
        target: Any = None,
        bits: int | None = None,
        block: int = 32,
    ) -> None:
        a_dtype = np.dtype(dtype).name
        b_dtype = "int8" if a_dtype in ("uint8", "int8") else a_dtype
        is_constant = not isinstance(b, tuple | list)
        if is_constant:
            b = converted("b", b)
        spec = MatMulSpec(
            checked_shape("a_shape", a_shape),
            checked_shape("b", b.shape if is_constant else b),
            b_is_constant=is_constant,
            a_dtype=a_dtype,
            b_dtype=b_dtype,
            epilogue=epilogue_for(bias is not None, activation),
        )
        sizes = read_sizes(spec)
        if is_constant:
            b = checked_constant("b", b, b_dtype)
        if bias is not None:
            bias = checked_constant("bias", bias, sizes.dtype)
            if bias.shape != (sizes.n,):
                raise ValueError(
                    f"`bias` has the shape {bias.shape}, but the product has {sizes.n} columns"
                )
        if bits is not None:
            super().__init__(*_in_four_bits(spec, b, bias, bits, block, target), target, ("a",))
        elif is_constant:
            plan = plan_matmul(replace(spec, b_has_seven_bits=has_seven_bits(b)), target)
            super().__init__(plan, plan.pack(b, bias), target, ("a",))
        else:
            plan = plan_matmul(spec, target)
            super().__init__(plan, plan.pack(b, bias)[1:], target, ("a", "b"))


def _in_four_bits(
    spec: MatMulSpec, b: Any, bias: np.ndarray | None, bits: Any, block: Any, target: Any
) -> tuple[Plan, list[np.ndarray]]:
    if not isinstance(bits, Integral) or bits != 4:
        raise ValueError(f"`bits` must be None or 4, not {bits!r}")
    if not isinstance(block, Integral) or int(block) not in range(8, LONGEST_BLOCK + 1, 8):
        raise ValueError(f"`block` must be a multiple of 8, up to {LONGEST_BLOCK}, not {block!r}")
    if not spec.b_is_constant or len(spec.b_shape) != 2 or spec.a_dtype != "float32":
        raise ValueError("`bits=4` needs a float32 `a`, and a `b` that is an array with two axes")
    if not np.isfinite(b).all():
        raise ValueError("`b` holds a NaN or an infinity, which 4 bits cannot")
    k, n = spec.b_shape
    narrow = FourBitSpec(spec.a_shape[:-1], n, k, int(block), spec.epilogue)
    constants = quantized(b, narrow.block).packed(panel_width(narrow, target))
    return plan_four_bits(narrow, target), constants if bias is None else [*constants, bias]
