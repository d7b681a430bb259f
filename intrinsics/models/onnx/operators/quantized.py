"""Quantised operators. Integer products and convolutions are exact, on the 8-bit kernels."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np

from ....tvm_ir.relax.sizes import count_of
from ...formats import computed_as
from ..array.moving import (
    along,
    arange,
    axis_of,
    concat,
    move_axis,
    replaced,
    take,
    transpose,
    unsqueeze,
    with_shape,
)
from ..array.narrow import converted
from ..array.reducing import matmul, mean, reduce, softmax
from ..array.tensor import (
    Factors,
    Tensor,
    cast,
    elementwise,
    equal,
    flat,
    known,
    maximum,
    minimum,
    reshape,
    where,
)
from ..file import dtype_named
from ..node import Converter, Node
from .activations import along_rows, clip, leaky_relu, sigmoid
from .products import swapped_if
from .windows import average_pool, conv, conv_window


def _is_single(x: Tensor) -> bool:
    return count_of(x.shape) == 1


def _is_zero(x: Tensor | None) -> bool:
    return x is None or (x.is_constant and not x.numbers.any())


def _spread(parameter: Tensor, x: Tensor, axis: int = 1, block: int = 0) -> Tensor:
    """A scale or a zero point, which is for all of `x`, for each slice, or for each block."""
    if _is_single(parameter):
        return reshape(parameter, ())
    axis = axis_of(axis, x.rank)
    if not block:
        return along(with_shape(parameter, x.shape[axis : axis + 1]), axis, x.rank)
    blocks = with_shape(parameter, replaced(x.shape, axis, (x.shape[axis] + block - 1) // block))
    return take(blocks, arange(x.shape[axis]) // block, axis)


def _dequantized(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    y = cast(x, "float32")
    y = y if zero is None or _is_zero(zero) else y - cast(zero, "float32")
    return replace(y * scale, factors=None if x.is_float else Factors(y, scale))


def _conv(node: Node) -> Tensor:
    """Dequantised operands are convolved as whole numbers, whose sums are exact in any order.

    An error of one bit can round an activation the other way, which changes all later layers.
    """
    x, weight, bias = node.input().factors, node.input(1).factors, node.optional(2)
    if x is None or weight is None or x.is_sum or not _is_single(x.scale):
        return conv(node)
    filters, *others = weight.whole.shape
    if weight.scale.shape not in ((), (filters, *[1] * len(others))):
        return conv(node)
    scale = x.scale * flat(weight.scale)
    if bias is not None and not _has_scale(bias, scale):
        return conv(node)
    whole_bias = bias.factors.whole if bias and bias.factors else None
    sums = conv(replace(node, values=[x.whole, weight.whole, whole_bias]))
    scale = _spread(scale, sums)
    return replace(sums * scale, factors=Factors(sums, scale, is_sum=True))


def _has_scale(x: Tensor, scale: Tensor) -> bool:
    if x.factors is None or not (x.factors.scale.is_constant and scale.is_constant):
        return False
    return np.allclose(x.factors.scale.numbers, scale.numbers, rtol=1e-6, atol=0)


def _rounded(steps: Tensor, zero: Tensor | None, element: str) -> Tensor:
    """The nearest integer, moved by the zero point, and saturated."""
    limits, y = ml_dtypes.iinfo(element), elementwise("round", steps)
    y = y if zero is None or _is_zero(zero) else y + cast(zero, y.dtype)
    y = cast(clip(y, limits.min, limits.max), computed_as(element))
    return replace(y, narrow="" if y.dtype == element else element)


def _parameters(node: Node) -> tuple[Tensor, Tensor | None]:
    layout = node.input(), node.get("axis", 1), node.get("block_size", 0)
    zero = node.optional(2)
    return cast(_spread(node.input(1), *layout), "float32"), zero and _spread(zero, *layout)


def _quantize(node: Node) -> Tensor:
    (scale, zero), given = _parameters(node), node.optional(2)
    element = given.element if given else dtype_named(node.get("output_dtype") or 2)
    if (factors := node.input().factors) and factors.is_sum:  # as `QLinearConv` does
        steps = factors.whole * (factors.scale / scale)
    else:
        steps = cast(node.input(), "float32") / scale
    if node.get("precision") or node.opset >= 23:  # it says in which dtype to divide
        precision = node.get("precision")
        steps = converted(steps, dtype_named(precision) if precision else node.input(1).element)
    if "int" in element:
        return _rounded(cast(steps, "float32"), zero, element)
    return converted(steps if zero is None else steps + zero, element, node.get("saturate", 1))


def _dequantize(node: Node) -> Tensor:
    element = dtype_named(code) if (code := node.get("output_dtype")) else node.input(1).element
    y = _dequantized(node.input(), *_parameters(node))
    return replace(y, narrow="" if element == "float32" else element)


def _dynamically_quantized(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low = minimum(reduce("min", flat(x), [0], keepdims=False), 0)
    high = maximum(reduce("max", flat(x), [0], keepdims=False), 0)
    scale = where(equal(high, low), 1, (high - low) / 255)
    zero = _rounded(-low / scale, None, "uint8")
    return _rounded(x / scale, zero, "uint8"), scale, zero


def _integer_product(
    a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor, bias: Tensor | None = None
) -> Tensor:
    """(a - a_zero) @ (b - b_zero) + bias, multiplied out so that the product has 8-bit operands.

    The zero points broadcast against their operands.
    """
    if b.rank == 1 or a.rank == 1:
        left, right = (unsqueeze(x, axis) if x.rank == 1 else x for x, axis in ((a, 0), (b, 1)))
        y = _integer_product(left, right, a_zero, b_zero, bias)
        return reshape(y, y.shape[:-2] + a.shape[-2:-1] + (b.shape[-1:] if b.rank > 1 else ()))
    shift = cast(b_zero, "int32")
    wide = cast(b, "int32")
    centred = wide - shift
    if centred.is_constant and ((centred.numbers >= -128) & (centred.numbers < 128)).all():
        b, shift = centred, known(0, "int32")
    elif b.dtype == "uint8":
        b, shift = wide - 128, shift - 128
    y = matmul(a, cast(b, "int8"), "int32")
    if not _is_zero(a_zero):
        excess = cast(a_zero, "int32") * -reduce("sum", centred, [-2])
        bias = excess if bias is None else excess + bias
    y = y if bias is None else y + bias
    return y if _is_zero(shift) else y - reduce("sum", cast(a, "int32"), [-1]) * shift


def _for_rows(parameter: Tensor) -> Tensor:
    is_list = parameter.rank == 1 and not _is_single(parameter)
    return unsqueeze(parameter, 1) if is_list else _for_columns(parameter)


def _for_columns(parameter: Tensor) -> Tensor:
    return reshape(parameter, ()) if _is_single(parameter) else parameter


def _zero_point(node: Node, index: int) -> Tensor:
    return node.optional(index) or known(0, "int32")


def _matmul_integer(node: Node) -> Tensor:
    zeros = _for_rows(_zero_point(node, 2)), _for_columns(_zero_point(node, 3))
    return _integer_product(node.input(), node.input(1), *zeros)


def _qlinear_matmul(node: Node) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = node.inputs
    if a.is_float or b.is_float or zero.is_float:
        raise ValueError("8-bit floats are not supported")
    sums = _integer_product(a, b, _for_rows(a_zero), _for_columns(b_zero))
    factor = _for_rows(a_scale) * _for_columns(b_scale) / _for_rows(scale)
    return _rounded(cast(sums, "float32") * factor, _for_rows(zero), zero.element)


def _qgemm(node: Node) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero = map(node.input, range(6))
    a, b = swapped_if(a, node.get("transA")), swapped_if(b, node.get("transB"))
    sums = _integer_product(a, b, _for_rows(a_zero), _for_columns(b_zero), node.optional(6))
    factor = reshape(a_scale, ()) * node.get("alpha", 1.0) * b_scale
    if (scale := node.optional(7)) is None:
        return cast(sums, "float32") * factor
    zero = reshape(node.input(8), ())
    return _rounded(cast(sums, "float32") * (factor / reshape(scale, ())), zero, zero.element)


def _to_float(sums: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    y = cast(sums, "float32") * scale
    return y if bias is None else y + bias


def _dynamic_matmul(node: Node) -> Tensor:
    a, scale, zero = _dynamically_quantized(node.input())
    sums = _integer_product(a, node.input(1), zero, _for_columns(_zero_point(node, 3)))
    return _to_float(sums, scale * node.input(2), node.optional(4))


def _matmul_integer_to_float(node: Node) -> Tensor:
    a, b, a_scale, b_scale = map(node.input, range(4))
    sums = _integer_product(
        a, b, _for_rows(_zero_point(node, 4)), _for_columns(_zero_point(node, 5))
    )
    return _to_float(sums, _for_rows(a_scale) * b_scale, node.optional(6))


def _integer_conv(
    node: Node,
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor,
    weight_zero: Tensor,
    bias: Tensor | None = None,
    finish: Callable[[Tensor], Tensor] = lambda sums: sums,
) -> Tensor:
    """A product of each group's patches by its filters. `finish` gets the sums, filters last."""
    window, groups = conv_window(node, x, weight), node["group"]
    (batch, *_), (filters, depth, *_), taps = x.shape, weight.shape, math.prod(window.size)
    x_zero = cast(reshape(x_zero, ()), x.dtype)
    rows, columns = count_of((batch, *window.counts)), filters // groups
    patches = reshape(window.patches(move_axis(x, 1, -1), x_zero), (rows, taps, groups, depth))
    a = reshape(move_axis(patches, 2, 0), (groups, rows, taps * depth))
    b = transpose(reshape(weight, (groups, columns, depth, taps)), (0, 3, 2, 1))
    if not _is_single(weight_zero):
        weight_zero = reshape(with_shape(weight_zero, (filters,)), (groups, 1, columns))
    b = reshape(b, (groups, taps * depth, columns))
    bias = bias and reshape(with_shape(bias, (filters,)), (groups, 1, columns))
    sums = _integer_product(a, b, x_zero, _for_columns(weight_zero), bias)
    # With one group, a kernel can finish the sums while they are still a matrix.
    y = finish(sums if groups == 1 else reshape(move_axis(sums, 0, 1), (rows, filters)))
    return move_axis(reshape(y, (batch, *window.counts, filters)), -1, 1)


def _conv_integer(node: Node) -> Tensor:
    return _integer_conv(
        node, node.input(), node.input(1), _zero_point(node, 2), _zero_point(node, 3)
    )


def _qlinear_conv(node: Node) -> Tensor:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero = map(node.input, range(8))
    if not _is_single(weight_scale):
        weight_scale = with_shape(weight_scale, weight.shape[:1])
    factor = reshape(x_scale, ()) * _for_columns(weight_scale) / reshape(scale, ())

    def requantized(sums: Tensor) -> Tensor:
        return _rounded(cast(sums, "float32") * factor, reshape(zero, ()), zero.element)

    return _integer_conv(node, x, weight, x_zero, weight_zero, node.optional(8), requantized)


def _operand(node: Node, index: int) -> Tensor:
    """An input that its scale and its zero point follow."""
    zero = _zero_point(node, index + 2)
    return _dequantized(node.input(index), reshape(node.input(index + 1), ()), _for_columns(zero))


def _result(node: Node, index: int, y: Tensor, element: str) -> Tensor:
    zero = _for_columns(_zero_point(node, index + 1))
    return _rounded(y / reshape(node.input(index), ()), zero, element)


def _qlinear_unary(function: Callable[[Node, Tensor], Tensor], node: Node) -> Tensor:
    x, is_last = _operand(node, 0), node.get("channels_last")
    y = function(node, move_axis(x, -1, 1) if is_last else x)
    return _result(node, 3, move_axis(y, 1, -1) if is_last else y, node.input().element)


def _qlinear_add(node: Node) -> Tensor:
    """In onnxruntime's order, for one value that rounds the other way changes all later layers."""
    a_step, b_step = (reshape(node.input(i), ()) / reshape(node.input(6), ()) for i in (1, 4))
    a_zero, b_zero, zero = (cast(reshape(_zero_point(node, i), ()), "float32") for i in (2, 5, 7))
    a, b = cast(node.input(), "float32"), cast(node.input(3), "float32")
    y = a * a_step + (b * b_step + (zero - (a_step * a_zero + b_step * b_zero)))
    return _rounded(y, None, node.input().element)


def _qlinear_mul(node: Node) -> Tensor:
    return _result(node, 6, _operand(node, 0) * _operand(node, 3), node.input().element)


def _qlinear_concat(node: Node) -> Tensor:
    parts = [_operand(node, index) for index in range(2, len(node.values), 3)]
    y = concat(parts, axis_of(node["axis"], parts[0].rank))
    return _result(node, 0, y, node.input(1).element)


def _softmax(node: Node, x: Tensor) -> Tensor:
    return along_rows(softmax, Node([x], {"axis": node.get("axis", -1)}, node["opset"], ()))


_UNARY: dict[str, Callable[[Node, Tensor], Tensor]] = {
    "AveragePool": average_pool,
    "GlobalAveragePool": lambda node, x: mean(x, range(2, x.rank)),
    "LeakyRelu": lambda node, x: leaky_relu(x, node.get("alpha", 0.01)),
    "Sigmoid": lambda node, x: sigmoid(x),
    "Softmax": _softmax,
}
_MICROSOFT: dict[str, Converter] = {
    **{f"QLinear{name}": partial(_qlinear_unary, function) for name, function in _UNARY.items()},
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "MatMulIntegerToFloat": _matmul_integer_to_float,
    "QGemm": _qgemm,
    "QLinearAdd": _qlinear_add,
    "QLinearConcat": _qlinear_concat,
    "QLinearMul": _qlinear_mul,
    "QuantizeLinear": _quantize,
}
CONVERTERS: dict[str, Converter] = {
    **{f"com.microsoft.{name}": converter for name, converter in _MICROSOFT.items()},
    "Conv": _conv,
    "ConvInteger": _conv_integer,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": lambda node: _dynamically_quantized(node.input()),
    "MatMulInteger": _matmul_integer,
    "QLinearConv": _qlinear_conv,
    "QLinearMatMul": _qlinear_matmul,
    "QuantizeLinear": _quantize,
}
