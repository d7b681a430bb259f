"""Running operators on the user's own intrinsics, wherever those match."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ...declare import registry
from ...declare.intrinsic import Intrinsic
from ...diagnostics import caller
from ...schedule.constants import with_first
from ...schedule.finishing import finished
from ...symbolic.expr import Load, loads
from ...target.cpu import Cpu
from ...tuning.task import NoFit, make_task
from ...tvm_ir import nodes
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.passes import canonical
from ...tvm_ir.relax.rewriting import Graph, bindings_of, substitute
from ...tvm_ir.relax.tensors import (
    array_of,
    constant,
    is_constant,
    is_static,
    operator_of,
    shape_of,
    tensor_arguments,
)
from ..passes.fusion import fuse
from .functions import Lowered, call_function, first_error

Chain = Sequence[tuple[Any, Any]]  # variables with the calls that they hold, each feeding the next


@dataclass(frozen=True)
class Fit:
    """A tensorized schedule and its kernel; or, if a kernel nearly fitted, why it did not."""

    schedule: Any = None
    kernel: str = ""
    reason: str = ""


class UserKernels:
    def __init__(self, intrinsics: Iterable[Any], cpu: Cpu) -> None:
        given = [intrinsics] if isinstance(intrinsics, str | Intrinsic) else intrinsics
        self._cpu, self._where = cpu, caller()
        self._intrinsics = [registry.choose(wanted, cpu, self._where) for wanted in given]
        self._fits: list[tuple[nodes.PrimFunc, list[int], Fit]] = []
        self._misses = {i.name: "no operator computes what it describes" for i in self._intrinsics}
        self._used: set[str] = set()

    @property
    def unused(self) -> dict[str, str]:
        """The intrinsics that ran nothing, each with the reason."""
        return {name: why for name, why in self._misses.items() if name not in self._used}

    def fit(self, chain: Chain) -> Fit:
        if not self._intrinsics or (found := _as_one_function(chain, self._cpu)) is None:
            return Fit()
        return self._fit(*found)

    def lower(self, graph: Graph, chain: Chain) -> Lowered | None:
        if not self._intrinsics or (found := _as_one_function(chain, self._cpu)) is None:
            return None
        if (fit := self._fit(*found)).schedule is None:
            return None
        self._used.add(fit.kernel)
        name = operator_of(chain[0][1]).rpartition(".")[2]
        function, arguments = self._finished(fit.schedule.mod["main"], found[1])
        y = call_function(graph, function, name, arguments, chain[-1][1].ty)
        return Lowered(y, (fit.kernel,))

    def _finished(
        self, function: nodes.PrimFunc, arguments: list[nodes.Expr]
    ) -> tuple[nodes.PrimFunc, list[nodes.Expr]]:
        """With its weights packed once, and the arguments that it then takes."""
        given = dict(zip(function.params, arguments))
        weights = {param: array_of(x) for param, x in given.items() if is_constant(x)}
        final = finished(with_first(function, weights), self._cpu, "full")
        made = {p: constant(array) for p, array in final.arrays.items() if p not in given}
        return final.function, [(given | made)[p] for p in final.function.params[:-1]]

    def _fit(self, function: nodes.PrimFunc, arguments: list[nodes.Expr]) -> Fit:
        places = [place for place, argument in enumerate(arguments) if is_constant(argument)]
        for known, known_places, fit in self._fits:
            if places == known_places and nodes.structural_equal(known, function):
                return fit
        fit = Fit()
        for intrinsic in self._intrinsics:
            attempt = self._try(function, intrinsic, [function.params[p].name for p in places])
            fit = attempt if attempt.schedule is not None or not fit.reason else fit
            if fit.schedule is not None:
                break
        self._fits.append((function, places, fit))
        return fit

    def _try(self, function: Any, intrinsic: Intrinsic, constants: list[str]) -> Fit:
        if len(intrinsic.contract.description.operands) != len(function.params):
            return Fit()
        try:
            task = make_task(
                nodes.IRModule({"main": function}), intrinsic, self._cpu, constants, self._where
            )
        except NoFit as miss:
            if all(d.code == "compute-mismatch" for d in miss.report.diagnostics):
                return Fit()
            self._misses[intrinsic.name] = first_error(miss.report)
            return Fit(reason=self._misses[intrinsic.name])
        # A kernel that took only a part of the chain would keep the rest from the shipped ones.
        fit, _ = task.by_rule[-1]
        if fit.has_consumer or task.sites[1:]:
            return Fit()
        if _needs_a_window(intrinsic, [operand.load for operand in fit.operands]):
            self._misses[intrinsic.name] = "a matrix tile serves only 1x1 convolutions"
            return Fit()
        return Fit(task.tensorized(task.by_rule)[0], intrinsic.name)


def _needs_a_window(intrinsic: Intrinsic, accesses: Sequence[Load]) -> bool:
    """A product could take a convolution a tap at a time, in place of kernels made for it."""

    def has_window(accesses: Iterable[Load]) -> bool:
        return any(len(index.symbols) > 1 for load in accesses for index in load.indices)

    own = loads(intrinsic.contract.description.everything)
    return len(accesses) > 2 and has_window(accesses) and not has_window(own)


def _as_one_function(chain: Chain, cpu: Cpu) -> tuple[Any, list[Any]] | None:
    """The chain as TVM would compute it in one PrimFunc, and that function's arguments."""
    if not isinstance(chain[-1][1].ty, relax.TensorType) or not is_static(chain[0][1]):
        return None
    inner = {variable for variable, _ in chain}
    operands = (x for _, call in chain for x in tensor_arguments(call) if x not in inner)
    arrays = dict.fromkeys(x for x in operands if not is_constant(x) or shape_of(x))
    # The rule knows the constants by their names.
    parameters = {x: relax.Var(f"x{place}", x.ty) for place, x in enumerate(arrays)}
    builder, values = relax.BlockBuilder(), dict(parameters)
    with builder.function("main", list(parameters.values())):
        with builder.dataflow():
            for variable, call in chain:
                values[variable] = builder.emit(substitute(call, values))
            result = builder.emit_output(values[chain[-1][0]])
        builder.emit_func_output(result)
    module = fuse(canonical(builder.get()), cpu)
    calls = [binding.value for binding in bindings_of(module["main"])]
    if len(calls) != 1 or operator_of(calls[0]) != "call_tir":
        return None
    actual = dict(zip(module["main"].params, parameters))
    return module[calls[0].args[0]], [actual.get(x, x) for x in calls[0].args[1].fields]
