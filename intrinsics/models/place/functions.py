"""The tensorized functions of one module. Layers that repeat share one, and are validated once."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...check.probes.probed import sharing_probes
from ...diagnostics import ValidationError
from ...ops.families import Planner
from ...ops.plan import UNBOUNDED, Extent, Plan
from ...symbolic.bounds import interval
from ...target.cpu import Cpu
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.nodes import OPAQUE
from ...tvm_ir.relax.rewriting import Graph
from ...tvm_ir.relax.sizes import Size

Request = tuple[Hashable, Planner]  # a spec, and what plans it


class NoKernel(Exception):
    """Why an operator is left to TVM's loops."""


@dataclass(frozen=True)
class Lowered:
    value: Any
    kernels: tuple[str, ...]


@dataclass
class Plans:
    cpu: Cpu
    ranges: Mapping[str, tuple[int, int]]  # of the sizes of which something is known, by name
    is_quantised: bool
    _planned: dict[Request, Plan | str] = field(default_factory=dict)

    def extent_of(self, size: Size) -> Extent:
        if isinstance(size, int):
            return size
        ranges = {sym: self.ranges.get(sym.name, (0, math.inf)) for sym in size.symbols}
        least, most = interval(size, ranges)
        return range(int(max(least, 0)), int(min(max(most, 1) + 1, UNBOUNDED)))

    def get(self, spec: Hashable, planner: Planner) -> Plan:
        """Raises `NoKernel`."""
        if (key := (spec, planner)) not in self._planned:
            try:
                with sharing_probes():
                    self._planned[key] = planner(spec, self.cpu.target)
            except ValueError as error:
                self._planned[key] = str(error)
            except ValidationError as error:
                self._planned[key] = f"the kernel was refused: {first_error(error.report)}"
        found = self._planned[key]
        if isinstance(found, str):
            raise NoKernel(found)
        return found


def call_schedule(graph: Graph, schedule: Any, name: str, arguments: list[Any], result: Any) -> Any:
    return call_function(graph, schedule.mod["main"], name, arguments, result)


def call_function(graph: Graph, function: Any, name: str, arguments: list[Any], result: Any) -> Any:
    """Emit a call whose result has the type `result`. The builder keeps one of equal functions."""
    function = function.without_attr("global_symbol").with_attr(OPAQUE)
    return graph.emit(relax.call_tir(graph.builder.add_func(function, name), arguments, result))


def first_error(report: Any) -> str:
    return next(f"[{d.code}] {d.message}" for d in report.diagnostics if d.severity == "error")
