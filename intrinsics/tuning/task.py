"""A function with the kernels that fit it, and the schedules that can be made of them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..check.kernel import compile_kernel
from ..declare import registry
from ..declare.intrinsic import Intrinsic
from ..diagnostics import Location, Refusal, Report, ValidationError, finding
from ..library.tiles import tiles_for
from ..schedule.api import tensorize
from ..schedule.examine import examine, published
from ..schedule.options import Options
from ..schedule.traces import KEY, Request
from ..target.caches import cache_sizes
from ..target.cpu import Cpu
from ..tvm_ir import nodes
from ..tvm_ir.nodes import Schedule, ScheduleError
from ..tvm_ir.threads import thread_count
from .arranging import Choice, Factor, arrange
from .fitting import Fit, fits
from .loops import has_root_block, is_plain
from .rule import Machine, plans_by_rule

# From the farthest miss to the nearest. Any other error is a fault of the kernel.
MISFITS = (
    *("compute-mismatch", "dtype-mismatch", "unbound-scalar", "shape-mismatch"),
    *("stride-mismatch", "misaligned", "missing-update"),
)
Wanted = str | Intrinsic | Sequence[str | Intrinsic]


class NoFit(ValidationError):
    """No block can be given to any of the kernels, which may be right all the same."""


@dataclass(frozen=True)
class Task:
    """For each block that gets a kernel, `sites` has those that fit, each with its rule."""

    module: nodes.IRModule
    cpu: Cpu
    machine: Machine
    sites: tuple[tuple[Choice, ...], ...] = ()

    @property
    def by_rule(self) -> tuple[Choice, ...]:
        return tuple(options[0] for options in self.sites)

    def arranged(
        self, choices: Sequence[Choice], **options: Factor
    ) -> tuple[Schedule, list[nodes.LoopRV]]:
        sch = Schedule(self.module, error_render_level="none")
        return sch, arrange(sch, choices, self.machine.lanes, **options)

    def marked(self, choices: Sequence[Choice], **options: Factor) -> Schedule:
        """With annotations where the kernels go, as a replayed trace has."""
        sch, axes = self.arranged(choices, **options)
        for (fit, _), axis in zip(choices, axes):
            kernel = compile_kernel(fit.intrinsic, self.cpu).kernel
            sch.annotate(axis, KEY, str(Request.of(fit.intrinsic, kernel, Options(tails="pad"))))
        return sch

    def tensorized(self, choices: Sequence[Choice], seed: int = 0) -> tuple[Schedule, Report]:
        """Fully validated, at its own call sites."""
        (sch, axes), report = self.arranged(choices), Report()
        for (fit, _), axis in zip(choices, axes):
            report += tensorize(sch, axis, fit.intrinsic, target=self.cpu, tails="pad", seed=seed)
        return sch, report


def make_task(
    module: nodes.IRModule,
    wanted: Wanted,
    cpu: Cpu,
    constants: Collection[str],
    where: Location,
    seed: int = 0,
) -> Task:
    """Each kernel that fits is fully validated. Raises `ValidationError`, such as `NoFit`."""
    listed = (
        list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    )
    if not listed:
        raise ValueError("there is no intrinsic to tune with")
    intrinsics = list(dict.fromkeys(registry.choose(each, cpu, where) for each in listed))
    machine = Machine(cache_sizes(cpu), max(thread_count(), 2), tiles_for(cpu).lanes)
    task, sch = Task(module, cpu, machine), Schedule(module, error_render_level="none")
    sites: list[tuple[Choice, ...]] = []
    misses: dict[Intrinsic, list[Report]] = {intrinsic: [] for intrinsic in intrinsics}
    taken: set[str] = set()
    for block in reversed(_plain_blocks(sch)):  # so that a kernel with an epilogue takes it in
        found = (
            _first_that_works(task, fits(sch, block, each), constants, misses[each], where, seed)
            for each in intrinsics
            if block not in taken
        )
        if options := tuple(
            choice for choice in found if choice and taken.isdisjoint(choice[0].producers)
        ):
            sites.insert(0, options)
            taken.update(name for fit, _ in options for name in fit.producers)
    if not sites:
        raise NoFit(
            sum((_why_not(sch, i, found, cpu, where) for i, found in misses.items()), Report())
        )
    return replace(task, sites=tuple(sites))


def _plain_blocks(sch: Schedule) -> list[str]:
    if not has_root_block(sch.mod["main"]):
        return []
    blocks = sch.get_child_blocks(sch.get_sblock("root"))
    names = [sch.get(block).name_hint for block in blocks]
    return [
        name
        for name, block in zip(names, blocks)
        if names.count(name) == 1 and is_plain(sch, block)
    ]


def _first_that_works(
    task: Task,
    found: Iterable[Fit],
    constants: Collection[str],
    misses: list[Report],
    where: Location,
    seed: int,
) -> Choice | None:
    options = Options(task.cpu, tails="pad", seed=seed)

    def examined(choice: Choice) -> tuple[Report, list[str]]:
        sch, (axis,) = task.arranged([choice])
        examination = examine(sch, axis, choice[0].intrinsic, options, where)
        codes = [d.code for d in examination.report.diagnostics if d.severity == "error"]
        if not set(codes) <= {*MISFITS, "shared-state"}:
            raise ValidationError(published(examination).report)
        return examination.report, codes

    for fit, plan in ((f, p) for f in found for p in plans_by_rule(f, task.machine, constants)):
        try:
            report, codes = examined((fit, plan))
            if "shared-state" in codes:
                report, codes = examined((fit := replace(fit, is_parallel=False), plan))
        except ScheduleError:
            continue
        if not codes:
            return fit, plan
        misses.append(report)
    return None


def _why_not(
    sch: Schedule, intrinsic: Intrinsic, misses: list[Report], cpu: Cpu, where: Location
) -> Report:
    """The nearest miss; where no tiling was even tried, that of each block as it stands."""

    def nearness(report: Report) -> int:
        return max(
            (MISFITS.index(d.code) for d in report.diagnostics if d.code in MISFITS), default=-1
        )

    reports = misses or list(_as_they_stand(sch, intrinsic, cpu, where))
    if len(intrinsic.contract.description.results) > 1 or not reports:
        message = (
            f"`{intrinsic.name}` cannot be placed: that takes a kernel with one result, "
            "and a block that is not empty, in loops of its own"
        )
        fix = "give an unscheduled function, or schedule this one and call `tensorize`"
        return Refusal(finding("compute-mismatch", where, message, fix)).report
    best = max(map(nearness, reports))
    nearest = [report for report in reports if nearness(report) == best]
    return sum(nearest[: 1 if misses else 4], Report())


def _as_they_stand(
    sch: Schedule, intrinsic: Intrinsic, cpu: Cpu, where: Location
) -> Iterator[Report]:
    for block in reversed(_plain_blocks(sch)):
        trial = sch.copy()
        axis = trial.add_unit_loop((trial.get_loops(block) or [trial.get_sblock(block)])[0])
        if not (report := examine(trial, axis, intrinsic, Options(cpu, "static"), where).report).ok:
            yield report
