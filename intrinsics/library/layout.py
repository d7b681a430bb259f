"""What the convolution kernels share: a padded input, an epilogue, and how C receives both.

Their images are indexed (channel, y, x) and every stride is passed, so one kernel takes NCHW, NHWC
or any other order. The code in csrc/layout/ converts while a tile is in the cache.
"""

from dataclasses import dataclass
from typing import Any

from tvm import te

from .epilogue import Ending
from .tiles import Tiles

Struct = dict[str, Any]


def padded(image: Any, y: Any, x: Any, height: Any, width: Any) -> Any:
    """The element `image`, which lies at (y, x), or zero where that is outside."""
    return te.if_then_else(te.all(y >= 0, y < height, x >= 0, x < width), image, 0.0)


def kernel_name(family: str, has_residual: bool, activation: str | None = None) -> str:
    return "_".join(filter(None, (family, "residual" if has_residual else None, activation)))


def cflags(tiles: Tiles) -> tuple[str, ...]:
    # The loops that are left scalar handle edges; vectorising them would only slow the compiler.
    return (*tiles.cflags, "-fno-vectorize", "-fno-slp-vectorize")


class PaddedInput:
    """The operand `a`: the rows and columns under a tile, whose margins read as zero.

    A margin is negative where the image goes on past the tile. Describing only this much of the
    image keeps the validator's work independent of the image's size.
    """

    def __init__(self, channels: Any) -> None:
        rows, columns = te.var("rows"), te.var("columns")
        top, left, bottom, right = map(te.var, ("top", "left", "bottom", "right"))
        self.corner, self.size = (top, left), (rows - top - bottom, columns - left - right)
        self._ends = bottom, right
        self.a = te.placeholder((channels, rows, columns), name="a")

    def at(self, channel: Any, y: Any, x: Any) -> Any:
        top, left = self.corner
        return padded(self.a[channel, y, x], y - top, x - left, *self.size)

    def covers(self, span: tuple[Any, Any]) -> list[Any]:
        """C copies all of the image within the span, even between taps, so `a` must hold that."""
        pairs = zip(self.a.shape[1:], self._ends, span)
        return [te.any(length >= needed, end >= 0) for length, end, needed in pairs]

    def image(self, a: Any) -> Struct:
        """C is given the image itself, and `corner` says where in the tile it starts."""
        height, width = self.size
        strides = dict(zip("cyx", a.strides))
        return {"data": a.at(0, *self.corner), "height": height, "width": width, **strides}


@dataclass(frozen=True)
class Taps:
    """The sizes of a filter, and where its taps fall."""

    sizes: tuple[Any, Any]
    strides: tuple[Any, Any]
    dilations: tuple[Any, Any]

    @staticmethod
    def symbolic() -> "Taps":
        names = ("k_height", "k_width"), ("stride_y", "stride_x"), ("dilation_y", "dilation_x")
        return Taps(*((te.var(along_y), te.var(along_x)) for along_y, along_x in names))

    def position(self, y: Any, x: Any, h: Any, w: Any) -> tuple[Any, Any]:
        """Where the tap (h, w) of the output (y, x) lies in the padded input."""
        (stride_y, stride_x), (dilation_y, dilation_x) = self.strides, self.dilations
        return y * stride_y + h * dilation_y, x * stride_x + w * dilation_x

    def span(self, height: Any, width: Any) -> tuple[Any, Any]:
        """How many rows and columns of input lie under `height` x `width` outputs."""
        y, x = self.position(height - 1, width - 1, self.sizes[0] - 1, self.sizes[1] - 1)
        return y + 1, x + 1

    @property
    def struct(self) -> Struct:
        names = "height", "width", "stride_y", "stride_x", "dilation_y", "dilation_x"
        return dict(zip(names, (*self.sizes, *self.strides, *self.dilations)))

    @property
    def requires(self) -> list[Any]:
        return [step >= 1 for step in (*self.strides, *self.dilations)]


class Finish:
    """`o = ending(sums + bias + residual)`."""

    def __init__(self, sums: Any, has_residual: bool, activation: str | None) -> None:
        self.has_residual, self.ending = has_residual, Ending(activation)
        bias = te.placeholder(sums.shape[:1], name="bias")
        residual = te.placeholder(sums.shape, name="residual")

        def element(f: Any, y: Any, x: Any) -> Any:
            addends = [bias[f], residual[f, y, x]] if has_residual else [bias[f]]
            return self.ending(sums[f, y, x], addends)

        self.op = te.compute(sums.shape, element, name="o").op

    def name(self, family: str) -> str:
        return kernel_name(family, self.has_residual, self.ending.activation)

    def output(self, o: Any, residual: Any = None) -> Struct:
        added = ("residual_c", "residual_y", "residual_x")
        return {
            "data": o,
            **dict(zip("cyx", o.strides)),
            "residual": residual,
            **dict(zip(added, residual.strides if residual else (0, 0, 0))),
            **dict(zip(("low", "high"), self.ending.limits)),
        }


def residual_forms(activation: str | None) -> tuple[bool, ...]:
    """Whether a kernel adds a residual. One with an activation does not."""
    return (False,) if activation else (False, True)


def convolution(image: PaddedInput, taps: Taps, finish: Finish, ins: Any, outs: Any) -> Struct:
    """The struct of csrc/conv2d/problem.h."""
    (a, weights, bias, *residual), (o,) = ins, outs
    return {
        "in": image.image(a),
        **dict(zip(("top", "left"), image.corner)),
        "weights": weights,
        "bias": bias,
        "taps": taps.struct,
        "out": finish.output(o, *residual),
        **dict(zip(("filters", "height", "width"), o.shape)),
        "channels": a.shape[0],
    }
