"""Products with 4-bit weights in blocks: `{gemm,gemv}_f32q4` and `gemm_s8q4`.

They take the suffixes of the float32 products, but for `_packed`; a bias is a dense vector.
"""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any

from tvm import te

from .. import call, decl_tensor_intrin, scratch
from ..toolchain.sources import CSRC
from .epilogue import Ending
from .four_bits import LONGEST_BLOCK, FourBits
from .products import DEPTH, ceil_div, kernel_name, with_absent
from .tiles import NIBBLE_TILES, TILES, IntegerTiles, Tiles

_LARGEST = 1e30  # a block's sum of such numbers is still finite
_FOLDER = CSRC / "q4"


def _finished(sums: Any, addends: int, ending: Ending) -> Any:
    bias = te.placeholder(sums.shape[-1:], name="bias")
    residual = te.placeholder(sums.shape, name="residual")

    def element(*at: Any) -> Any:
        return ending(sums[at], [bias[at[-1]], residual[at]][:addends])

    return te.compute(sums.shape, element, name="c", varargs_names=["i", "j"][-sums.ndim :]).op


def _declare(
    family: str,
    tiles: Tiles | IntegerTiles,
    sums: Any,
    weights: FourBits,
    addends: int,
    ending: Ending,
    calls: Any,
    sources: list[Any],
    *flags: str,
    unscaled: Sequence[te.Tensor] = (),
) -> None:
    """The inputs in `unscaled` meet a block's weights before its scale does."""
    decl_tensor_intrin(
        _finished(sums, addends, ending),
        calls,
        kernel_name(family, False, addends, ending.activation),
        source=sources,
        cflags=(*tiles.cflags, *flags, *ending.cflags),
        features=tiles.features,
        requires=[weights.block % 8 == 0, weights.block <= LONGEST_BLOCK],
        domain={weights.zeros: (0, 15), **dict.fromkeys(unscaled, (-_LARGEST, _LARGEST))},
        tolerance=ending.tolerance,
    )


def _declare_gemv(tiles: Tiles, addends: int, ending: Ending) -> None:
    sizes = n, blocks, block = te.var("n"), te.var("blocks"), te.var("block")
    a, weights = te.placeholder((blocks * block,), name="a"), FourBits(*sizes, tiles.columns)
    sums = te.compute((n,), lambda j: weights.product(a, j), name="sums")

    def calls(ins: Any, outs: Any) -> Any:
        return call("gemv_f32q4", *with_absent(ins, 6), *outs, *sizes, *ending.limits)

    sources = [_FOLDER / "gemv_f32q4.c"]
    _declare("gemv_f32q4", tiles, sums, weights, addends, ending, calls, sources, unscaled=[a])


def _declare_gemm(tiles: Tiles, addends: int, ending: Ending) -> None:
    m, n, blocks, block = map(te.var, ("m", "n", "blocks", "block"))
    k, weights = blocks * block, FourBits(n, blocks, block, tiles.columns)
    a = te.placeholder((m, k), name="a")
    sums = te.compute((m, n), lambda i, j: weights.product(a, i, j), name="sums")

    def calls(ins: Any, outs: Any) -> Any:
        (a, *packed, bias, residual), (c,) = with_absent(ins, 6), outs
        panels = scratch((ceil_div(n, tiles.columns), k, tiles.columns))
        added = 0, 1, residual.strides[0] if residual else 0
        strides = a.strides[0], panels.strides[0], *added, c.strides[0]
        return [
            call("unpack_q4", *packed, panels, n, blocks, block),
            call("gemm_f32", a, panels, bias, residual, c, m, n, k, *strides, *ending.limits, 0),
        ]

    sources = [CSRC / "gemm" / "gemm_f32.c", _FOLDER / "unpack_q4.c"]
    _declare(
        "gemm_f32q4", tiles, sums, weights, addends, ending, calls, sources, f"-DDEPTH={DEPTH}"
    )


def _declare_integer_gemm(tiles: IntegerTiles, addends: int, ending: Ending) -> None:
    sizes = m, n, blocks, block = [te.var(name) for name in ("m", "n", "blocks", "block")]
    a = te.placeholder((m, blocks * block), "int8", "a")
    a_scales = te.placeholder((m, blocks), name="a_scales")
    weights = FourBits(n, blocks, block, tiles.columns)
    sums = weights.integer_product(a, a_scales)

    def calls(ins: Any, outs: Any) -> Any:
        (a, codes, zeros, a_scales, scales, bias, residual), (c,) = with_absent(ins, 7), outs
        work = scratch((blocks, tiles.rows))
        operands = a, a_scales, codes, zeros, scales, bias, residual, c, work
        strides = (x.strides[0] if x else 0 for x in (a, a_scales, residual, c))
        return call("gemm_s8q4", *operands, *sizes, *strides, *ending.limits)

    source, flag = _FOLDER / "gemm_s8q4.c", f"-DINSTRUCTION={tiles.instruction.upper()}"
    _declare(
        "gemm_s8q4",
        tiles,
        sums,
        weights,
        addends,
        ending,
        calls,
        [source],
        flag,
        unscaled=[a_scales],
    )


@cache
def declare_with(activation: str | None) -> None:
    counts = (0, 1) if activation else (0, 1, 2)
    for tiles, addends in product(TILES, counts):
        _declare_gemv(tiles, addends, Ending(activation))
        _declare_gemm(tiles, addends, Ending(activation))
    for nibble_tiles, addends in product(NIBBLE_TILES, counts):
        _declare_integer_gemm(nibble_tiles, addends, Ending(activation))


declare_with(None)
