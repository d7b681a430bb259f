"""`Attention`."""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np

from ...schedule.runtime.arrays import ArrayLike
from ...tvm_ir.codegen import Target
from ..operator import Operator, checked_shape
from ..plan import AttentionSpec, Corner
from .plan import plan_attention

_AXES = {"BHLD": "batch, heads, length, width", "BLHD": "batch, length, heads, width"}
_MOST_ELEMENTS = 2**31 - 1  # TVM indexes with int32
_LARGEST_SCALE = 3e38


class Attention(Operator):
    """`softmax(scale * q @ k.T + mask) @ v` for each head, called as `op(q, k, v)`.

    Shapes are (batch, heads, length, width), or with `layout="BLHD"` (batch, length, heads, width).
    Keys and values may have fewer heads, each shared by a group. `mask` is the shape of an additive
    float32 mask, and the call is then `op(q, k, v, mask)`. A query that sees no key gives zeros.
    """

    KIND = "attention"

    def __init__(
        self,
        query_shape: Sequence[int],
        key_shape: Sequence[int] | None = None,
        value_shape: Sequence[int] | None = None,
        *,
        scale: float | None = None,
        mask: Sequence[int] | None = None,
        causal: bool | str = False,
        layout: str = "BHLD",
        target: Target = None,
    ) -> None:
        if not isinstance(layout, str) or layout not in _AXES:
            raise ValueError(f"`layout` must be 'BHLD' or 'BLHD', not {layout!r}")
        key_shape = query_shape if key_shape is None else key_shape
        q, k, v = (
            _by_head(name, shape, layout)
            for name, shape in (
                ("query_shape", query_shape),
                ("key_shape", key_shape),
                ("value_shape", key_shape if value_shape is None else value_shape),
            )
        )
        _check_agreement(q, k, v)
        (batch, heads, queries, depth), (_, key_heads, keys, width) = q, v
        spec = AttentionSpec(
            batch=batch,
            heads=heads,
            key_heads=key_heads,
            queries=queries,
            keys=keys,
            depth=depth,
            width=width,
            scale=depth**-0.5 if scale is None else _checked_scale(scale),
            mask=None if mask is None else _mask_axes(mask, (batch, heads, queries, keys)),
            causal=_corner(causal, queries, keys),
            interleaved="qkvo" if layout == "BLHD" else "",
            zeroes_empty_rows=True,
        )
        names = ("q", "k", "v") if mask is None else ("q", "k", "v", "mask")
        super().__init__(plan_attention(spec, target), [], target, names)


def _by_head(name: str, shape: Sequence[int], layout: str) -> tuple[int, ...]:
    sizes = checked_shape(name, shape)
    if len(sizes) != 4:
        raise ValueError(f"`{name}` must be ({_AXES[layout]}), not {sizes}")
    if math.prod(sizes) > _MOST_ELEMENTS:
        raise ValueError(f"an array of shape {sizes} has more than 2**31 - 1 elements")
    return tuple(sizes[layout.index(axis)] for axis in "BHLD")


def _check_agreement(q: Sequence[int], k: Sequence[int], v: Sequence[int]) -> None:
    for what, first, second in (
        ("queries and keys must have one batch size", q[0], k[0]),
        ("queries and keys must have one width", q[3], k[3]),
        ("keys and values must have one batch size", k[0], v[0]),
        ("keys and values must have one number of heads", k[1], v[1]),
        ("keys and values must have one length", k[2], v[2]),
    ):
        if first != second:
            raise ValueError(f"{what}, not {first} and {second}")
    if q[1] % k[1]:
        raise ValueError(f"the {k[1]} heads of the keys must divide the {q[1]} of the queries")
    if math.prod(q[:3]) * v[3] > _MOST_ELEMENTS:
        raise ValueError("the result has more than 2**31 - 1 elements")


def _checked_scale(scale: ArrayLike) -> float:
    if not isinstance(scale, Real) or not scale or not abs(scale) < _LARGEST_SCALE:  # type: ignore[operator]
        raise ValueError(f"`scale` must be a finite number other than 0, not {scale!r}")
    return float(scale)


def _mask_axes(mask: Sequence[int], scores: tuple[int, ...]) -> tuple[bool, ...]:
    sizes = checked_shape("mask", mask)
    fits = len(sizes) == 4 and all(own in (1, whole) for own, whole in zip(sizes, scores))
    if not fits or sizes[3] != scores[3]:
        raise ValueError(
            f"`mask` must have the shape (batch, heads, queries, keys), which is {scores}, or 1 in "
            f"place of any of the first three; not {sizes}"
        )
    if math.prod(sizes) > _MOST_ELEMENTS:
        raise ValueError(f"an array of shape {sizes} has more than 2**31 - 1 elements")
    return tuple(size > 1 for size in sizes[:3])


def _corner(causal: bool | str, queries: int, keys: int) -> Corner | None:
    if not isinstance(causal, bool | np.bool_ | int | str | None):
        raise TypeError(f"`causal` must be a bool or a string, not {type(causal).__name__}")
    if causal in (False, None):
        return None
    if causal == "bottom_right":
        return "bottom_right"
    if causal not in (True, "top_left"):
        raise ValueError(f"`causal` must be a bool, 'top_left' or 'bottom_right', not {causal!r}")
    if causal != "top_left" and queries != keys:
        raise ValueError(
            f"with {queries} queries and {keys} keys, `causal` must say where the diagonal lies: "
            "'bottom_right' after a cache of earlier keys, or 'top_left' as in PyTorch"
        )
    return "top_left"
