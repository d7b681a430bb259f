"""What an operator's planner is asked for, and what it gives back. `models` uses the same plans."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal

import numpy as np

from ..library.epilogue import finished
from ..tvm_ir.nodes import Expr, ObjectConvertible, const, dtype_of

Extent = int | range  # a range, for a size that each call brings
UNBOUNDED = 2**31  # where the range stops if nothing is known
ImageLayout = Literal["NCHW", "NHWC"]
Corner = Literal["top_left", "bottom_right"]  # of the scores, where a causal diagonal lies


@dataclass(frozen=True)
class Scaling:
    """An int32 sum gets an offset and a scale for each column, and becomes float32.

    With a `zero` it is then rounded to the type of `a`, and nothing else follows.
    """

    zero: float | None = None

    @property
    def name(self) -> str:
        return "dequantized" if self.zero is None else "requantized"


@dataclass(frozen=True)
class Epilogue:
    """What follows the sum, in this order: bias, residual, then a clamp to [low, high].

    One of `library.ACTIVATIONS` may take the place of the last two.
    """

    bias: bool = False
    residual: bool = False
    low: float | None = None
    high: float | None = None
    activation: str | None = None

    @property
    def addends(self) -> int:
        return self.bias + self.residual

    def present(self, bias: Expr, residual: Expr) -> list[Expr]:
        return list(compress((bias, residual), (self.bias, self.residual)))

    def applied(self, total: Expr, addends: Iterable[Expr]) -> Expr:
        dtype = dtype_of(total.asobject() if isinstance(total, ObjectConvertible) else total)
        low, high = (
            None if limit is None else const(np.array(limit, dtype).item(), dtype)
            for limit in (self.low, self.high)
        )
        return finished(total, addends, low, high, self.activation)


@dataclass(frozen=True)
class MatMulSpec:
    """`a @ b` with NumPy's broadcasting. A constant `b` is packed once, by `Plan.pack`."""

    a_shape: tuple[int, ...]
    b_shape: tuple[int, ...]
    b_is_constant: bool = True
    b_is_transposed: bool = False  # `b_shape` is then (..., N, K)
    a_dtype: str = "float32"
    b_dtype: str = "float32"
    epilogue: Epilogue = Epilogue()
    b_has_seven_bits: bool = False  # it is a constant between -64 and 64
    scaling: Scaling | None = None  # comes before the epilogue, and needs a constant `b`


@dataclass(frozen=True)
class FourBitSpec:
    """(*rows, k) by a constant (k, n) of 4 bits. Only a lone size in `rows` may be a range."""

    rows: tuple[Extent, ...]
    n: int
    k: int
    block: int
    epilogue: Epilogue
    rounds_a: bool = False  # to 8 bits, by the same blocks


@dataclass(frozen=True)
class RangedMatMulSpec:
    """(batch, m, k) by (batch, k, n), or by (batch, n, k) if `b` is transposed."""

    batch: Extent
    m: Extent
    n: Extent
    k: Extent
    b_is_constant: bool
    b_is_transposed: bool
    a_dtype: str
    b_dtype: str
    epilogue: Epilogue
    b_has_seven_bits: bool = False


@dataclass(frozen=True)
class ConvSpec:
    """A float32 convolution. Shapes are given as NCHW and OIHW, whatever the layouts in memory."""

    input_shape: tuple[int, int, int, int]
    weight_shape: tuple[int, int, int, int]
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, left, bottom, right
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1
    input_layout: ImageLayout = "NCHW"
    output_layout: ImageLayout = "NCHW"  # and the residual's
    # Or "direct"; or "exact", which allows Winograd's F(2, 3) alone: it only halves and adds.
    algorithm: str = "auto"
    epilogue: Epilogue = Epilogue()


@dataclass(frozen=True)
class AttentionSpec:
    """Queries and keys are `depth` wide, and values `width`."""

    batch: Extent
    heads: int
    key_heads: int
    queries: Extent
    keys: Extent
    depth: int
    width: int
    scale: float
    mask: tuple[bool, ...] | None  # whether it varies with the batch, the head and the query
    causal: Corner | None
    interleaved: str  # those of q, k, v and o that are stored as (batch, length, heads, width)
    zeroes_empty_rows: bool  # a plain softmax gives NaN for a row that is all -inf


@dataclass(frozen=True)
class RowSpec:
    shape: tuple[Extent, ...]  # (rows, columns), or for an element-wise function (elements,)
    settings: tuple[float, ...] = ()  # such as an epsilon


@dataclass(frozen=True)
class Plan:
    """A tensorized schedule whose function is `main(input, *pack(weight, bias), [residual], out)`.

    Where a matrix `b` is not constant, `pack` returns it unchanged as its first result.
    """

    schedule: Any
    pack: Callable[[Any, Any], list[np.ndarray]]  # from the weight, and the bias or None
    kernels: tuple[str, ...]  # names of the intrinsics, in the order in which they run
