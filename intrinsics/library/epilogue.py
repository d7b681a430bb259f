"""What follows a sum. Kernels and the loops that they replace are both written with this."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from tvm import te

from ..tvm_ir.nodes import Expr

FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "erf": te.erf,
    "exp": te.exp,
    "gelu": lambda x: x * (0.5 + te.erf(x * math.sqrt(0.5)) * 0.5),
    "gelu_tanh": lambda x: (
        0.5 * x * (1.0 + te.tanh(math.sqrt(2 / math.pi) * x * (1.0 + 0.044715 * x * x)))
    ),
    "hardswish": lambda x: x * te.min(te.max(x * (1 / 6) + 0.5, 0.0), 1.0),
    "sigmoid": te.sigmoid,
    "silu": lambda x: x * te.sigmoid(x),
    "tanh": te.tanh,
}
TOLERANCE = 2e-6  # of csrc/activation/functions.h


def finished(
    total: Expr,
    addends: Iterable[Expr],
    low: Expr | None,
    high: Expr | None,
    activation: str | None = None,
) -> Expr:
    """`activation(min(max(total + bias + residual, low), high))`, without the parts absent."""
    value = sum(addends, total)
    value = value if low is None else te.max(value, low)
    value = value if high is None else te.min(value, high)
    return value if activation is None else FUNCTIONS[activation](value)


class Ending:
    """How a kernel's description ends: in a clamp with free limits, or else in an activation."""

    def __init__(self, activation: str | None) -> None:
        self.activation = activation
        free = te.var("low", "float32"), te.var("high", "float32")
        self.limits = (-math.inf, math.inf) if activation else free  # as C receives them
        self.cflags = (f"-DACTIVATION={activation}",) if activation else ()
        self.tolerance = TOLERANCE if activation else None

    def __call__(self, total: Expr, addends: Iterable[Expr]) -> Any:
        low, high = (None, None) if self.activation else self.limits
        return finished(total, addends, low, high, self.activation)


def dequantized(total: Expr, offset: Expr, scale: Expr) -> Expr:
    return (total + offset).astype("float32") * scale


def requantized(steps: Expr, zero: Expr, dtype: str) -> Expr:
    least = -128.0 if dtype == "int8" else 0.0
    return te.min(te.max(te.nearbyint(steps) + zero, least), least + 255).astype(dtype)
