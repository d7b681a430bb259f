"""The float32 matrix products: `{gemm,gemv}_f32[_packed][_bias[_residual]]`.

Each ends in a clamp, whose limits are infinite where the loops have none; or, with no residual, in
the activation that ends its name. A bias has any strides, so it may run along the columns, along
the rows, or be a whole matrix.
"""

from functools import cache
from itertools import product
from typing import Any

from tvm import te

from .. import call, decl_tensor_intrin, scratch
from ..toolchain.sources import CSRC
from .epilogue import Ending
from .products import ADDENDS, DEPTH, ceil_div, kernel_name, with_absent
from .tiles import TILES, Tiles


def _describe(
    rows: tuple[Any, ...], n: Any, k: Any, width: int | None, addends: int, ending: Ending
) -> Any:
    """The product of `rows` rows, or of a vector if there are none."""
    a, r = te.placeholder((*rows, k), name="a"), te.reduce_axis((0, k), name="r")
    b = te.placeholder((ceil_div(n, width), k, width) if width else (k, n), name="b")
    extras = [te.placeholder((*rows, n), name=name) for name in ADDENDS[:addends]]

    def summed(*at: Any) -> Any:
        *i, j = at
        return te.sum(a(*i, r) * (b[j // width, r, j % width] if width else b[r, j]), axis=r)

    def element(*at: Any) -> Any:
        return ending(sums[at], [extra[at] for extra in extras])

    names = ["i", "j"][-len(rows) - 1 :]
    sums = te.compute((*rows, n), summed, name="sums", varargs_names=names)
    return te.compute((*rows, n), element, name="c", varargs_names=names)


def _declare_gemm(tiles: Tiles, is_packed: bool, addends: int, ending: Ending) -> None:
    m, n, k = te.var("m"), te.var("n"), te.var("k")
    c = _describe((m,), n, k, tiles.columns if is_packed else None, addends, ending)

    def calls(ins: Any, outs: Any) -> Any:
        (a, b, bias, residual), (c,) = with_absent(ins), outs
        panels = b if is_packed else scratch((ceil_div(n, tiles.columns), k, tiles.columns))
        strides = (
            a.strides[0],
            panels.strides[0],
            *(bias.strides if bias else (0, 0)),
            residual.strides[0] if residual else 0,
            c.strides[0],
        )
        operands = a, panels, bias, residual, c
        multiply = call("gemm_f32", *operands, m, n, k, *strides, *ending.limits, int(is_packed))
        if is_packed:
            return multiply
        return [call("pack_f32", b, panels, n, k, *b.strides, panels.strides[0]), multiply]

    packing = [] if is_packed else [CSRC / "pack" / "pack_f32.c"]
    decl_tensor_intrin(
        c.op,
        calls,
        kernel_name("gemm_f32", is_packed, addends, ending.activation),
        source=[CSRC / "gemm" / "gemm_f32.c", *packing],
        cflags=(*tiles.cflags, f"-DDEPTH={DEPTH}", *ending.cflags),
        features=tiles.features,
        tolerance=ending.tolerance,
    )


def _declare_gemv(tiles: Tiles, is_packed: bool, addends: int, ending: Ending) -> None:
    n, k = te.var("n"), te.var("k")
    c = _describe((), n, k, tiles.columns if is_packed else None, addends, ending)
    symbol = kernel_name("gemv_f32", is_packed, 0)

    def calls(ins: Any, outs: Any) -> Any:
        (a, b, bias, residual), (c,) = with_absent(ins), outs
        strides = *(b.strides[:1] if is_packed else b.strides), bias.strides[0] if bias else 0
        return call(symbol, a, b, bias, residual, c, n, k, *strides, *ending.limits)

    decl_tensor_intrin(
        c.op,
        calls,
        kernel_name("gemv_f32", is_packed, addends, ending.activation),
        source=CSRC / "gemv" / f"{symbol}.c",
        cflags=(*tiles.cflags, *ending.cflags),
        features=tiles.features,
        tolerance=ending.tolerance,
    )


@cache
def declare_with(activation: str | None) -> None:
    for form in product(TILES, (False, True), (0, 1) if activation else (0, 1, 2)):
        _declare_gemm(*form, Ending(activation))
        _declare_gemv(*form, Ending(activation))


declare_with(None)
