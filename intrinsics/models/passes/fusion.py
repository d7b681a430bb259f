"""Turning the operators that have no kernel into few, scheduled PrimFuncs."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...library.tiles import tiles_for
from ...target.cpu import Cpu, resolve_target
from ...tuning.loops import schedule_loops
from ...tvm_ir import nodes
from ...tvm_ir.nodes import te
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax import origins, passes
from ...tvm_ir.relax.building import run_once
from ...tvm_ir.relax.tensors import (
    dtype_of,
    is_constant,
    is_static,
    operator_of,
    scalar_of,
    shape_of,
    tensor_arguments,
)
from ..report import Step
from .floats import with_infinite_starts, with_nan_kept


def fuse(module: nodes.IRModule, cpu: Cpu) -> nodes.IRModule:
    return passes.without_dead_code(passes.fused(_legalized(module, cpu)))


def fuse_and_trace(module: nodes.IRModule, cpu: Cpu) -> tuple[nodes.IRModule, tuple[Step, ...]]:
    """Also the calls that `main` then makes, each with the names of its operators."""
    if "main" not in module:
        return fuse(module, cpu), ()
    legal = _legalized(module, cpu)
    marked = origins.with_names_as_attributes(legal, origins.operator_names(module["main"]))
    fused = passes.fused(legal)
    steps = map(
        Step, origins.called_functions(fused), origins.names_by_call(passes.grouped(marked))
    )
    return passes.without_dead_code(fused), tuple(steps)


def _legalized(module: nodes.IRModule, cpu: Cpu) -> nodes.IRModule:
    own: dict[str, Callable[..., Any]] = {
        "relax.concat": _concat,
        "relax.divide": partial(_without_literals, relax.topi.divide, lambda x: x == 0),
        "relax.multiply": partial(_without_literals, relax.topi.multiply, lambda x: x == 0),
        "relax.power": partial(_without_literals, relax.topi.power, lambda x: x >= 3),
        "relax.round": _round,
    }
    return passes.legalized(module, cpu.target, own)


def evaluate(module: nodes.IRModule, arguments: Sequence[np.ndarray]) -> np.ndarray:
    """The result of `main`, from the same loops as would run in a model."""
    cpu = resolve_target("llvm")
    return run_once(schedule_functions(fuse(module, cpu), cpu), arguments)


def _without_literals(
    define: Callable[..., te.Tensor], is_unsafe: Callable[[float], bool], builder: Any, call: Any
) -> Any:
    """TVM writes a scalar constant as a literal, and then takes liberties with some.

    It drops the NaN of `inf * 0` and `0 / 0`, refuses `x / 0`, and logs a warning for `x ** 3`.
    """
    numbers = [scalar_of(x) for x in call.args if is_constant(x)]
    if any(number is not None and is_unsafe(number) for number in numbers):
        return builder.call_te(define, *call.args, primfunc_name_hint=operator_of(call))
    return call.op.get_attr("FLegalize")(builder, call)


def _round(builder: Any, call: Any) -> Any:
    """TVM's own is `nearbyint`, which is not vectorised. Its `round` takes ties to even too."""
    if "float" not in dtype_of(call):
        return call.args[0]

    def rounded(x: te.Tensor) -> te.Tensor:
        return te.compute(x.shape, lambda *at: te.round(x(*at)), tag="elemwise")

    return builder.call_te(rounded, call.args[0], primfunc_name_hint="round")


def _concat(builder: Any, call: Any) -> Any:
    """Along the last axis, join whole runs: a choice of source within a vector makes it scalar."""
    parts = tensor_arguments(call)
    if len(parts) > 1 and is_static(call) and call.attrs.axis in (-1, call.ty.ndim - 1):
        widths = [shape_of(part)[-1] for part in parts]
        if (run := math.gcd(*widths)) >= 4:
            runs = [relax.op.reshape(x, (-1, width // run, run)) for x, width in zip(parts, widths)]
            joined = builder.emit_te(relax.topi.concatenate, [builder.emit(x) for x in runs], 1)
            return relax.op.reshape(joined, shape_of(call))
    return call.op.get_attr("FLegalize")(builder, call)


def schedule_functions(module: Any, cpu: Cpu) -> Any:
    lanes = tiles_for(cpu).lanes
    for variable, function in module.functions_items():
        if isinstance(function, nodes.PrimFunc) and relax.SCHEDULED not in function.attrs:
            module[variable] = _finished(function, lanes)
    return module


def _finished(function: nodes.PrimFunc, lanes: int) -> nodes.PrimFunc:
    """A schedule must see TVM's own reducers, so their meaning is put right afterwards."""
    function = with_nan_kept(with_infinite_starts(schedule_loops(function, lanes)))
    return function.with_attr(relax.SCHEDULED, True)
