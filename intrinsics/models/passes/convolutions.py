"""Every convolution that can be, rewritten as the one kind that the kernels compute."""

from typing import Any

import numpy as np

from ...tvm_ir import nodes
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.rewriting import Graph, Rule
from ...tvm_ir.relax.tensors import (
    array_of,
    constant,
    dtype_of,
    integers,
    is_constant,
    is_static,
    operator_of,
    shape_of,
    sizes_of,
)
from .layout import ELEMENTWISE, TO_NCHW, TO_NHWC, permute, reshape

op = relax.op


def _conv2d(graph: Graph, call: Any) -> Any:
    """As NCHW and OIHW, with the zero padding that comes before it taken in."""
    (x, weight), attrs = call.args, call.attrs
    layouts = (str(attrs.data_layout), str(attrs.kernel_layout), str(attrs.out_layout))
    if [sorted(layout) for layout in layouts] != [sorted("NCHW"), sorted("OIHW"), sorted("NCHW")]:
        return None
    if dtype_of(call) != dtype_of(x):
        return None
    x = permute(graph, x, [layouts[0].index(axis) for axis in "NCHW"])
    weight = permute(graph, weight, [layouts[1].index(axis) for axis in "OIHW"])
    padding = integers(attrs.padding)
    pad = graph.producer(x, "nn.pad")
    if pad is not None and pad.attrs.pad_mode == "constant" and pad.attrs.pad_value == 0:
        *leading, top, bottom, left, right = integers(pad.attrs.pad_width)
        if not any(leading) and min(top, bottom, left, right) >= 0:
            x, padding = pad.args[0], tuple(map(sum, zip(padding, (top, left, bottom, right))))
    strides, dilation = integers(attrs.strides), integers(attrs.dilation)
    y = graph.emit(op.nn.conv2d(x, weight, strides, padding, dilation, attrs.groups))
    return permute(graph, y, ["NCHW".index(axis) for axis in layouts[2]])


def _one_row(graph: Graph, call: Any) -> Any:
    """A 1-D convolution, plain or transposed, as one of images with a single row."""
    attrs, is_plain = call.attrs, operator_of(call) == "nn.conv1d"
    layouts = attrs.data_layout, attrs.kernel_layout, attrs.out_layout
    if layouts != ("NCW", "OIW" if is_plain else "IOW", "NCW"):
        return None
    if dtype_of(call) != dtype_of(call.args[0]):
        return None
    x, weight = (reshape(graph, a, (*sizes_of(a)[:2], 1, sizes_of(a)[2])) for a in call.args)
    left, right = integers(attrs.padding)
    strides, dilation = (1, *integers(attrs.strides)), (1, *integers(attrs.dilation))
    if is_plain:
        y = op.nn.conv2d(x, weight, strides, (0, left, 0, right), dilation, attrs.groups)
    else:
        padding = (0, left, 0, right), (0, *integers(attrs.output_padding))
        y = op.nn.conv2d_transpose(x, weight, strides, *padding, dilation, attrs.groups)
    return reshape(graph, graph.apply(y), sizes_of(call))


def behind_one_row(graph: Graph, call: Any) -> Any:
    """What follows a 1-D convolution, on its image of one row, where a kernel can take it in."""
    if operator_of(call) not in ELEMENTWISE or call.ty.ndim != 3:
        return None
    shape = sizes_of(call)
    one_row = *shape[:2], 1, shape[2]
    tensors = [x for x in call.args if isinstance(x.ty, relax.TensorType) and sizes_of(x)]
    views = (graph.sole_producer(x, "reshape") for x in tensors)
    if not any(view is not None and sizes_of(view.args[0]) == one_row for view in views):
        return None

    def as_image(x: Any) -> Any:
        if not any(x.same_as(tensor) for tensor in tensors):
            return x
        return reshape(graph, x, (*sizes_of(x)[:-1], 1, sizes_of(x)[-1]))

    y = graph.apply(nodes.Call(call.op, list(map(as_image, call.args)), call.attrs))
    return reshape(graph, y, shape)


def _transposed(graph: Graph, call: Any) -> Any:
    """A plain convolution with filters for each phase of the stride, and the phases interleaved."""
    (x, weight), attrs = call.args, call.attrs
    if (attrs.data_layout, attrs.kernel_layout, attrs.out_layout) != ("NCHW", "IOHW", "NCHW"):
        return None
    if not is_static(call):
        return None
    if not is_constant(weight) or attrs.groups != 1 or dtype_of(call) != dtype_of(x):
        return None
    stride, cropped = np.array(integers(attrs.strides)), np.array(integers(attrs.padding)[:2])
    filters = _phase_filters(array_of(weight), stride, np.array(integers(attrs.dilation)))
    (batch, channels, *size), reach = shape_of(call), np.array(filters.shape[2:]) - 1
    skipped = np.minimum(cropped // stride, reach)  # rows and columns that are cropped whole
    after = np.maximum(-(-(cropped + size) // stride) - shape_of(x)[2:], 0)
    y = graph.emit(op.nn.conv2d(x, constant(filters), 1, integers([*(reach - skipped), *after])))
    (rows, columns), (down, across) = shape_of(y)[2:], integers(stride)
    y = reshape(graph, permute(graph, y, TO_NHWC), (batch * rows, columns, down, across * channels))
    y = permute(graph, y, (0, 2, 1, 3))
    y = reshape(graph, y, (batch, rows * down, columns * across, channels))
    if list(shape_of(y)[1:3]) != size:
        start = cropped - skipped * stride
        y = graph.emit(op.strided_slice(y, [1, 2], integers(start), integers(start + size)))
    return permute(graph, y, TO_NCHW)


def _phase_filters(weight: np.ndarray, stride: np.ndarray, dilation: np.ndarray) -> np.ndarray:
    """IOHW as OIHW, with the outputs in the order (row phase, column phase, channel)."""
    span = (np.array(weight.shape[2:]) - 1) * dilation + 1
    taps = -(-span // stride)
    spread = np.zeros((*weight.shape[:2], *(taps * stride)), weight.dtype)
    spread[:, :, : span[0] : dilation[0], : span[1] : dilation[1]] = weight
    phases = spread.reshape(*weight.shape[:2], taps[0], stride[0], taps[1], stride[1])
    return phases.transpose(3, 5, 1, 0, 2, 4)[..., ::-1, ::-1].reshape(-1, len(weight), *taps)


RULES: dict[str, Rule] = {
    "nn.conv1d": _one_row,
    "nn.conv1d_transpose": _one_row,
    "nn.conv2d": _conv2d,
    "nn.conv2d_transpose": _transposed,
}
