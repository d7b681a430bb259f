"""Direct and depthwise convolution: one kernel call for each block of the output."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...library.layout import kernel_name
from ...library.tiles import tiles_for
from ...schedule.api import tensorize
from ...tvm_ir.nodes import te
from ..plan import ConvSpec, Plan
from .blocking import Block
from .shape import ceil_div, output_shape, taps_of
from .stages import (
    bias_or_zeros,
    cut_into_blocks,
    finished_image,
    in_panels,
    padded_input,
    residual_input,
    run_in_parallel,
    schedule_for,
)


def plan_direct(spec: ConvSpec, block: Block, target: Any) -> Plan:
    """With groups, a block holds all the filters of one group."""
    (image, pixel), taps, panel = padded_input(spec), taps_of(spec), tiles_for(target).columns
    channels, per_group = spec.weight_shape[1], spec.weight_shape[0] // spec.groups
    shape = spec.groups, ceil_div(per_group, panel), *taps.sizes, channels, panel
    weight = te.placeholder(shape, name="weight")
    h, w, c = (te.reduce_axis((0, n), name) for n, name in zip((*taps.sizes, channels), "hwc"))

    def summed(n: Any, f: Any, y: Any, x: Any) -> Any:
        group, f = (f // per_group, f % per_group) if spec.groups > 1 else (0, f)
        value = pixel(n, group * channels + c, *taps.position(y, x, h, w))
        return te.sum(value * weight[group, f // panel, h, w, c, f % panel], axis=[h, w, c])

    def pack(filters: np.ndarray) -> np.ndarray:
        groups = np.split(filters.transpose(0, 2, 3, 1), spec.groups)
        return np.stack([in_panels(group, panel) for group in groups])

    block = block if spec.groups > 1 else block.rounded_up(panel)
    return _plan(spec, block, target, "conv2d_f32", image, weight, summed, pack)


def plan_depthwise(spec: ConvSpec, block: Block, target: Any) -> Plan:
    (image, pixel), taps, lanes = padded_input(spec), taps_of(spec), tiles_for(target).lanes
    weight = te.placeholder((ceil_div(spec.groups, lanes), *taps.sizes, lanes), name="weight")
    h, w = (te.reduce_axis((0, n), name) for n, name in zip(taps.sizes, "hw"))

    def summed(n: Any, c: Any, y: Any, x: Any) -> Any:
        value = pixel(n, c, *taps.position(y, x, h, w))
        return te.sum(value * weight[c // lanes, h, w, c % lanes], axis=[h, w])

    def pack(filters: np.ndarray) -> np.ndarray:
        return in_panels(filters[:, 0], lanes)

    block = block.rounded_up(lanes)
    return _plan(spec, block, target, "depthwise_f32", image, weight, summed, pack)


def _plan(
    spec: ConvSpec,
    block: Block,
    target: Any,
    family: str,
    image: Any,
    weight: Any,
    summed: Callable[..., Any],
    pack: Callable[[np.ndarray], np.ndarray],
) -> Plan:
    bias, residual = te.placeholder(spec.weight_shape[:1], name="bias"), residual_input(spec)
    sums = te.compute(output_shape(spec), summed, name="sums")
    output = finished_image(sums, bias, residual, spec.epilogue, spec.output_layout, "output")
    sch = schedule_for(image, weight, bias, residual and residual.tensor, output.tensor)
    loops = cut_into_blocks(sch, sums, output, block)
    run_in_parallel(sch, loops.image, loops.columns, loops.rows, loops.filters)
    kernel = kernel_name(family, spec.epilogue.residual, spec.epilogue.activation)
    tensorize(sch, loops.tile, kernel, target=target, tails="error")
    return Plan(sch, lambda filters, bias: [pack(filters), bias_or_zeros(spec, bias)], (kernel,))
