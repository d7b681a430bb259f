"""All the checks of one kernel at one place in a schedule, in order of cost."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..check.evidence import Evidence
from ..check.kernel import Compiled, Kernel, compile_kernel
from ..check.runner import Job
from ..check.runs import Outcome, run_sites
from ..check.static import linkage
from ..check.static.demands import Demand
from ..check.static.verdict import Verdict, best_verdict
from ..declare import registry
from ..declare.intrinsic import Intrinsic
from ..diagnostics import NOT_EXECUTED, Location, Refusal, Report, finding, watch
from ..match.tile import Workload, read_workload
from ..symbolic.expr import Unsupported
from ..target.cpu import resolve_target
from ..tvm_ir import nodes
from ..tvm_ir.nodes import is_parallel
from ..tvm_ir.read_nest import Handles, ancestors, read_nest
from .layout import read_layouts
from .options import Options
from .record import Claim, Record


@dataclass(frozen=True)
class Splice:
    """All that it takes to put a checked call into the schedule that it was checked in."""

    record: Record
    compiled: Compiled
    handles: Handles


@dataclass(frozen=True)
class Examination:
    report: Report
    intrinsic: Intrinsic | None = None
    splice: Splice | None = None  # if there is no error
    undecided: tuple[Demand, ...] = ()  # the splice tests these at run time


def examine(
    sch: nodes.Schedule,
    loop: nodes.LoopRV,
    wanted: str | Intrinsic,
    options: Options,
    where: Location,
) -> Examination:
    """It changes nothing, raises no finding, and tells nobody."""
    cpu, report, intrinsic = resolve_target(options.target), Report(), None
    try:
        intrinsic = registry.choose(wanted, cpu, where)
        report = Report((), (intrinsic.chosen_for(cpu),))
        compiled = compile_kernel(intrinsic, cpu, will_run=options.check == "full")
        kernel = compiled.kernel
        report += Report(tuple(linkage.check_program(kernel)))
        sref = sch.get_sref(loop)
        function = function_of(sch, sref)
        workload, handles = _read(function, sref, kernel, where)
        with layouts_readable(kernel, where):
            layouts = read_layouts(function, sref.stmt, workload, handles)
        scalars = options.given(intrinsic)
        verdict = best_verdict(kernel, workload, layouts, scalars, options.tails, where)
    except Refusal as refusal:
        return Examination(report + refusal.report + NOT_EXECUTED, intrinsic)
    parallel = next((stmt.loop_var.name for stmt in ancestors(sref) if is_parallel(stmt)), None)
    if workload.nest.parallel_inside:
        message = f"`{kernel.name}` replaces a parallel loop, and will run on one thread"
        fix = "tensorize at a loop inside the parallel one"
        report += Report((finding("lost-parallelism", where, message, fix, severity="warning"),))
    report += Report(tuple(linkage.check_state(kernel, parallel)))
    report, record = conclude(verdict, report, options, where, lambda: compiled)
    if record and record.evidence.races:
        report += Report((linkage.check_race(kernel, parallel),))
    splice = Splice(record, compiled, handles) if record and report.ok else None
    return Examination(report, intrinsic, splice, verdict.undecided)


def published(examination: Examination) -> Examination:
    """Show it to whoever watches. A trial that the user did not ask for is not shown."""
    if examination.intrinsic:
        watch.used(examination.intrinsic)
    watch.collect(examination.report)
    return examination


def conclude(
    verdict: Verdict,
    report: Report,
    options: Options,
    where: Location,
    compiled: Callable[[], Compiled],
) -> tuple[Report, Record | None]:
    """Check the calls of the roles in use and, if nothing is wrong so far, run them."""
    kernel = verdict.setting.kernel
    faults, sound = linkage.check_roles(kernel, verdict.usage.roles)
    # Call sites judged against a prototype that the call does not fit would only add noise.
    unsound = any(fault.severity == "error" for fault in faults)
    findings = [d for d in verdict.diagnostics if not (unsound and d.code == "signature-mismatch")]
    report += Report((*faults, *findings), verdict.coverage)
    if not report.ok:
        return report + NOT_EXECUTED, None
    claim = Claim(
        setting=verdict.setting,
        usage=verdict.usage,
        guards=verdict.guards,
        pins=verdict.pins,
        check=options.check,
        seed=int(options.seed),
        timeout=float(options.timeout),
        where=where,
        edges=verdict.edges,
    )
    if claim.check == "static":
        outcome = Outcome((), Evidence.of_no_run(kernel, '`check` is "static"', was_to_run=False))
    else:
        job = Job(
            sites=verdict.sites,
            usage=verdict.usage,
            roles=sound,
            free=verdict.free,
            has_more_sites=verdict.has_more_sites,
            seed=claim.seed,
            timeout=claim.timeout,
        )
        outcome = run_sites(compiled, kernel, claim.digest, job)
    report += outcome.report(kernel)
    return report, Record(claim, outcome.evidence) if report.ok else None


@contextmanager
def layouts_readable(kernel: Kernel, where: Location) -> Iterator[None]:
    try:
        yield
    except Unsupported as error:
        what, *cure = error.args
        message = f"`{kernel.name}` takes a temporary whose layout, as TVM will make it, has {what}"
        usual = "split run-time sizes with `factors=[None, n]`, so that a tile's size is a number"
        fix = cure[0] if cure else usual
        raise Refusal(finding("stride-mismatch", where, message, fix)) from None


def function_of(sch: Any, sref: Any) -> Any:
    *_, root = ancestors(sref)
    functions = (f for f in sch.mod.functions.values() if isinstance(f, nodes.PrimFunc))
    return next(
        f
        for f in functions
        if isinstance(f.body, nodes.BlockRealize) and f.body.block.same_as(root)
    )


def _read(function: Any, sref: Any, kernel: Kernel, where: Location) -> tuple[Workload, Handles]:
    try:
        nest, handles = read_nest(function, sref)
        return read_workload(nest, len(kernel.contract.description.results)), handles
    except Unsupported as what:
        message = f"`{kernel.name}` cannot replace these loops, which hold {what}"
        fix = "move that to a stage of its own, outside the loop that is tensorized"
        note = f"`{kernel.name}` computes {kernel.contract.typed.description}"
        raise Refusal(finding("compute-mismatch", where, message, fix, note)) from None
