"""Winograd convolution: a block of tiles is transformed, multiplied and finished in cache."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...library.tiles import tiles_for
from ...library.winograd import LINE, Winograd, table
from ...schedule.api import tensorize
from ...tvm_ir.nodes import te
from ..plan import ConvSpec, Epilogue, Plan
from .blocking import WinogradBlocking
from .shape import ceil_div, output_shape, round_up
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

_SHARES = 8  # into which threads divide the channels of a shared input transform


@dataclass(frozen=True)
class _Pass:
    """The stages for one share of the input channels."""

    points: Any
    products: Any
    sums: Any
    output: Image
    kernels: tuple[str, str, str]


def plan_winograd(spec: ConvSpec, blocking: WinogradBlocking, target: Any) -> Plan:
    form, count, panel = blocking.form, blocking.passes, tiles_for(target).columns
    filters, channels = spec.weight_shape[0], spec.weight_shape[1] // count
    shape = count, form.points, form.points, ceil_div(filters, panel), channels, panel
    weight, bias = (
        te.placeholder(shape, name="weight"),
        te.placeholder((count, filters), name="bias"),
    )
    image, residual = input_of(spec), residual_input(spec)
    pixel = padded_pixels(spec, image, overhangs=True)
    passes: list[_Pass] = []
    for number in range(count):
        added = passes[-1].output if passes else residual
        passes.append(_describe(spec, form, number, pixel, weight, bias, added))
    operands = weight, bias, residual and residual.tensor
    sch = schedule_for(image.tensor, *operands, passes[-1].output.tensor)
    axes = [axis for stages in passes for axis in _arrange(sch, stages, blocking, panel)]
    kernels = tuple(kernel for stages in passes for kernel in stages.kernels)
    for axis, kernel in zip(axes, kernels):
        tensorize(sch, axis, kernel, target=target, tails="error")

    def pack(weights: np.ndarray, biases: np.ndarray | None) -> list[np.ndarray]:
        # In float64, so that the transformed filters are rounded once.
        points = weights.reshape(filters, -1, 9).astype(np.float64) @ np.kron(form.G, form.G).T
        panels = in_panels(points, panel).reshape(-1, count, channels, *shape[1:3], panel)
        first_only = np.zeros((count, filters), np.float32)
        first_only[0] = bias_or_zeros(spec, biases)
        return [np.ascontiguousarray(panels.transpose(1, 3, 4, 0, 2, 5)), first_only]

    return Plan(sch, pack, kernels)


def _describe(
    spec: ConvSpec,
    form: Winograd,
    number: int,
    pixel: Callable[..., Any],
    weight: Any,
    bias: Any,
    added: Image | None,
) -> _Pass:
    count, *_, channels, panel = map(int, weight.shape)
    (batch, filters, height, width), step = output_shape(spec), form.outputs
    grid = batch, form.points, form.points, ceil_div(height, step), ceil_div(width, step)
    suffix = f"_{number}" if count > 1 else ""
    a, b = table(form.A, f"A{suffix}"), table(form.B, f"B{suffix}")
    i, j, r, s = (te.reduce_axis((0, form.points), name) for name in "ijrs")
    k = te.reduce_axis((0, channels), "k")

    def to_points(n: Any, p: Any, q: Any, ty: Any, tx: Any, c: Any) -> Any:
        value = pixel(n, number * channels + c, ty * form.step + i, tx * form.step + j)
        return te.sum(value * b[p, i] * b[q, j], axis=[i, j])

    def multiplied(n: Any, p: Any, q: Any, ty: Any, tx: Any, f: Any) -> Any:
        return te.sum(
            points[n, p, q, ty, tx, k] * weight[number, p, q, f // panel, k, f % panel], k
        )

    def to_pixels(n: Any, f: Any, y: Any, x: Any) -> Any:
        value = products[n, r, s, y // step, x // step, f]
        return te.sum(value * a[y % step, r] * a[x % step, s], axis=[r, s])

    points = te.compute((*grid, channels), to_points, name=f"points{suffix}")
    products = te.compute((*grid, filters), multiplied, name=f"products{suffix}")
    sums = te.compute(output_shape(spec), to_pixels, name=f"sums{suffix}")
    if number == count - 1:
        output = finished_image(
            sums, bias[number], added, spec.epilogue, spec.output_layout, "output"
        )
    else:
        output = finished_image(sums, bias[number], added, Epilogue(), "NHWC", f"partial{suffix}")
    last = form.kernel("output", added is not None, spec.epilogue.activation)
    return _Pass(
        points, products, sums, output, (form.kernel("input"), "winograd_multiply_f32", last)
    )


def _arrange(
    sch: Any, stages: _Pass, blocking: WinogradBlocking, panel: int
) -> tuple[Any, Any, Any]:
    """Nest the stages of a pass, and return the axis of each kernel."""
    whole_tiles = blocking.block.rounded_up(panel, blocking.form.outputs)
    loops = cut_into_blocks(sch, stages.sums, stages.output, whole_tiles)
    axes = []
    for stage, outer in ((stages.products, loops.filters), (stages.points, loops.rows)):
        block = sch.get_sblock(stage.name)
        rank = len(sch.get_loops(block))
        sch.compute_at(block, outer, preserve_unit_loops=True)
        # An odd number of cache lines from one point to the next spreads them over L1's sets.
        sch.storage_align(block, 0, axis=2, factor=2 * LINE, offset=LINE)
        axes.append(sch.get_loops(block)[-rank:])
    multiply, transform = axes
    if blocking.shares_input:
        channels = transform[5]
        length = round_up(ceil_div(int(sch.get(channels).extent), _SHARES), LINE)
        shares, channels = sch.split(channels, [None, length])
        sch.reorder(shares, *transform[:5], channels)
        run_in_parallel(sch, shares)
        run_in_parallel(sch, loops.filters)
    else:
        run_in_parallel(sch, loops.image, loops.columns, loops.rows)
    return transform[0], multiply[0], loops.tile
