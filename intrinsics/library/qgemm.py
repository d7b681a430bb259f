"""The 8-bit matrix products, whose sums are exact in int32: `gemm_{u8,s8}{s8,s7}`.

`[_packed][_bias]` ends in a clamp, whose limits are those of int32 where the loops have none.
`_packed_dequantized` and `_packed_requantized` add an offset, which holds the zero point of `a`,
and scale. With `s7`, `b` is packed and lies between -64 and 64.
"""

from functools import cache
from itertools import product
from typing import Any

from tvm import te

from .. import call, decl_tensor_intrin, scratch
from ..toolchain.sources import CSRC
from .epilogue import Ending, dequantized, finished, requantized
from .products import (
    INTEGER_FAMILIES,
    SEVEN_BIT_FAMILIES,
    SEVEN_BITS,
    ceil_div,
    kernel_name,
    scaled_name,
    with_absent,
)
from .tiles import INTEGER_TILES, SEVEN_BIT_TILES, IntegerTiles


class _Sums:
    """What all the forms share: the sums of one family on one variant."""

    def __init__(self, family: str, tiles: IntegerTiles, a_dtype: str, is_packed: bool) -> None:
        self.family, self.tiles, self.a_dtype, self.is_packed = family, tiles, a_dtype, is_packed
        self.sizes = m, n, k = te.var("m"), te.var("n"), te.var("k")
        width, group = tiles.columns, tiles.group
        self.panels = (ceil_div(n, width), ceil_div(k, group), width, group), tiles.packed_dtype
        a, r = te.placeholder((m, k), a_dtype, "a"), te.reduce_axis((0, k), name="r")
        self.b = b = te.placeholder(*(self.panels if is_packed else ((k, n), "int8")), "b")

        def summed(i: Any, j: Any) -> Any:
            factor = b[j // width, r // group, j % width, r % group] if is_packed else b[r, j]
            return te.sum(a[i, r].astype("int32") * factor.astype("int32"), axis=r)

        self.sums = te.compute((m, n), summed, name="sums")

    def vector(self, name: str, dtype: str = "float32") -> Any:
        return te.placeholder((self.sizes[1],), dtype, name)

    def scaled(self, i: Any, j: Any) -> Any:
        return dequantized(
            self.sums[i, j], self.vector("offset", "int32")[j], self.vector("scale")[j]
        )

    def calls(self, a: Any, b: Any, offsets: Any, c: Any, finish: dict[str, Any]) -> Any:
        (m, n, k), tiles = self.sizes, self.tiles
        panels = b if self.is_packed else scratch(*self.panels)
        converted = te.min(m, tiles.rows) * ceil_div(k, tiles.group)
        work = scratch(ceil_div(n, tiles.columns) * tiles.columns + converted, "uint32")
        strides = a.strides[0], panels.strides[0], c.strides[0]
        multiply = call("qgemm", a, panels, offsets, c, work, m, n, k, *strides, finish)
        if self.is_packed:
            return multiply
        return [call("pack_s8", b, panels, n, k, *b.strides), multiply]

    def declare(
        self,
        element: Any,
        calls: Any,
        scaling: str | None,
        addends: int = 0,
        activation: str | None = None,
        requires: Any = (),
    ) -> None:
        tiles, ending = self.tiles, Ending(activation)
        packing = [] if self.is_packed else [CSRC / "pack" / "pack_s8.c"]
        signed, finish = int(self.a_dtype == "int8"), (scaling or "clamped").upper()
        if scaling:
            name = scaled_name(self.family, scaling, addends, activation)
        else:
            name = kernel_name(self.family, self.is_packed, addends)
        decl_tensor_intrin(
            te.compute(self.sums.shape, element, name="c").op,
            calls,
            name,
            source=[CSRC / "qgemm" / f"qgemm_{tiles.instruction}.c", *packing],
            cflags=(*tiles.cflags, f"-DA_IS_SIGNED={signed}", f"-DFINISH={finish}", *ending.cflags),
            features=tiles.features,
            requires=list(requires),
            domain={self.b: SEVEN_BITS} if self.family in SEVEN_BIT_FAMILIES.values() else None,
            tolerance=ending.tolerance,
        )


def _declare_clamped(form: _Sums, addends: int) -> None:
    low, high, bias = te.var("low"), te.var("high"), form.vector("bias", "int32")

    def element(i: Any, j: Any) -> Any:
        return finished(form.sums[i, j], [bias[j]][:addends], low, high)

    def calls(ins: Any, outs: Any) -> Any:
        a, b, offsets = with_absent(ins, 3)
        return form.calls(a, b, offsets, outs[0], {"low": low, "high": high})

    form.declare(element, calls, None, addends)


def _declare_dequantized(form: _Sums, addends: int, activation: str | None) -> None:
    bias, residual = form.vector("bias"), te.placeholder(form.sums.shape, name="residual")

    def element(i: Any, j: Any) -> Any:
        added = [bias[j], residual[i, j]][:addends]
        return finished(form.scaled(i, j), added, None, None, activation)

    def calls(ins: Any, outs: Any) -> Any:
        a, b, offsets, scale, bias, residual = with_absent(ins, 6)
        stride = residual.strides[0] if residual else 0
        finish = {"scale": scale, "bias": bias, "residual": residual, "residual_row_stride": stride}
        return form.calls(a, b, offsets, outs[0], finish)

    form.declare(element, calls, "dequantized", addends, activation)


def _declare_requantized(form: _Sums) -> None:
    zero = te.var("zero", "float32")

    def element(i: Any, j: Any) -> Any:
        return requantized(form.scaled(i, j), zero, form.a_dtype)

    def calls(ins: Any, outs: Any) -> Any:
        a, b, offsets, scale = ins
        return form.calls(a, b, offsets, outs[0], {"scale": scale, "zero": zero})

    form.declare(element, calls, "requantized", requires=[zero >= -128, zero <= 255])


_PACKED = [
    _Sums(family, tiles, a_dtype, is_packed=True)
    for families, table in (
        (INTEGER_FAMILIES, INTEGER_TILES),
        (SEVEN_BIT_FAMILIES, SEVEN_BIT_TILES),
    )
    for (a_dtype, family), tiles in product(families.items(), table)
]
_UNPACKED = [
    _Sums(family, tiles, a_dtype, is_packed=False)
    for (a_dtype, family), tiles in product(INTEGER_FAMILIES.items(), INTEGER_TILES)
]


@cache
def declare_with(activation: str | None) -> None:
    for form, addends in product(_PACKED, (1,) if activation else (1, 2)):
        _declare_dequantized(form, addends, activation)


declare_with(None)
for _form in _PACKED:
    _declare_requantized(_form)
for _form, _addends in product(_PACKED + _UNPACKED, (0, 1)):
    _declare_clamped(_form, _addends)
