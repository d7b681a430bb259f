"""`depthwise_f32[_residual|_<activation>]`: one packed filter for each channel, with padding."""

from functools import cache
from itertools import product
from typing import Any

from tvm import te

from .. import call, decl_tensor_intrin, scratch
from ..toolchain.sources import CSRC
from .layout import Finish, PaddedInput, Taps, cflags, convolution, residual_forms
from .tiles import TILES, Tiles


def _declare(tiles: Tiles, has_residual: bool, activation: str | None) -> None:
    sizes = channels, height, width = te.var("channels"), te.var("height"), te.var("width")
    image, taps, lanes = PaddedInput(channels), Taps.symbolic(), tiles.lanes
    k = te.placeholder(((channels + lanes - 1) // lanes, *taps.sizes, lanes), name="k")
    h, w = (te.reduce_axis((0, n), name) for n, name in zip(taps.sizes, "hw"))

    def summed(c: Any, y: Any, x: Any) -> Any:
        pixel = image.at(c, *taps.position(y, x, h, w))
        return te.sum(pixel * k[c // lanes, h, w, c % lanes], axis=[h, w])

    finish = Finish(te.compute(sizes, summed, name="sums"), has_residual, activation)

    def calls(ins: Any, outs: Any) -> Any:
        problem = convolution(image, taps, finish, ins, outs)
        window, hot = scratch((*taps.span(height, width), lanes)), scratch((width, lanes))
        return call("depthwise_f32", problem, window, hot)

    decl_tensor_intrin(
        finish.op,
        calls,
        finish.name("depthwise_f32"),
        source=CSRC / "depthwise" / "depthwise.c",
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
