"""`Attention`, as two products and a softmax."""

import math

from ....tvm_ir.relax.sizes import Size
from ..array.moving import (
    along,
    arange,
    broadcast_to,
    concat,
    move_axis,
    padded,
    transpose,
    unsqueeze,
)
from ..array.reducing import matmul, reduce, softmax
from ..array.tensor import Tensor, equal, fixed, integers, known, reshape, same_size, where
from ..node import Converter, Node
from .arithmetic import tanh


def _attention(node: Node) -> tuple[Tensor, ...]:
    query, key, value = map(node.input, range(3))
    is_flat, past = query.rank == 3, node.optional(4)
    if is_flat:
        query = _heads(query, node["q_num_heads"])
        key, value = (_heads(x, node["kv_num_heads"]) for x in (key, value))
    if past is not None:
        key, value = concat([past, key], 2), concat([node.input(5), value], 2)
    batch, heads, length, width = query.shape
    groups, total = fixed(key.shape[1], "the number of heads"), key.shape[2]
    same_size(heads, heads // groups * groups)

    def repeated(x: Tensor) -> Tensor:
        """Each head, for all of its group. The fused kernel reads through this."""
        spread = broadcast_to(unsqueeze(x, 2), (batch, groups, heads // groups, total, x.shape[3]))
        return reshape(spread, (batch, heads, total, x.shape[3]))

    scale = node.get("scale") or 1 / math.sqrt(fixed(width, "the size of a head"))
    scores = matmul(query * scale, move_axis(repeated(key), 3, 2))
    capped = tanh(scores / cap) * cap if (cap := node["softcap"]) > 0 else scores
    bias = _bias(node, length, total, query.dtype)
    biased = capped if bias is None else capped + bias
    weights = softmax(biased, 3)
    if bias is not None:
        is_masked = equal(reduce("max", bias, [-1]), -math.inf)
        if is_masked.array is None or is_masked.array.any():
            weights = where(is_masked, 0, weights)
    y = matmul(weights, repeated(value))
    if is_flat:
        y = reshape(transpose(y, (0, 2, 1, 3)), (batch, length, heads * y.shape[3]))
    stage = node.choice("qk_matmul_output_mode", 0, 1, 2, 3)
    return y, key, value, (scores, capped, biased, weights)[stage]


def _heads(x: Tensor, count: int) -> Tensor:
    batch, length, width = x.shape
    same_size(width, width // count * count)
    return transpose(reshape(x, (batch, length, count, width // count)), (0, 2, 1, 3))


def _bias(node: Node, length: Size, total: Size, dtype: str) -> Tensor | None:
    """What is added to the scores: -inf for each key that a query may not see."""
    mask, past, valid = node.optional(3), node.optional(4), node.optional(6)
    if past is not None and valid is not None:
        raise ValueError("`nonpad_kv_seqlen` cannot be combined with a past")
    offset = integers(0 if past is None else past.shape[2])
    keys, visible = arange(total), []
    if valid is not None:
        offset = along(valid, 0, 4) - length
        visible.append(keys < along(valid, 0, 4))
    ahead = keys - (along(arange(length), 0, 2) + offset)
    if node["is_causal"]:
        visible.append(ahead <= 0)
    if (left := node.get("left_window_size", -1)) >= 0:
        visible.append(ahead >= -left)
    if (right := node.get("right_window_size", -1)) >= 0:
        visible.append(ahead <= right)
    bias = None
    if mask is not None:
        if mask.dtype == "bool":
            mask = where(mask, known(0, dtype), -math.inf)
        elif mask.dtype != dtype:
            raise ValueError(f"a mask of {mask.element} is not supported")
        bias = padded(mask, [0] * mask.rank, (*mask.shape[:-1], total), -math.inf)
    for is_visible in visible:
        bias = where(is_visible, bias or known(0, dtype), -math.inf)
    return bias


CONVERTERS: dict[str, Converter] = {"Attention": _attention}
