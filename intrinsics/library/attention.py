"""`attention_f32[_causal][_mask]`: one head of attention, with a running softmax."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from tvm import te

from .. import call, decl_tensor_intrin, scratch
from ..toolchain.sources import CSRC
from ..tvm_ir.nodes import Expr
from .tiles import TILES, Tiles

Read = Callable[..., Expr]  # an element, from the indices of the head, the row and the column
# A block's scores, 18 KiB with AVX-512, stay in L1 from one product to the next.
_KEYS = 72
# Queries that share one reading of the keys. At 1500 keys on Zen 2, 128 are 10% faster than 16.
TEAM = 128
_LOWEST = float(np.finfo("float32").min)


@dataclass(frozen=True)
class Formula:
    """Query `i` sees key `j` if `j <= i + reach`.

    One that sees no finite score gives NaN if `least_total` is 0, and zeros if it is 1.
    """

    q: Read
    k: Read
    v: Read
    mask: Read | None
    reach: Expr | None
    scale: Expr
    least_total: Expr

    def stages(self, rows: Sequence[Expr], keys: Expr, depth: Expr, width: Expr) -> Read:
        """The output's element. `rows` is the shape of the heads, and then the queries."""
        r = te.reduce_axis((0, depth), "r")
        j_top, j_total, j_sum = (te.reduce_axis((0, keys), name) for name in ("jt", "js", "jv"))

        def product(*at: Expr) -> Expr:
            *head, i, j = at
            return te.sum(self.q(*head, i, r) * self.k(*head, j, r), axis=r)

        def score(*at: Expr) -> Expr:
            value, (i, j) = products(*at) * self.scale, at[-2:]
            value = value if self.mask is None else value + self.mask(*at)
            if self.reach is None:
                return value
            return te.if_then_else(j <= i + self.reach, value, -math.inf)

        def weight(*at: Expr) -> Expr:
            return te.exp(score(*at) - te.max(top(*at[:-1]), _LOWEST))

        def weighted(*at: Expr) -> Expr:
            *head, i, c = at
            return te.sum(weight(*head, i, j_sum) * self.v(*head, j_sum, c), axis=j_sum)

        def element(*at: Expr) -> Expr:
            return sums(*at) / te.max(total(*at[:-1]), self.least_total)

        products = te.compute((*rows, keys), product, name="products")
        top = te.compute(rows, lambda *at: te.max(score(*at, j_top), axis=j_top), name="top")
        total = te.compute(rows, lambda *at: te.sum(weight(*at, j_total), j_total), name="total")
        sums = te.compute((*rows, width), weighted, name="sums")
        return element


def kernel_name(is_causal: bool, has_mask: bool) -> str:
    return "attention_f32" + ("_causal" if is_causal else "") + ("_mask" if has_mask else "")


def _declare(tiles: Tiles, is_causal: bool, has_mask: bool) -> None:
    sizes = {name: te.var(name) for name in ("queries", "keys", "depth", "width")}
    queries, keys, depth, width = sizes.values()
    scale, least_total = te.var("scale", "float32"), te.var("least_total", "float32")
    reach = te.var("reach")
    formula = Formula(
        q=te.placeholder((queries, depth), name="q"),
        k=te.placeholder((keys, depth), name="k"),
        v=te.placeholder((keys, width), name="v"),
        mask=te.placeholder((queries, keys), name="mask") if has_mask else None,
        reach=reach if is_causal else None,
        scale=scale,
        least_total=least_total,
    )
    element = formula.stages((queries,), keys, depth, width)

    def calls(ins: Any, outs: Any) -> Any:
        (o,) = outs
        problem = {
            "mask": {"data": None, "stride": 0},
            **{x.name: {"data": x, "stride": x.strides[0]} for x in ins},
            **sizes,
            "o": o,
            "o_stride": o.strides[0],
            "reach": reach if is_causal else keys,
            "scale": scale,
            "least_total": least_total,
        }
        work = scratch(_KEYS * tiles.queries + (depth + width) * TEAM)
        return call("attention_f32", problem, work)

    decl_tensor_intrin(
        te.compute((queries, width), lambda i, c: element(i, c), name="o").op,
        calls,
        kernel_name(is_causal, has_mask),
        source=CSRC / "attention" / "attention_f32.c",
        cflags=(*tiles.cflags, f"-DKEYS={_KEYS}", f"-DQUERIES={tiles.queries}", f"-DTEAM={TEAM}"),
        features=tiles.features,
        tolerance=1e-5,
    )


for _form in product(TILES, (False, True), (False, True)):
    _declare(*_form)
