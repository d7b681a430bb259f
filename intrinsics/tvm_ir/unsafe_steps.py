"""Primitives that overlook a block's matched buffers, or take the block for a single element.

What they make of it may still compile, and be wrong. So they are first tried on a copy.
"""

from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import Any

import numpy as np
from tvm.s_tir.schedule import ScheduleState

from ..diagnostics import Diagnostic
from ..symbolic.expr import Unsupported
from . import nodes
from .nodes import Schedule, ScheduleError
from .read_expr import Reader

_UNSAFE = (
    *("read_at", "write_at", "pad_einsum", "fuse_reduction_epilogue"),
    *("reverse_compute_at", "cache_read", "cache_write"),
    *("reindex_cache_read", "reindex_cache_write"),
)
_SAMPLE_SIZES = np.arange(1, 300)
_FIX = "take that step before tensorizing"
Damage = Callable[[nodes.PrimFunc], list[Diagnostic]]


@cache
def refuse_unsafe_steps(is_ours: Callable[[nodes.Block], object], damage_in: Damage) -> None:
    """A schedule takes no attributes, so the class's methods are wrapped."""

    def problems(
        method: Callable[..., Any], trial: Schedule, args: Any, kwargs: Any
    ) -> Iterator[str]:
        try:
            made = method(trial, *args, **kwargs)
        except RuntimeError as error:
            if isinstance(error, ScheduleError) or "scope mismatch" not in str(error):
                raise
            yield f"a kernel's buffer must keep its scope; {_FIX}"
            return
        yield from (f"{d.message}; {d.help}" for f in _functions(trial) for d in damage_in(f))
        if method.__name__ == "cache_write" and _is_larger_than_its_array(trial.get(made)):
            yield f"the cache would be copied beyond the end of its array; {_FIX}"
        if "cache_" in method.__name__ and any(map(_has_stray_size, _functions(trial))):
            yield f"the cache's size would depend on a loop that is not around it; {_FIX}"
        if method.__name__ == "reverse_compute_at":
            moved = args[0] if args else kwargs["block"]
            block = trial.get(trial.get_sblock(moved) if isinstance(moved, str) else moved)
            if any(map(is_ours, nodes.find_all(block, nodes.Block))) and _runs_early(trial, block):
                yield "there only a part of a tile's input is ready; choose a loop further out"

    def refusing(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def tried(sch: Schedule, *args: Any, **kwargs: Any) -> Any:
            blocks = (b for f in _functions(sch) for b in nodes.find_all(f.body, nodes.Block))
            if any(map(is_ours, blocks)) and (trial := _copy_of(sch)):
                for problem in problems(method, trial, args, kwargs):
                    raise ScheduleError(f"`{method.__name__}` after `tensorize`: {problem}")
            return method(sch, *args, **kwargs)

        return tried

    for name in _UNSAFE:
        setattr(Schedule, name, refusing(getattr(Schedule, name)))


def _copy_of(sch: Schedule) -> Schedule | None:
    """TVM's own `tensorize` leaves a schedule that it cannot copy. Then only `build` checks."""
    try:
        return sch.copy()
    except RuntimeError:
        return None


def _functions(sch: Schedule) -> list[nodes.PrimFunc]:
    return [f for f in sch.mod.functions.values() if isinstance(f, nodes.PrimFunc)]


def _is_larger_than_its_array(copy: nodes.Block) -> bool:
    """TVM sizes a cache by all of a block's tiles, even those that lie wholly beyond the array."""
    reader, shapes = Reader(), (copy.reads[0].source.shape, copy.writes[0].source.shape)
    try:
        excesses = [reader.index(ours) - reader.index(theirs) for ours, theirs in zip(*shapes)]
    except Unsupported:
        return False
    return any(np.any(p.evaluate(dict.fromkeys(p.symbols, _SAMPLE_SIZES)) > 0) for p in excesses)


def _has_stray_size(function: nodes.PrimFunc) -> bool:
    """Whether the length of a loop or a buffer depends on a loop that is not around it."""

    def strays(stmt: nodes.Stmt, others: set[nodes.Var]) -> bool:
        sizes = [stmt.extent] if isinstance(stmt, nodes.For) else []
        if isinstance(stmt, nodes.Block):
            sizes = [size for buffer in stmt.alloc_buffers for size in buffer.shape]
        if any(others.intersection(nodes.find_all(size, nodes.Var)) for size in sizes):
            return True
        inside = others - {stmt.loop_var} if isinstance(stmt, nodes.For) else others
        return any(strays(child, inside) for child in nodes.statements_in(stmt))

    loops = nodes.find_all(function.body, nodes.For)
    return strays(function.body, {loop.loop_var for loop in loops})


def _runs_early(sch: Schedule, block: nodes.Block) -> bool:
    """Whether TVM, asked afresh, fails to prove that each tile runs once, with all of its input."""
    state = ScheduleState(sch.mod)
    flags = state._get_cached_flags(state.get_sref(block))
    return not (flags.affine_binding and flags.region_cover)
