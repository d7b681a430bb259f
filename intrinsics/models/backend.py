"""The back end: from Relax operators to calls of scheduled PrimFuncs."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

from ..target.cpu import Cpu, resolve_target
from ..tvm_ir import nodes
from ..tvm_ir.relax.passes import tvm_failures_explained
from ..tvm_ir.relax.rewriting import operators_in, rewrite, with_outputs_apart
from ..tvm_ir.relax.sizes import ranges_in
from .passes.four_bits import widen
from .passes.fusion import fuse_and_trace, schedule_functions
from .passes.partition import partition
from .passes.simplify import simplify
from .place.ahead import Survey, plan_ahead
from .place.chains import inner_layers
from .place.custom import UserKernels
from .place.functions import Plans
from .place.placement import KernelSelector
from .report import ModelReport, without_absorbed

Progress = Callable[[str], None]


def offload(mod: Any, *, target: Any = None, intrinsics: Iterable[Any] = ()) -> Any:
    """`mod` with its operators on validated kernels, for `tvm.compile` with the same `target`.

    `intrinsics` are names or `Intrinsic`s that take priority over the shipped kernels. One that
    fits no operator gives a warning, and one that is faulty raises `ValidationError`.
    """
    if not isinstance(mod, nodes.IRModule):
        raise TypeError(f"expected a Relax module, not {type(mod).__name__}")
    module, report = lower_module(mod, resolve_target(target), intrinsics)
    for line in report.remarks:
        warnings.warn(line, stacklevel=2)
    return module


@tvm_failures_explained()
def lower_module(
    module: Any,
    cpu: Cpu,
    intrinsics: Iterable[Any],
    use_kernels: bool = True,
    progress: Progress = lambda step: None,
) -> tuple[Any, ModelReport]:
    user = UserKernels(intrinsics if use_kernels else (), cpu)
    ranges = ranges_in(module["main"]) if "main" in module else {}
    progress("Simplifying the graph")
    module = simplify(module)
    is_quantised, module = "round" in operators_in(module), partition(module)
    plans = Plans(cpu, ranges, is_quantised)
    inner = inner_layers(module, cpu) if use_kernels else set()
    if use_kernels:
        survey = Survey(cpu, ranges, is_quantised)
        rewrite(module, KernelSelector(survey, UserKernels((), cpu), inner, True, lambda _: None))
        plan_ahead(survey.requests, plans, progress)
    selector = KernelSelector(plans, user, inner, use_kernels, progress)
    module = rewrite(module, selector)
    module = rewrite(module, widen) if "call_pure_packed" in operators_in(module) else module
    progress("Fusing the other operators")
    module, steps = fuse_and_trace(module, cpu)
    module = with_outputs_apart(schedule_functions(module, cpu))
    remarks = tuple(f"`{name}` was not used: {why}" for name, why in user.unused.items())
    return module, ModelReport(without_absorbed(selector.placements, steps), remarks, steps)
