"""Loops, branches and stores, over a frame's variables."""

from collections.abc import Callable, Sequence

import numpy as np

from ...symbolic.bounds import Axis, greatest, interval
from ...symbolic.expr import TRUE, Array, Expr, Load, Op, decide
from ...symbolic.poly import ZERO, Poly, apply, poly
from ...tvm_ir import nodes
from ..layout import STACK_LIMIT
from .frame import Frame


def sequence(statements: Sequence[nodes.Stmt]) -> nodes.Stmt:
    flat = [part for statement in statements for part in nodes.stmt_list(statement)]
    return nodes.SeqStmt(flat) if len(flat) > 1 else flat[0] if flat else nodes.Evaluate(0)


def when(
    frame: Frame, conditions: Sequence[Expr], then: nodes.Stmt, otherwise: nodes.Stmt | None = None
) -> nodes.Stmt:
    condition = decide(Op("and", tuple(conditions), "bool"), frame.workload.nest.ranges)
    if condition == TRUE:
        return then
    return nodes.IfThenElse(frame.writer.value(condition), then, otherwise)


def loops(
    frame: Frame,
    axes: Sequence[Axis],
    write_body: Callable[[], nodes.Stmt],
    dtype: str | None = None,
) -> nodes.Stmt:
    writer, dtype = frame.writer, dtype or frame.index_type
    variables = [nodes.Var(axis.sym.name, dtype) for axis in axes]
    writer.variables |= {axis.sym: variable for axis, variable in zip(axes, variables)}
    body = write_body()
    for axis, variable in reversed(list(zip(axes, variables))):
        start, extent = writer.index(ZERO, dtype), writer.index(axis.extent, dtype)
        body = nodes.For(variable, start, extent, nodes.ForKind.SERIAL, body)
    return body


def store(frame: Frame, target: Load, value: Expr) -> nodes.Stmt:
    buffer, indices = frame.element(target)
    return nodes.BufferStore(buffer, nodes.cast(frame.writer.value(value), target.dtype), indices)


def allocate_flat(frame: Frame, array: Array, size: Poly) -> None:
    """At least `size` elements, aligned to 64 bytes."""
    nest = frame.workload.nest
    largest = interval(size, nest.ranges)[1]
    # A bound that rests on the range of a run-time size is far too large to allocate.
    if largest < (2**22 if nest.parameters else 2**31 - 1):
        size = poly(int(largest))
    else:  # and TVM would take that bound, for a size that changes with the loops
        size = greatest(size, nest.outer, nest.ranges)
    # Only from this size on does TVM take it from its pool, which aligns to 64 bytes.
    least = STACK_LIMIT // np.dtype(array.dtype).itemsize
    if array not in frame.private:
        frame.allocate(array, [apply("max", size, least)])


def assertion(holds: nodes.Expr, message: str, is_written: bool) -> nodes.Stmt:
    """TVM may drop the error of a parallel loop, so the message can go to stderr too."""
    if is_written:
        line = f"error: {message}\n"
        length = nodes.const(len(line.encode()), "int64")
        written = nodes.call_extern("int64", "write", 2, line, length)
        holds = nodes.if_then_else(holds, True, written < -1)
    # The Python signature names the first two arguments the other way round.
    return nodes.AssertStmt(holds, nodes.StringImm("RuntimeError"), [nodes.StringImm(message)])
