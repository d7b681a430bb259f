"""A convolution between a dequantisation and a quantisation, as an 8-bit product of patches."""

from dataclasses import dataclass, replace

import numpy as np

from ...library.tiles import SEVEN_BIT_TILES, integer_tiles_for
from ...ops.conv.shape import ceil_div, round_up
from ...ops.matmul.problem import has_seven_bits
from ...target.cpu import Cpu
from ...tvm_ir import nodes
from ...tvm_ir.nodes import Expr, te
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.rewriting import Graph
from ...tvm_ir.relax.tensors import array_of, constant, dtype_of, integers, scalar_of, shape_of
from ..passes.layout import TO_NHWC, back_to_channels_first, channels_last, permute, reshape
from .functions import Lowered, NoKernel, Plans, call_function
from .layers import Layer
from .quantized import lower_scaled_product

_WORD = 8  # bytes; a run of a patch is whole words long, and its excess meets weights of 0


@dataclass(frozen=True)
class _Patches:
    """Each is `rows` x `runs` runs of `length` bytes. Adjacent taps of a row make one run."""

    rows: int
    runs: int
    length: int


def lower_integer_convolution(graph: Graph, plans: Plans, layer: Layer, dtype: str) -> Lowered:
    """Its weights, bias and scale are constants; it is rounded to `dtype`. Raises `NoKernel`."""
    conv, shape = layer.anchor, shape_of(layer.anchor)
    (image, zero), filters = _quantized_image(graph, conv.args[0], dtype), array_of(conv.args[1])
    bias = np.zeros(1) if layer.bias is None else array_of(layer.bias).ravel().astype(np.float64)
    weights = np.clip(np.nan_to_num(filters), -128, 127).astype(np.int8)
    most = np.abs(bias).max() + 255 * np.abs(filters).sum((1, 2, 3), np.float64).max()
    if (weights != filters).any() or (bias != np.rint(bias)).any() or most >= 2**31:
        raise NoKernel("its sums are not those of 8-bit integers")
    if not _beats_float32(conv, weights, plans.cpu):
        raise NoKernel("float32 is faster on this CPU")
    count, channels, rows, columns = weights.shape
    runs = 1 if conv.attrs.dilation[1] == 1 else columns
    used = columns // runs * channels
    patches = _Patches(rows, runs, round_up(used, _WORD))
    by_runs = weights.transpose(2, 3, 1, 0).reshape(rows * runs, used, count)
    b = np.pad(by_runs, [(0, 0), (0, patches.length - used), (0, 0)]).reshape(-1, count)
    pixels = shape[0] * shape[2] * shape[3]
    a = reshape(graph, _gathered(graph, image, zero, conv, patches), (pixels, len(b)))
    product = graph.builder.normalize(relax.op.matmul(a, constant(b), "int32"))
    offset = constant(bias - zero * b.sum(0, np.int64), "int32")
    lowered = lower_scaled_product(graph, plans, replace(layer, anchor=product, offset=offset))
    y = reshape(graph, lowered.value, [shape[axis] for axis in TO_NHWC])
    return replace(lowered, value=back_to_channels_first(graph, y, shape))


def _quantized_image(graph: Graph, x: Expr, dtype: str) -> tuple[Expr, int]:
    """The NHWC integers that `x` was widened from, and the zero point that was taken off them."""
    stored, zero = channels_last(graph, x), 0.0
    source = x if stored is None else stored
    if (shift := graph.producer(source, "subtract")) is not None:
        source, zero = shift.args[0], scalar_of(shift.args[1])  # type: ignore[assignment]
    cast, limits = graph.producer(source, "astype"), np.iinfo(dtype)
    if cast is None or dtype_of(cast.args[0]) != dtype or source.ty.ndim != 4:
        raise NoKernel(f"its input was not {dtype}")
    if zero not in range(limits.min, limits.max + 1):
        raise NoKernel("its input has no one constant zero point")
    return permute(graph, cast.args[0], TO_NHWC) if stored is None else cast.args[0], int(zero)


def _beats_float32(conv: relax.Call, weights: np.ndarray, cpu: Cpu) -> bool:
    """Products of bytes always do. AVX2's of 16-bit pairs do, unless Winograd applies."""
    tiles = integer_tiles_for(cpu)
    if has_seven_bits(weights):
        tiles = integer_tiles_for(cpu, SEVEN_BIT_TILES)
    taps = weights.shape[2:], integers(conv.attrs.strides), integers(conv.attrs.dilation)
    return tiles.packed_bits == 8 or (tiles.lanes >= 8 and taps != ((3, 3), (1, 1), (1, 1)))


def _gathered(graph: Graph, image: Expr, zero: int, conv: relax.Call, patches: _Patches) -> Expr:
    """(batch, y, x, row, run, byte); or the image, if each of its pixels is a patch."""
    (batch, height, width, channels), positions = shape_of(image), shape_of(conv)[2:]
    (down, across), (gap_y, gap_x) = integers(conv.attrs.strides), integers(conv.attrs.dilation)
    top, left, *_ = integers(conv.attrs.padding)
    rows = (positions[0] - 1) * down + (patches.rows - 1) * gap_y + 1
    columns = (positions[1] - 1) * across + (patches.runs - 1) * gap_x
    columns += ceil_div(patches.length, channels)
    if top or left or rows > height or columns > width:
        image = _padded(graph, image, zero, (top, left), (rows, columns))
    if patches == _Patches(1, 1, channels) and shape_of(image)[1:3] == positions:
        return image
    image = reshape(graph, image, (*shape_of(image)[:2], shape_of(image)[2] * channels))
    source = te.placeholder(shape_of(image), dtype_of(image), "image")

    def element(n: Expr, y: Expr, x: Expr, row: Expr, run: Expr, byte: Expr) -> Expr:
        return source[n, y * down + row * gap_y, (x * across + run * gap_x) * channels + byte]

    shape = batch, *positions, patches.rows, patches.runs, patches.length
    return _emitted(graph, image, source, te.compute(shape, element, "patches"))


def _padded(
    graph: Graph, image: Expr, zero: int, corner: tuple[int, int], size: tuple[int, int]
) -> Expr:
    (batch, height, width, channels), (top, left) = shape_of(image), corner
    source = te.placeholder(shape_of(image), dtype_of(image), "image")

    def element(n: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
        is_inside = nodes.all_of(y >= top, y < top + height, x >= left, x < left + width)
        fill = nodes.const(zero, dtype_of(image))
        return nodes.if_then_else(is_inside, source[n, y - top, x - left, c], fill)

    return _emitted(graph, image, source, te.compute((batch, *size, channels), element, "pad"))


def _emitted(graph: Graph, image: Expr, source: te.Tensor, result: te.Tensor) -> Expr:
    """A function of its own: fused with a reshape, it would copy byte by byte."""
    function = te.create_prim_func([source, result])
    shape = relax.TensorType(integers(result.shape), dtype_of(image))
    return call_function(graph, function, result.name, [image], shape)
