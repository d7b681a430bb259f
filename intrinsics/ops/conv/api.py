"""`Conv2d`."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from ..operator import Operator, checked_constant, checked_shape, epilogue_for
from ..plan import ConvSpec
from .plan import plan_conv2d


class Conv2d(Operator):
    """A float32 convolution of NCHW images with constant OIHW weights, called as `op(x)`.

    `stride` and `dilation` are a number or (y, x). `padding` is a number, (y, x) or
    (top, left, bottom, right). `activation` is as for `MatMul`. `algorithm="direct"` turns Winograd
    off, whose error is about 1e-5 of the largest output.
    """

    KIND = "conv2d"

    def __init__(
        self,
        input_shape: Sequence[int],
        weight: Any,
        bias: Any = None,
        *,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        activation: str | None = None,
        algorithm: str = "auto",
        target: Any = None,
    ) -> None:
        shape: Any = checked_shape("input_shape", input_shape)
        weight = checked_constant("weight", weight, "float32")
        if bias is not None:
            bias = checked_constant("bias", bias, "float32")
            if weight.ndim == 4 and bias.shape != weight.shape[:1]:
                raise ValueError(
                    f"`bias` must have one number for each of the {len(weight)} filters, "
                    f"not the shape {bias.shape}"
                )
        if algorithm not in ("auto", "direct"):
            raise ValueError(f"`algorithm` must be 'auto' or 'direct', not {algorithm!r}")
        if not isinstance(groups, Integral):
            raise TypeError(f"`groups` must be an integer, not {groups!r}")
        spec = ConvSpec(
            shape,
            weight.shape,
            _integers("stride", stride, 2),
            _integers("padding", padding, 4),
            _integers("dilation", dilation, 2),
            int(groups),
            algorithm=algorithm,
            epilogue=epilogue_for(bias is not None, activation),
        )
        plan = plan_conv2d(spec, target)
        super().__init__(plan, plan.pack(weight, bias), target)


def _integers(name: str, given: Any, count: int) -> Any:
    """One number or a pair, repeated to make `count`."""
    values = tuple(given) if isinstance(given, Sequence) else (given,)
    if len(values) not in (1, 2, count) or not all(isinstance(v, Integral) for v in values):
        forms = "an integer or (y, x)" + " or (top, left, bottom, right)" * (count == 4)
        raise TypeError(f"`{name}` must be {forms}, not {given!r}")
    return tuple(map(int, values)) * (count // len(values))
