"""Weights of 4 bits, as csrc/q4/weights.h lays them out. Kernels and plans share these formulas."""

from tvm import te

from ..tvm_ir.nodes import Expr
from .products import ceil_div

LONGEST_BLOCK = 4096  # a block's integer sum then stays exact as a float


class FourBits:
    """`n` columns in panels of `width`, each a sum over `blocks` blocks of `block` steps."""

    def __init__(self, n: Expr, blocks: Expr, block: Expr, width: int) -> None:
        self._n, self._blocks, self.block, self._width = n, blocks, block, width
        panels = ceil_div(n, width)
        self.codes = te.placeholder(
            (panels, blocks, ceil_div(block, 8), width, 4), "uint8", "codes"
        )
        self.zeros = te.placeholder((panels, blocks, width), "uint8", "zeros")
        self.scales = te.placeholder((panels, blocks, width), name="scales")

    def product(self, a: te.Tensor, *at: Expr) -> Expr:
        """The element `at` of the float32 `a` times the weights."""
        *row, j = at
        b, r = te.reduce_axis((0, self._blocks), "b"), te.reduce_axis((0, self.block), "r")
        weight = self._centred(b, r, j).astype("float32") * self._scale(b, j)
        return te.sum(a(*row, b * self.block + r) * weight, axis=[b, r])

    def integer_product(self, a: te.Tensor, a_scales: te.Tensor, name: str = "sums") -> te.Tensor:
        """Of an int8 `a` that has a scale for each block."""
        b, r = te.reduce_axis((0, self._blocks), "b"), te.reduce_axis((0, self.block), "r")
        shape = *a.shape[:-1], self._n

        def exact(*at: Expr) -> Expr:
            *row, j, own = at
            factor = a(*row, own * self.block + r).astype("int32")
            return te.sum(factor * self._centred(own, r, j), axis=r)

        def scaled(*at: Expr) -> Expr:
            term = by_block(*at, b).astype("float32") * a_scales(*at[:-1], b)
            return te.sum(term * self._scale(b, at[-1]), axis=b)

        by_block = te.compute((*shape, self._blocks), exact, name="by_block")
        return te.compute(shape, scaled, name=name)

    def _centred(self, b: Expr, r: Expr, j: Expr) -> Expr:
        panel, x = j // self._width, j % self._width
        byte = self.codes[panel, b, r // 8, x, r % 4].astype("int64")
        # In 64 bits, as TVM drops a narrowing cast of an index when it widens a function's indices.
        code = ((byte >> (r // 4 % 2 * 4).astype("int64")) & 15).astype("int32")
        return code - self.zeros[panel, b, x].astype("int32")

    def _scale(self, b: Expr, j: Expr) -> Expr:
        return self.scales[j // self._width, b, j % self._width]
