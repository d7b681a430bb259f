"""Reading the strides and offsets that views will have once TVM has compacted temporaries."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..match.sites import ARGUMENT_ALIGNMENT, Layouts, Storage
from ..match.tile import Workload
from ..symbolic.bounds import Axis, ranges_of, simplify
from ..symbolic.expr import Unsupported
from ..symbolic.poly import Poly, Sym, dense_strides, dot, without_remainders
from ..tvm_ir import nodes, passes
from ..tvm_ir.read_expr import Reader
from ..tvm_ir.read_nest import Handles
from .block.frame import Frame

_PROBE = "intrinsics.probe"
_UNBOUNDED = 2**31 - 1  # TVM's bound for a 32-bit size that it cannot work out
_WIDEN = 'add its cache before `tensorize`, or pass `index_dtype_override="int64"`'
# TVM keeps a smaller temporary on the stack, where it asks for less alignment.
STACK_LIMIT, _STACK_ALIGNMENT = 1024, 16


def probe(key: int, loop_values: list[Any], matched: list[Any]) -> Any:
    """A body whose loads, after lowering, name each view's real buffer and first element."""
    firsts = [
        nodes.BufferLoad(b, [nodes.const(0, size.ty.dtype) for size in b.shape]) for b in matched
    ]
    return nodes.Evaluate(nodes.call_extern("int32", _PROBE, key, *loop_values, *firsts))


def read_layouts(function: Any, loop: Any, workload: Workload, handles: Handles) -> Layouts:
    """The layouts that the views get when the tile's block takes the place of `loop`."""
    nest = workload.nest
    if any(nest.buffers[view.array].is_temporary for view in workload.views):
        frame = Frame(workload, handles, has_init=False)
        stand_in = frame.realize("probe", probe(0, frame.loop_values(), frame.matched))
        swap = (nodes.For, lambda node: stand_in if node.loop_var.same_as(loop.loop_var) else node)
        probed = function.with_body(nodes.rebuild(function.body, swap))
        return lowered_layouts(probed, [(workload, handles)])[0]
    storages = []
    for view in workload.views:
        buffer = nest.buffers[view.array]
        origin = buffer.offset + without_remainders(dot(view.start, buffer.strides))
        storages.append(Storage(view.array.shape, buffer.strides, origin, ARGUMENT_ALIGNMENT))
    origins = {sym: storage.origin for sym, storage in zip(workload.origins, storages)}
    return Layouts(tuple(storages), nest.outer, origins)


def lowered_layouts(probed: Any, tiles: Sequence[tuple[Workload, Handles]]) -> dict[int, Layouts]:
    """Run the passes that decide layouts on a function with probes, and read each probe.

    A probe's key is the number of its tile.
    """
    loops: dict[Any, Any] = {}
    repeated: set[nodes.Buffer] = set()
    probes: dict[int, list[Any]] = {}

    def on_evaluate(node: Any) -> None:
        args = list(node.value.args) if isinstance(node.value, nodes.Call) else []
        if args and isinstance(args[0], nodes.StringImm) and args[0].value == _PROBE:
            probes[args[1].value] = args[2:]

    def on_loop(node: Any) -> None:
        loops[node.loop_var] = node.extent
        if node.thread_binding is not None:
            blocks = nodes.find_all(node.body, nodes.Block)
            repeated.update(buffer for block in blocks for buffer in block.alloc_buffers)

    visitors = [(nodes.For, on_loop), (nodes.Evaluate, on_evaluate)]
    try:
        nodes.walk(passes.laid_out(probed).body, visitors, order="pre")
    except ValueError as error:
        if "exceeds range of int32" not in str(error):
            raise
        raise Unsupported("a size past 32 bits, for want of a bound", _WIDEN) from None
    return {key: _read_probe(args, loops, repeated, *tiles[key]) for key, args in probes.items()}


def _read_probe(
    args: list[Any],
    loops: dict[Any, Any],
    repeated: set[nodes.Buffer],
    workload: Workload,
    handles: Handles,
) -> Layouts:
    """A `repeated` buffer gets a copy for each virtual thread, one right after another."""
    nest = workload.nest
    reader = Reader(known=handles.symbols)
    positions = [reader.index(value) for value in args[: len(nest.outer)]]
    firsts = args[len(nest.outer) :]
    starts = [[reader.index(index) for index in load.indices] for load in firsts]
    used = frozenset().union(*(p.symbols for part in (positions, *starts) for p in part))
    outer: list[Axis] = []
    for variable, extent in reversed(loops.items()):
        if (sym := reader.symbol(variable)) in used:
            outer.insert(0, Axis(sym, reader.index(extent)))
            used |= outer[0].extent.symbols
    ranges = ranges_of(outer, nest.ranges)
    values: dict[Sym, Poly] = {axis.sym: p for axis, p in zip(nest.outer, positions)}
    storages = []
    for view, sym, load, start in zip(workload.views, workload.origins, firsts, starts):
        declared, real = nest.buffers[view.array], load.source
        shape = tuple(map(reader.index, real.shape))
        if declared.is_temporary and any(size.constant == _UNBOUNDED for size in shape):
            raise Unsupported(f"an axis of {_UNBOUNDED} elements, for want of a bound", _WIDEN)
        strides = tuple(map(reader.index, real.strides)) or dense_strides(shape)
        origin = simplify(declared.offset + without_remainders(dot(start, strides)), ranges)
        alignment = ARGUMENT_ALIGNMENT
        if declared.is_temporary:
            alignment = _alignment(shape, view.array.dtype)
            if real in repeated:
                elements = (shape[0] * strides[0]).constant or 1 if shape else 1
                alignment = math.gcd(alignment, elements * np.dtype(view.array.dtype).itemsize)
            pairs = zip((stride.atom for stride in declared.strides), strides)
            values |= {
                atom: real
                for atom, real in pairs
                if isinstance(atom, Sym) and atom not in handles.variables
            }
        values[sym] = origin
        storages.append(Storage(shape, strides, origin, alignment))
    return Layouts(tuple(storages), tuple(outer), values)


def _alignment(shape: tuple[Poly, ...], dtype: str) -> int:
    if any(size.constant is None for size in shape):
        return ARGUMENT_ALIGNMENT
    size = math.prod(size.constant or 1 for size in shape) * np.dtype(dtype).itemsize
    if size >= STACK_LIMIT:
        return ARGUMENT_ALIGNMENT
    return min(_STACK_ALIGNMENT, 1 << size.bit_length() - 1)
