"""`conv2d_f32[_residual|_<activation>]`: direct convolution on packed filters, with padding."""

from functools import cache
from itertools import product
from typing import Any

from tvm import te

from .. import call, decl_tensor_intrin, scratch
from ..toolchain.sources import CSRC
from .layout import Finish, PaddedInput, Taps, cflags, convolution, residual_forms
from .tiles import TILES, Tiles


def _declare(tiles: Tiles, has_residual: bool, activation: str | None) -> None:
    sizes = [te.var(name) for name in ("filters", "height", "width", "channels")]
    filters, height, width, channels = sizes
    image, taps, panel = PaddedInput(channels), Taps.symbolic(), tiles.columns
    k = te.placeholder(((filters + panel - 1) // panel, *taps.sizes, channels, panel), name="k")
    h, w, c = (te.reduce_axis((0, n), name) for n, name in zip((*taps.sizes, channels), "hwc"))

    def summed(f: Any, y: Any, x: Any) -> Any:
        pixel = image.at(c, *taps.position(y, x, h, w))
        return te.sum(pixel * k[f // panel, h, w, c, f % panel], axis=[h, w, c])

    finish = Finish(
        te.compute((filters, height, width), summed, name="sums"), has_residual, activation
    )

    def calls(ins: Any, outs: Any) -> Any:
        problem = convolution(image, taps, finish, ins, outs)
        window = scratch((*taps.span(height, width), channels))
        return call("conv2d_f32", problem, window)

    decl_tensor_intrin(
        finish.op,
        calls,
        finish.name("conv2d_f32"),
        source=CSRC / "conv2d" / "direct.c",
        cflags=(*cflags(tiles), *finish.ending.cflags),
        features=tiles.features,
        tolerance=finish.ending.tolerance,
        requires=[*taps.requires, *image.covers(taps.span(height, width))],
    )


@cache
def declare_with(activation: str | None) -> None:
    for tiles, has_residual in product(TILES, residual_forms(activation)):
        _declare(tiles, has_residual, activation)


declare_with(None)
