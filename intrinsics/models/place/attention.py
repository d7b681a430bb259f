"""Two products and a softmax as one call, with the heads read where they lie."""

from itertools import pairwise

import numpy as np

from ...ops.attention.plan import plan_attention
from ...ops.plan import AttentionSpec, Corner
from ...tvm_ir.nodes import Expr
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.rewriting import Graph
from ...tvm_ir.relax.sizes import Size, Sizes, are_fixed, count_of, write_sizes
from ...tvm_ir.relax.tensors import (
    array_of,
    has_sizes,
    is_constant,
    is_sized,
    operator_of,
    scalar_of,
    sizes_of,
)
from ..passes.attention import HIDDEN
from ..passes.layout import permute, reshape, transposition
from .custom import Chain
from .functions import Lowered, NoKernel, Plans, call_schedule

_SWAP_HEADS = (0, 2, 1, 3)
_WIDEST_HEAD = 512  # a tile of wider ones leaves L2, and the products are better on their own


def lower_attention(graph: Graph, plans: Plans, chain: Chain) -> Lowered:
    """Raises `NoKernel`."""
    (q, k), v = chain[0][1].args, chain[-1][1].args[1]
    others = {
        operator_of(call): next((x for x in call.args if not x.same_as(previous)), None)
        for (previous, _), (_, call) in pairwise(chain)
    }
    (*leading, queries, depth), (keys, width) = sizes_of(q), sizes_of(v)[-2:]
    if any(sizes_of(x)[:-2] != tuple(leading) for x in (k, v)):
        raise NoKernel("its operands broadcast")
    batch, heads = _batch_and_heads(graph, q)
    if not (isinstance(heads, int) and isinstance(depth, int) and isinstance(width, int)):
        raise NoKernel("the number and the size of its heads must be fixed")
    if max(depth, width) > _WIDEST_HEAD:
        raise NoKernel("its heads are too wide")
    mask, causal = None, None
    if (added := others.get("add")) is not None:
        mask, causal = _simplest(graph, added, (*leading, queries, keys), (batch, heads))
    k = _untransposed(graph, k)
    q, k, v = (reshape(graph, x, (batch, heads, *sizes_of(x)[-2:])) for x in (q, k, v))
    if sizes_of(shared := _unrepeated(graph, k))[1] == sizes_of(_unrepeated(graph, v))[1]:
        k, v = shared, _unrepeated(graph, v)
    operands, interleaved = {"q": q, "k": k, "v": v}, ""
    for name, x in operands.items():
        if (found := transposition(graph, x)) is not None and found[1] == _SWAP_HEADS:
            operands[name], interleaved = found[0], interleaved + name
    spec = AttentionSpec(
        batch=plans.extent_of(batch),
        heads=heads,
        key_heads=int(str(sizes_of(k)[1])),
        queries=plans.extent_of(queries),
        keys=plans.extent_of(keys),
        depth=depth,
        width=width,
        scale=float(scalar_of(others["multiply"]) or 0) if "multiply" in others else 1.0,
        mask=None if mask is None else tuple(size != 1 for size in sizes_of(mask)[:3]),
        causal=causal,
        interleaved=interleaved + "o",  # as the next layer nearly always wants it
        zeroes_empty_rows="where" in others,
    )
    plan = plans.get(spec, plan_attention)
    arguments = [*operands.values(), *([] if mask is None else [mask])]
    stored = relax.TensorType(write_sizes((batch, queries, heads, width)), "float32")
    y = permute(
        graph, call_schedule(graph, plan.schedule, "attention", arguments, stored), _SWAP_HEADS
    )
    return Lowered(reshape(graph, y, (*leading, queries, width)), plan.kernels)


def _batch_and_heads(graph: Graph, q: Expr) -> tuple[Size, Size]:
    """Some exporters merge the two into one axis."""
    shape, merged = sizes_of(q), graph.producer(q, "reshape")
    if len(shape) == 3 and merged is not None and is_sized(merged):
        earlier = sizes_of(merged.args[0])
        shape = earlier if len(earlier) == 4 and earlier[2:] == shape[1:] else shape
    return (count_of(shape[:-3]), shape[-3]) if len(shape) > 3 else (count_of(shape[:-2]), 1)


def _untransposed(graph: Graph, k: Expr) -> Expr:
    regrouped = graph.producer(k, "reshape")
    if regrouped is not None and is_sized(regrouped):
        k = regrouped.args[0] if sizes_of(regrouped.args[0])[-2:] == sizes_of(k)[-2:] else k
    rank = len(sizes_of(k))
    return permute(graph, k, (*range(rank - 2), rank - 1, rank - 2))


def _unrepeated(graph: Graph, x: Expr) -> Expr:
    """Keys or values as they were before each head was repeated for its group."""
    merged = graph.producer(x, "reshape")
    repeated = None if merged is None else graph.producer(merged.args[0], "broadcast_to")
    if repeated is None or not is_sized(repeated) or len(sizes_of(repeated)) != 5:
        return x
    (batch, groups, _, *matrix), whole = sizes_of(repeated), sizes_of(x)
    if sizes_of(repeated.args[0]) != (batch, groups, 1, *matrix) or not isinstance(groups, int):
        return x
    is_by_head = (batch, *matrix) == (whole[0], *whole[2:])
    return reshape(graph, repeated.args[0], (batch, groups, *matrix)) if is_by_head else x


def _simplest(
    graph: Graph, mask: Expr, scores: Sizes, heads: Sizes
) -> tuple[Expr | None, Corner | None]:
    """The mask with four axes; or none, and the corner, if it only hides the future."""
    if (spread := graph.producer(mask, "broadcast_to")) is not None and has_sizes(spread.args[0]):
        mask = spread.args[0]
    shape = ((1,) * len(scores) + sizes_of(mask))[-len(scores) :]
    if len(sizes_of(mask)) > len(scores) or any(n not in (1, m) for n, m in zip(shape, scores)):
        raise NoKernel("its mask is larger than its scores")
    *leading, rows, columns = shape
    if is_constant(mask) and not array_of(mask).any():
        return None, None
    if is_constant(mask) and are_fixed(scores[-2:]) and (rows, columns) == scores[-2:]:
        values = array_of(mask)
        queries, keys = values.reshape(-1, int(str(rows)), int(str(columns))).shape[1:]
        corners: dict[Corner, int] = {"top_left": 0, "bottom_right": max(keys - queries, 0)}
        for corner, reach in corners.items():
            if np.where(np.tri(queries, keys, reach, bool), values == 0, values <= HIDDEN).all():
                return None, corner
    if count_of(leading) == 1 or tuple(leading) == scores[:-2]:
        leading = [1, 1] if count_of(leading) == 1 else list(heads)
    if len(leading) != 2:
        raise NoKernel("its mask varies along only some axes of the batch")
    mask = reshape(graph, mask, (*leading, rows, columns))
    if columns != scores[-1]:
        mask = graph.emit(relax.op.broadcast_to(mask, write_sizes((*leading, rows, scores[-1]))))
    return mask, None
