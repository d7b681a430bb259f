"""Running the finished code and its twin on samples, until every kernel has been compared."""

from __future__ import annotations

import math
import signal
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import ml_dtypes
import numpy as np

from ...check.sandbox.launch import CannotRun
from ...diagnostics import Location, Refusal, finding
from ...symbolic.numeric import is_float
from ...target.cpu import Cpu
from ...tvm_ir import nodes
from ...tvm_ir.codegen import compile_functions, unoptimised
from ..record import records_in
from ..runtime.code import FreshCode, SharedObject
from ..runtime.parameters import Parameter
from ..splice import without_kernels
from .arguments import Argument, Data, Signature, Sizes, Tensor
from .probes import calls_in, with_probes
from .process import Result, Runner, Status
from .reference import Reference
from .work import Work, work_of

# In the units of `Work.cost`, of which a core does about 5e10 in a second.
_MOST_WORK, _MOST_EMULATED_WORK, _MOST_SAMPLED_WORK = 2e11, 1e8, 2e8
_UNOPTIMISED_ITERATIONS = 1e7  # up to here, optimising the twin takes longer than running it
_LATER_STEPS = (
    "undo the schedule steps that follow `tensorize` one by one, to find the one at fault; if "
    "there are none, mark the kernel `__attribute__((noinline))`, and look for undefined behaviour"
)


class _Unusable(Exception):
    """The function fails on this sample, and no kernel can be blamed for it."""


@dataclass(frozen=True)
class _Sample:
    sizes: Sizes
    kind: Data
    arguments: list[Argument]
    work: Work

    def __str__(self) -> str:
        sizes = "".join(f", {variable.name}={size}" for variable, size in self.sizes.items())
        return f"it ran on {self.kind.name}{sizes}"


@dataclass
class _Progress:
    """Sets of probes, by number."""

    reached: set[int] = field(default_factory=set)
    called: set[int] = field(default_factory=set)  # whose kernel ran
    confirmed: set[int] = field(default_factory=set)  # by a comparison that could have failed


class Trial:
    """`run` raises `Refusal` for a fault and `CannotRun` if nothing could be run."""

    def __init__(
        self,
        module: nodes.IRModule,
        name: str,
        parameters: Sequence[Parameter | None],
        cpu: Cpu,
        code: SharedObject,
        runner: Runner,
        where: Location,
        constants: Sequence[np.ndarray],
    ) -> None:
        self._module, self._cpu, self._code = module, cpu, code
        self._runner, self._where, self._function = runner, where, module[name]
        self._symbol = str(self._function.attrs["global_symbol"])
        self._signature = Signature(self._function, parameters, constants)
        self._records = records_in(module.functions.values())
        self._plain = without_kernels(self._function)
        self._twin, self._probes = with_probes(module)
        self._references = [[Reference(p, stage) for stage in p.stages] for p in self._probes]
        self._twins: dict[bool, SharedObject] = {}
        self._progress = _Progress()
        self._seed = max(record.claim.seed for record in self._records)

    def run(self) -> list[tuple[int, str]]:
        """The kernel blocks that could not be compared, by number, each with the reason."""
        runs, obstacle = 0, "no sample of its sizes is small enough to run"
        for group in self._signature.size_groups():
            if runs >= 2 and not self._left_out():
                break
            try:
                runs += self._run_first_affordable(group)
            except _Unusable as reason:
                obstacle = str(reason)
        if not runs:
            raise CannotRun(obstacle)
        return self._left_out()

    def _left_out(self) -> list[tuple[int, str]]:
        progress, found = self._progress, []
        for number in range(len(self._probes)):
            if number in progress.called - progress.confirmed:
                reason = "on each kind of data its inputs were outside its domain or not finite, "
                found.append((number, reason + "or its results were 0 or too inexact to tell by"))
            elif number not in progress.reached:
                found.append(
                    (number, "the entry function did not reach it, or its tile is too large")
                )
            elif number not in progress.called and self._signature.variables:
                found.append((number, "no sample of the run-time sizes met its demands"))
        return found

    def _run_first_affordable(self, group: list[Sizes]) -> bool:
        limit = _MOST_EMULATED_WORK if self._cpu.obstacle() else _MOST_WORK
        for sizes in group:
            work = work_of(self._plain, sizes)
            if work.cost <= (min(limit, _MOST_SAMPLED_WORK) if sizes else limit):
                return self._run_kinds(sizes, work)
        if not sizes:
            steps = f"{work.in_kernels + work.in_loops:.2g} steps"
            raise CannotRun(f"its {steps} are too many" + " for qemu" * bool(self._cpu.obstacle()))
        return False

    def _run_kinds(self, sizes: Sizes, work: Work) -> bool:
        problems, kinds = [], self._signature.kinds
        for kind in kinds:
            if (arguments := self._signature.arguments(sizes, kind, self._seed)) is None:
                return False
            try:
                self._run_sample(_Sample(sizes, kind, arguments, work))
            except _Unusable as problem:
                problems.append(problem)
                continue
            if self._progress.called <= self._progress.confirmed:
                break
        if len(problems) == len(kinds):
            raise problems[0]
        return True

    def _run_sample(self, sample: _Sample) -> None:
        shipped = self._passing(self._code, sample)
        is_inlined = any(record.kernel.program.inlined for record in self._records)
        iterations = sample.work.in_loops + (sample.work.in_kernels if is_inlined else 0)
        is_optimised = iterations > _UNOPTIMISED_ITERATIONS
        twin = self._passing(self._twin_code(is_optimised), sample)
        self._compare_calls(twin, sample)
        difference = self._difference(shipped, twin, sample)
        if difference and not is_optimised:  # it may fuse other multiplications with their sums
            twin = self._passing(self._twin_code(True), sample)
            self._compare_calls(twin, sample)
            difference = self._difference(shipped, twin, sample)
        if difference:
            message = f"the built function is wrong: {difference}"
            note = "each kernel was right in a copy of the function that notes its tiles"
            raise Refusal(
                finding("wrong-result", self._where, message, _LATER_STEPS, note, str(sample))
            )

    def _compare_calls(self, twin: Result, sample: _Sample) -> None:
        progress, rng = self._progress, np.random.default_rng(self._seed)
        for call in calls_in(twin.notes, self._probes):
            comparisons = [each.compare(call, rng) for each in self._references[call.probe]]
            if mismatch := next(filter(None, (each.mismatch for each in comparisons)), None):
                record = self._probes[call.probe].record
                message = f"`{record.kernel.name}` is wrong in the built function: "
                message += mismatch
                fix = _LATER_STEPS
                if record.claim.check == "static":
                    fix = (
                        'tensorize with `check="full"`, which runs the kernel and looks for a cause'
                    )
                raise Refusal(
                    finding("wrong-result", record.claim.where, message, fix, str(sample))
                )
            progress.reached.add(call.probe)
            if call.used_kernel:
                progress.called.add(call.probe)
                if all(each.could_fail for each in comparisons):
                    progress.confirmed.add(call.probe)

    def _difference(self, shipped: Result, twin: Result, sample: _Sample) -> str:
        for number, got in shipped.outputs.items():
            want = twin.outputs[number]
            if np.array_equal(got.view(np.uint8), want.view(np.uint8)):
                continue
            if (is_wrong := _differs(got, want)).any():
                first, name = int(np.argmax(is_wrong)), self._function.params[number].name
                return (
                    f"{is_wrong.sum()} of the {got.size} elements of `{name}` differ; the one "
                    f"at offset {first} is {float(got[first]):.6g}, not {float(want[first]):.6g}"
                )
        return ""

    def _passing(self, code: SharedObject, sample: _Sample) -> Result:
        result = self._call(code, sample)
        if result.status == Status.PASSED:
            return result
        if result.status == Status.NOT_LOADED:
            raise self._unloadable(result.text)
        kind, what = self._failure(result, sample)
        if self._call(self._plain_code, sample).status != Status.PASSED:
            overruns_argument = kind == "out-of-bounds" and result.subject >= 0
            segfaults = result.status == Status.SIGNAL and result.subject == signal.SIGSEGV
            if not ((overruns_argument or segfaults) and self._signature.takes_any_data):
                raise _Unusable(f"on sample data it {what}, and fails without its kernels too")
            fix = "the loops are at fault, as this happens without the kernels too: check the "
            fix += "indices, and the schedule steps that follow `tensorize`"
        elif not self._signature.keeps_to_domains:
            raise _Unusable(f"on sample data, which may leave a kernel's domain, it {what}")
        else:
            fix = _LATER_STEPS
        raise Refusal(finding(kind, self._where, f"the built function {what}", fix, str(sample)))

    def _call(self, code: SharedObject, sample: _Sample) -> Result:
        seconds = max(record.claim.timeout for record in self._records) + sample.work.cost / 1e9
        return self._runner.call(code, self._symbol, sample.arguments, seconds)

    def _failure(self, result: Result, sample: _Sample) -> tuple[str, str]:
        """The diagnostic's code, and what the function did."""
        if result.status == Status.SIGNAL:
            return "crash", f"ends its process ({signal.strsignal(result.subject)})"
        if result.status == Status.EXITED:
            return "crash", f"ends its process, with status {result.subject}"
        if result.status == Status.RAISED:
            return "crash", f"raises an error: {' '.join(result.text.split())}"
        if result.subject < 0:
            return (
                "out-of-bounds",
                f"reaches byte {result.offset} of a temporary, which is outside it",
            )
        tensor, name = sample.arguments[result.subject], self._function.params[result.subject].name
        assert isinstance(tensor, Tensor)
        element, count = result.offset // tensor.data.itemsize, tensor.data.size
        if 0 <= element < count:
            return "writes-input", f"writes to its input `{name}`, at element {element}"
        return "out-of-bounds", f"reaches element {element} of `{name}`, which has {count}"

    def _unloadable(self, reason: str) -> Exception:
        symbol = reason.rpartition(" ")[2]
        for record in self._records:
            if symbol in record.kernel.program.names.values():
                message = f"TVM has left `{record.kernel.name}` out of the built function"
                fix = "mark the kernel `__attribute__((noinline))`, so that TVM need not inline it"
                return Refusal(finding("missing-symbol", record.claim.where, message, fix))
        return CannotRun(f"it cannot be loaded outside this process ({reason.partition(': ')[2]})")

    def _twin_code(self, is_optimised: bool) -> SharedObject:
        if is_optimised not in self._twins:
            self._twins[is_optimised] = self._compiled(self._twin, is_optimised)
        return self._twins[is_optimised]

    @cached_property
    def _plain_code(self) -> SharedObject:
        functions = {v: without_kernels(f) for v, f in self._module.functions.items()}
        return self._compiled(nodes.IRModule(functions, attrs=self._module.attrs), True)

    def _compiled(self, module: nodes.IRModule, is_optimised: bool) -> SharedObject:
        target = self._cpu.target if is_optimised else unoptimised(self._cpu.target)
        compiled = compile_functions(module, target)
        return FreshCode([compiled], self._module.functions.values(), self._cpu).linked


def _differs(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """The same operations ran on both sides, but LLVM may have contracted them otherwise."""
    if not is_float(got.dtype.name):
        gap = np.maximum(np.abs(got.astype(float) - want.astype(float)), got != want)
        # Rounded from a real number, an element in very many may go the other way.
        return gap > (np.count_nonzero(gap) * 1000 < gap.size)
    precision = math.sqrt(ml_dtypes.finfo(got.dtype).eps)
    got, want = got.astype(float), want.astype(float)
    typical = np.median(np.abs(finite)) if (finite := want[np.isfinite(want)]).size else 0
    return ~np.isclose(got, want, precision, precision * typical, equal_nan=True)
