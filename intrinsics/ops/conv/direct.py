"""Direct and depthwise convolution: one kernel call for each block of the output."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...library.layout import kernel_name
from ...library.tiles import Tiles, tiles_for
from ...schedule.api import tensorize
from ...target.cpu import Cpu
from ...tvm_ir.nodes import Expr, te
from ..plan import ConvSpec, Plan
from .blocking import Block
from .shape import ceil_div, is_depthwise, output_shape, taps_of
from .stages import (
    Image,
    bias_or_zeros,
    cut_into_blocks,
    finished_image,
    in_panels,
    input_of,
    padded_pixels,
    residual_input,
    run_in_parallel,
    schedule_for,
)


@dataclass(frozen=True)
class Stages:
    """One convolution as tensors. A block of its output must start on a multiple of `panel`."""

    operands: tuple[te.Tensor, ...]  # the weight, the bias and any residual
    sums: te.Tensor
    output: Image
    kernel: str
    panel: int


def plan_direct(spec: ConvSpec, block: Block, cpu: Cpu) -> Plan:
    image, tiles = input_of(spec), tiles_for(cpu)
    stages = describe(spec, image, tiles)
    sch = schedule_for(image.tensor, *stages.operands, stages.output.tensor)
    loops = cut_into_blocks(sch, stages.sums, stages.output, block.rounded_up(stages.panel))
    run_in_parallel(sch, loops.image, loops.columns, loops.rows, loops.filters)
    tensorize(sch, loops.tile, stages.kernel, target=cpu, tails="error")
    return Plan(sch, lambda weight, bias: packed(spec, tiles, weight, bias), (stages.kernel,))


def describe(spec: ConvSpec, image: Image, tiles: Tiles, suffix: str = "") -> Stages:
    """`suffix` keeps apart the names of several convolutions in one function."""
    family, sums_of, panel = "conv2d_f32", _direct_sums, tiles.columns
    if is_depthwise(spec):
        family, sums_of, panel = "depthwise_f32", _depthwise_sums, tiles.lanes
    weight, sums = sums_of(spec, padded_pixels(spec, image), panel, suffix)
    bias = te.placeholder(spec.weight_shape[:1], name=f"bias{suffix}")
    residual, epilogue = residual_input(spec), spec.epilogue
    output = finished_image(sums, bias, residual, epilogue, spec.output_layout, f"output{suffix}")
    return Stages(
        operands=(weight, bias, residual.tensor) if residual else (weight, bias),
        sums=sums,
        output=output,
        kernel=kernel_name(family, epilogue.residual, epilogue.activation),
        # With groups, a block holds all the filters of one group.
        panel=panel if spec.groups == 1 or is_depthwise(spec) else 1,
    )


def packed(
    spec: ConvSpec, tiles: Tiles, weight: np.ndarray, bias: np.ndarray | None
) -> list[np.ndarray]:
    """OIHW weights and a bias, as the operands of `describe`."""
    if is_depthwise(spec):
        panels = in_panels(weight[:, 0], tiles.lanes)
    else:
        groups = np.split(weight.transpose(0, 2, 3, 1), spec.groups)
        panels = np.stack([in_panels(group, tiles.columns) for group in groups])
    return [panels, bias_or_zeros(spec, bias)]


def _direct_sums(
    spec: ConvSpec, pixel: Callable[..., Expr], panel: int, suffix: str
) -> tuple[te.Tensor, te.Tensor]:
    """The packed weights, and the sums."""
    taps, channels = taps_of(spec), spec.weight_shape[1]
    per_group = spec.weight_shape[0] // spec.groups
    shape = spec.groups, ceil_div(per_group, panel), *taps.sizes, channels, panel
    weight = te.placeholder(shape, name=f"weight{suffix}")
    h, w, c = (te.reduce_axis((0, n), name) for n, name in zip((*taps.sizes, channels), "hwc"))

    def summed(n: Expr, f: Expr, y: Expr, x: Expr) -> Expr:
        group, f = (f // per_group, f % per_group) if spec.groups > 1 else (0, f)
        value = pixel(n, group * channels + c, *taps.position(y, x, h, w))
        return te.sum(value * weight[group, f // panel, h, w, c, f % panel], axis=[h, w, c])

    return weight, te.compute(output_shape(spec), summed, name=f"sums{suffix}")


def _depthwise_sums(
    spec: ConvSpec, pixel: Callable[..., Expr], panel: int, suffix: str
) -> tuple[te.Tensor, te.Tensor]:
    taps = taps_of(spec)
    shape = ceil_div(spec.groups, panel), *taps.sizes, panel
    weight = te.placeholder(shape, name=f"weight{suffix}")
    h, w = (te.reduce_axis((0, n), name) for n, name in zip(taps.sizes, "hw"))

    def summed(n: Expr, c: Expr, y: Expr, x: Expr) -> Expr:
        value = pixel(n, c, *taps.position(y, x, h, w))
        return te.sum(value * weight[c // panel, h, w, c % panel], axis=[h, w])

    return weight, te.compute(output_shape(spec), summed, name=f"sums{suffix}")
