"""Keeping images channels-last from one convolution to the next.

A convolution that writes NHWC is followed by a transposition back to NCHW, so the graph keeps its
meaning. Each later operator that works in either layout moves that transposition behind itself,
and the next convolution reads through it. Only those that something needs are left in the end.
"""

from collections.abc import Sequence
from typing import Any

from ...tvm_ir import nodes
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.rewriting import Graph
from ...tvm_ir.relax.sizes import Size, are_fixed, write_sizes
from ...tvm_ir.relax.tensors import (
    array_of,
    constant,
    integers,
    is_constant,
    is_sized,
    operator_of,
    sizes_of,
    tensor_arguments,
)

op = relax.op
TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
ELEMENTWISE = frozenset(
    {
        *("add", "subtract", "multiply", "divide", "maximum", "minimum", "power", "where"),
        *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "astype"),
        *("abs", "negative", "sqrt", "rsqrt", "square", "exp", "log", "erf", "tanh", "sigmoid"),
        *("clip", "round", "floor", "ceil", "sign", "nn.relu", "nn.leakyrelu", "nn.softplus"),
        *("nn.gelu", "nn.gelu_tanh", "nn.silu"),
    }
)
_WINDOWS = ("nn.max_pool2d", "nn.avg_pool2d", "nn.adaptive_avg_pool2d", "image.resize2d")
_REDUCTIONS = ("mean", "sum", "max", "min")
_OTHERS = ("concat", "nn.pad", "strided_slice")


def reshape(graph: Graph, x: Any, shape: Sequence[Size]) -> Any:
    if (earlier := graph.producer(x, "reshape")) is not None and is_sized(earlier):
        x = earlier.args[0]
    if sizes_of(x) == tuple(shape):
        return x
    if is_constant(x) and are_fixed(shape):
        return constant(array_of(x).reshape(shape))
    return graph.emit(op.reshape(x, write_sizes(shape)))


def permute(graph: Graph, x: Any, axes: Sequence[int]) -> Any:
    """`x` transposed, with as little copying as will do."""
    if is_constant(x):
        return constant(array_of(x).transpose(axes))
    if (earlier := transposition(graph, x)) is not None:
        x, axes = earlier[0], [earlier[1][axis] for axis in axes]
    shape = sizes_of(x)
    if list(axes) == sorted(axes):
        return x
    long_axes = [axis for axis in axes if shape[axis] != 1]
    if long_axes == sorted(long_axes):
        return reshape(graph, x, [shape[axis] for axis in axes])
    return graph.emit(op.permute_dims(x, list(axes)))


def transposition(graph: Graph, x: Any) -> tuple[Any, tuple[int, ...]] | None:
    """What `x` is a transposition of, and the axes."""
    call = graph.producer(x, "permute_dims")
    if call is None or call.attrs.axes is None or not is_sized(call):
        return None
    return call.args[0], integers(call.attrs.axes)


def swapped_operand(graph: Graph, x: Any) -> tuple[Any, bool]:
    """What `x` is with its last two axes swapped, if that is at hand; and whether it was."""
    rank, found = x.ty.ndim, transposition(graph, x)
    if found is not None and found[1] == (*range(rank - 2), rank - 1, rank - 2):
        return found[0], True
    return x, False


def channels_last(graph: Graph, x: Any) -> Any:
    """The NHWC tensor that `x` is a transposition of, if there is one."""
    found = transposition(graph, x)
    return found[0] if found is not None and found[1] == TO_NCHW else None


def takes_channels_last(call: Any) -> bool:
    operator = operator_of(call)
    if operator in _WINDOWS:
        return call.attrs.layout == "NCHW"
    if operator == "permute_dims":  # as in a model that was written channels-last
        return call.attrs.axes is not None and integers(call.attrs.axes) == TO_NHWC
    return operator in ELEMENTWISE or operator in (*_REDUCTIONS, *_OTHERS)


def as_channels_last(graph: Graph, call: Any) -> Any:
    """The same operator on NHWC arguments, if it has one; its result is to be put `TO_NCHW`."""
    operator, tensors = operator_of(call), tensor_arguments(call)
    if not takes_channels_last(call) or operator == "permute_dims" or not is_sized(call):
        return None
    if operator in _WINDOWS and not are_fixed(sizes_of(call)[2:]):
        return None
    if call.ty.ndim != 4 and operator not in _REDUCTIONS:
        return None
    if operator == "concat" and not isinstance(call.args[0], relax.Tuple):
        return None
    if all(channels_last(graph, x) is None for x in tensors):
        return None
    if operator in ELEMENTWISE:
        arguments = [_broadcast_nhwc(graph, x) for x in call.args]
        return nodes.Call(call.op, arguments, call.attrs)
    images, attrs = [permute(graph, x, TO_NHWC) for x in tensors], call.attrs
    if operator == "concat":
        return op.concat(images, TO_NHWC.index(int(attrs.axis) % 4))
    if operator == "strided_slice":
        if not all(isinstance(limits, relax.Tuple) for limits in call.args[1:]):
            return None
        sliced = [TO_NHWC.index(axis % 4) for axis in integers(call.args[1].fields)]
        return op.strided_slice(
            images[0], sliced, *call.args[2:], assume_inbound=attrs.assume_inbound
        )
    if operator == "nn.pad":
        widths = integers(attrs.pad_width)
        moved = [widths[2 * axis + side] for axis in TO_NHWC for side in (0, 1)]
        return op.nn.pad(images[0], moved, attrs.pad_mode, attrs.pad_value)
    if operator in _REDUCTIONS:
        axes = range(4) if attrs.axis is None else integers(attrs.axis)
        reduced = [TO_NHWC.index(axis % 4) for axis in axes]
        return getattr(op, operator)(images[0], sorted(reduced), keepdims=True)
    return _window(operator, call, images[0])


def _broadcast_nhwc(graph: Graph, x: Any) -> Any:
    if not isinstance(x.ty, relax.TensorType) or not sizes_of(x):
        return x
    if len(sizes_of(x)) < 4:
        x = reshape(graph, x, (1, 1, 1, *sizes_of(x))[-4:])
    return permute(graph, x, TO_NHWC)


def _window(operator: str, call: Any, image: Any) -> Any:
    attrs = call.attrs
    if operator == "nn.adaptive_avg_pool2d":
        return op.nn.adaptive_avg_pool2d(image, sizes_of(call)[2:], "NHWC")
    if operator == "image.resize2d":
        keys = ("method", "coordinate_transformation_mode", "rounding_method", "cubic_alpha")
        options = {
            key: getattr(attrs, key) for key in (*keys, "cubic_exclude", "extrapolation_value")
        }
        return op.image.resize2d(image, call.args[1], list(attrs.roi), "NHWC", **options)
    sizes = map(integers, (attrs.pool_size, attrs.strides, attrs.padding, attrs.dilation))
    pool = op.nn.max_pool2d if operator == "nn.max_pool2d" else op.nn.avg_pool2d
    return pool(image, *sizes, attrs.ceil_mode, attrs.count_include_pad, "NHWC")


def back_to_channels_first(graph: Graph, image: Any, shape: Sequence[Size]) -> Any:
    """`shape` lacks the axes that a reduction dropped."""
    if sizes_of(image)[1:3] == (1, 1):
        return reshape(graph, image, shape)
    return reshape(graph, graph.emit(op.permute_dims(image, TO_NCHW)), shape)
