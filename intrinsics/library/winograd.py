"""The three steps of Winograd's F(2, 3) and F(4, 3) in two dimensions.

`winograd{2,4}_input_f32` takes each tile of the input to its points, `winograd_multiply_f32` is one
GEMM for each point, and `winograd{2,4}_output_f32[_residual]` takes the products back to pixels.
`winograd4s2` is for filters at stride 2.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

from tvm import te

from .. import call, decl_tensor_intrin, scratch
from ..toolchain.sources import CSRC
from ..tvm_ir import nodes
from .layout import Finish, PaddedInput, cflags, kernel_name, residual_forms
from .tiles import TILES, Tiles

LINE = 16  # channels that the transforms take together, as in csrc/winograd/transforms.h
Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Winograd:
    """`outputs` results of a 3-tap filter `g` over `d` are `A @ ((G @ g) * (B @ d))`."""

    B: Matrix
    G: Matrix
    A: Matrix
    stride: int = 1

    @property
    def outputs(self) -> int:
        return len(self.A)

    @property
    def points(self) -> int:
        return len(self.B)

    @property
    def step(self) -> int:
        """From one tile's input to the next one's."""
        return self.outputs * self.stride

    @property
    def cflags(self) -> tuple[str, ...]:
        return f"-DOUTPUTS={self.outputs}", f"-DSTRIDE={self.stride}"

    def span(self, tiles: Any) -> Any:
        """The inputs under so many tiles."""
        return (tiles - 1) * self.step + self.points

    def kernel(self, step: str, has_residual: bool = False, activation: str | None = None) -> str:
        form = f"{self.outputs}s{self.stride}" if self.stride > 1 else self.outputs
        return kernel_name(f"winograd{form}_{step}_f32", has_residual, activation)


# The points are 0, 1, -1 and infinity.
F2 = Winograd(
    B=((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, -1, 0, 1)),
    G=((1, 0, 0), (1 / 2, 1 / 2, 1 / 2), (1 / 2, -1 / 2, 1 / 2), (0, 0, 1)),
    A=((1, 1, 1, 0), (0, 1, -1, 1)),
)
# The points are 0, 1, -1, 2, -2 and infinity.
F4 = Winograd(
    B=(
        (4, 0, -5, 0, 1, 0),
        (0, -4, -4, 1, 1, 0),
        (0, 4, -4, -1, 1, 0),
        (0, -2, -1, 2, 1, 0),
        (0, 2, -1, -2, 1, 0),
        (0, 4, 0, -5, 0, 1),
    ),
    G=(
        (1 / 4, 0, 0),
        (-1 / 6, -1 / 6, -1 / 6),
        (-1 / 6, 1 / 6, -1 / 6),
        (1 / 24, 1 / 12, 1 / 6),
        (1 / 24, -1 / 12, 1 / 6),
        (0, 0, 1),
    ),
    A=((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1)),
)
# The even inputs at 0, 1, -1, 2 and infinity; then the odd ones as they are.
F4_STRIDED = Winograd(
    B=(
        (2, 0, -1, 0, -2, 0, 1, 0, 0),
        (0, 0, -2, 0, -1, 0, 1, 0, 0),
        (0, 0, 2, 0, -3, 0, 1, 0, 0),
        (0, 0, -1, 0, 0, 0, 1, 0, 0),
        (0, 0, 2, 0, -1, 0, -2, 0, 1),
        *(tuple(int(i == odd) for i in range(9)) for odd in (1, 3, 5, 7)),
    ),
    G=(
        (1 / 2, 0, 0),
        (-1 / 2, 0, -1 / 2),
        (-1 / 6, 0, 1 / 6),
        (1 / 6, 0, 1 / 3),
        (0, 0, 1),
        *[(0, 1, 0)] * 4,
    ),
    A=(
        (1, 1, 1, 1, 0, 1, 0, 0, 0),
        (0, 1, -1, 2, 0, 0, 1, 0, 0),
        (0, 1, 1, 4, 0, 0, 0, 1, 0),
        (0, 1, -1, 8, 1, 0, 0, 0, 1),
    ),
    stride=2,
)
FORMS = F4, F2, F4_STRIDED


def table(matrix: Matrix, name: str) -> Any:
    """A constant matrix as a `te.compute`."""
    width = len(matrix[0])

    def entry(row: Any, column: Any) -> Any:
        value = nodes.const(0, "float32")
        for place, number in enumerate(number for numbers in matrix for number in numbers):
            if number:
                is_here = nodes.EQ(row * width + column, nodes.const(place, row.ty.dtype))
                value = nodes.Select(is_here, nodes.const(number, "float32"), value)
        return value

    return te.compute((len(matrix), width), entry, name=name)


def _declare(
    name: str,
    op: Any,
    calls: Any,
    step: str,
    variants: tuple[Tiles, ...],
    *flags: str,
    tolerance: float | None = None,
) -> None:
    for tiles in variants:
        decl_tensor_intrin(
            op,
            calls,
            name,
            source=CSRC / "winograd" / f"{step}.c",
            cflags=(*cflags(tiles), *flags),
            features=tiles.features,
            tolerance=tolerance,
        )


def _declare_input(form: Winograd) -> None:
    sizes = tiles_y, tiles_x, channels = te.var("tiles_y"), te.var("tiles_x"), te.var("channels")
    image, b, step = PaddedInput(channels), table(form.B, "B"), form.step
    i, j = (te.reduce_axis((0, form.points), name) for name in "ij")

    def transformed(p: Any, q: Any, ty: Any, tx: Any, c: Any) -> Any:
        return te.sum(image.at(c, ty * step + i, tx * step + j) * b[p, i] * b[q, j], axis=[i, j])

    def calls(ins: Any, outs: Any) -> Any:
        (a,), (v,) = ins, outs
        window = scratch((form.span(tiles_y), form.span(tiles_x), LINE))
        operands = image.image(a), *image.corner, v, *v.strides[:4]
        return call("winograd_input_f32", *operands, *sizes, window)

    v = te.compute((form.points, form.points, *sizes), transformed, name="v")
    _declare(form.kernel("input"), v.op, calls, "input", TILES, *form.cflags)


def _declare_multiply(tiles: Tiles) -> None:
    sizes = [te.var(name) for name in ("points", "tiles_y", "tiles_x", "filters", "channels")]
    (points, *plane, filters, channels), panel = sizes, tiles.columns
    v = te.placeholder((points, points, *plane, channels), name="v")
    u = te.placeholder((points, points, (filters + panel - 1) // panel, channels, panel), name="u")
    c = te.reduce_axis((0, channels), "c")

    def multiplied(p: Any, q: Any, ty: Any, tx: Any, f: Any) -> Any:
        return te.sum(v[p, q, ty, tx, c] * u[p, q, f // panel, c, f % panel], axis=c)

    def calls(ins: Any, outs: Any) -> Any:
        (v, u), (m,) = ins, outs
        operands = v, *v.strides[:4], u, *u.strides[:2], m, *m.strides[:4]
        return call("winograd_multiply_f32", *operands, *sizes)

    m = te.compute((points, points, *plane, filters), multiplied, name="m")
    _declare("winograd_multiply_f32", m.op, calls, "multiply", (tiles,))


def _declare_output(form: Winograd, has_residual: bool, activation: str | None) -> None:
    sizes = filters, height, width = te.var("filters"), te.var("height"), te.var("width")
    a, step = table(form.A, "A"), form.outputs
    plane = (height + step - 1) // step, (width + step - 1) // step
    m = te.placeholder((form.points, form.points, *plane, filters), name="m")
    p, q = (te.reduce_axis((0, form.points), name) for name in "pq")

    def summed(f: Any, y: Any, x: Any) -> Any:
        return te.sum(m[p, q, y // step, x // step, f] * a[y % step, p] * a[x % step, q], [p, q])

    finish = Finish(te.compute(sizes, summed, name="sums"), has_residual, activation)

    def calls(ins: Any, outs: Any) -> Any:
        m, bias, *residual = ins
        output = finish.output(*outs, *residual)
        return call("winograd_output_f32", m, *m.strides[:4], bias, output, *sizes)

    name, ending = form.kernel("output", has_residual, activation), finish.ending
    flags = *form.cflags, *ending.cflags
    _declare(name, finish.op, calls, "output", TILES, *flags, tolerance=ending.tolerance)


@cache
def declare_with(activation: str | None) -> None:
    for form, has_residual in product(FORMS, residual_forms(activation)):
        _declare_output(form, has_residual, activation)


declare_with(None)
for _form in FORMS:
    _declare_input(_form)
for _tiles in TILES:
    _declare_multiply(_tiles)
