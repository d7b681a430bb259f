"""1x1 convolutions that are matrix products as they lie: of NCHW images, or of a single pixel."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...library.products import DEPTH, kernel_name
from ...library.tiles import tiles_for
from ...schedule.api import tensorize
from ...target.caches import cache_sizes
from ...target.cpu import Cpu
from ...tvm_ir.nodes import te
from ..matmul.blocks import Product, gemm_block
from ..matmul.plan import plan_matmul
from ..plan import ConvSpec, MatMulSpec, Plan
from .shape import output_shape
from .stages import (
    Image,
    bias_or_zeros,
    finished_image,
    residual_input,
    run_in_parallel,
    schedule_for,
)

_LEAST_PIXELS = 256  # at 14 x 14, the direct kernel is 2% to 7% faster on Zen 2
_MOST_COLUMNS = 256  # few channels are then still in L1 once packed: up to 1.9x on Zen 5
_TRANSPOSING = 8  # multiply-adds that the direct kernel's transposing of one element is worth


def is_pointwise(spec: ConvSpec, cpu: Cpu) -> bool:
    """Not if a ragged last panel of pixels would cost more than transposing does."""
    pixels, panel = math.prod(spec.input_shape[2:]), tiles_for(cpu).columns
    return (
        (spec.weight_shape[2:], spec.stride, spec.groups) == ((1, 1), (1, 1), 1)
        and not any(spec.padding)
        and spec.input_layout == spec.output_layout == "NCHW"
        and pixels >= _LEAST_PIXELS
        and -pixels % (panel // 2) * min(spec.weight_shape[:2]) <= _TRANSPOSING * pixels
    )


def plan_pointwise(spec: ConvSpec, cpu: Cpu) -> Plan:
    (batch, filters, height, width), channels = output_shape(spec), spec.input_shape[1]
    image, residual = Image.placeholder(spec.input_shape, "NCHW", "input"), residual_input(spec)
    weight = te.placeholder((filters, channels), name="weight")
    bias, c = te.placeholder((filters,), name="bias"), te.reduce_axis((0, channels), "c")

    def summed(n: Any, f: Any, y: Any, x: Any) -> Any:
        return te.sum(weight[f, c] * image(n, c, y, x), axis=c)

    sums = te.compute(output_shape(spec), summed, name="sums")
    output = finished_image(sums, bias, residual, spec.epilogue, "NCHW", "output")
    sch = schedule_for(image.tensor, weight, bias, residual and residual.tensor, output.tensor)
    tiles = tiles_for(cpu)
    product = Product(batch, filters, height * width, channels, tiles.rows, tiles.columns)
    rows, columns = gemm_block(product, cache_sizes(cpu), 4 * min(channels, DEPTH))
    columns = min(columns, _MOST_COLUMNS)
    n, f, y, x = sch.get_loops(sch.get_sblock("output"))
    filter_blocks, f = sch.split(f, [None, rows])
    pixel_blocks, pixel = sch.split(sch.fuse(y, x), [None, columns])
    sch.reorder(pixel_blocks, filter_blocks, f)
    sch.compute_at(sch.get_sblock("sums"), pixel)
    run_in_parallel(sch, n, pixel_blocks, filter_blocks)
    kernel = kernel_name("gemm_f32", False, 1 + spec.epilogue.residual, spec.epilogue.activation)
    tensorize(sch, f, kernel, target=cpu, tails="error")

    def pack(weights: np.ndarray, biases: np.ndarray | None) -> list[np.ndarray]:
        return [np.array(weights[:, :, 0, 0], np.float32, order="C"), bias_or_zeros(spec, biases)]

    return Plan(sch, pack, (kernel,))


def is_one_pixel(spec: ConvSpec) -> bool:
    """As in a squeeze-and-excite."""
    batch, _, *image = spec.input_shape
    return (
        {batch, *image, *spec.weight_shape[2:], spec.groups} == {1}
        and not any(spec.padding)
        and spec.input_layout == spec.output_layout == "NHWC"
    )


def plan_one_pixel(spec: ConvSpec, cpu: Cpu) -> Plan:
    filters, channels = spec.weight_shape[:2]
    epilogue = replace(spec.epilogue, bias=True)
    plan = plan_matmul(MatMulSpec((1, 1, 1, channels), (channels, filters), epilogue=epilogue), cpu)

    def pack(weights: np.ndarray, biases: np.ndarray | None) -> list[np.ndarray]:
        return plan.pack(weights[:, :, 0, 0].T, bias_or_zeros(spec, biases))

    return replace(plan, pack=pack)
