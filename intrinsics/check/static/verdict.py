"""Judging each binding's call sites against the kernel's demands, and taking the best."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import islice

import numpy as np

from ...declare.contract import Contract
from ...diagnostics import Diagnostic, Location, Refusal, finding
from ...match.binding import Binding
from ...match.edges import Edge
from ...match.mapping import full_length
from ...match.search import bindings, without_outer_loops
from ...match.sites import USUAL_REAL, CallSite, Layouts, Sites, call_sites
from ...match.tile import Workload
from ...symbolic.expr import (
    TRUE,
    Expr,
    Scalar,
    decide,
    equal,
    has_condition,
    substitute,
    symbols,
    walk,
)
from ...symbolic.numeric import evaluate
from ...symbolic.poly import Poly, Sym, in_order
from ..kernel import Kernel
from ..sites.free import FreeValues, Point
from ..sites.variables import variables_of
from .demands import Demand, Setting, Size, layout_demands, size_demands, writes_an_element_twice
from .padding import Padder, Padding
from .roles import Usage, choose_roles

_MAX_CANDIDATES = 24
Scalars = tuple[Mapping[Sym, Poly], Mapping[Sym, Expr]]


@dataclass(frozen=True)
class Verdict:
    setting: Setting
    usage: Usage
    diagnostics: tuple[Diagnostic, ...]
    sites: tuple[CallSite, ...]  # those that the kernel takes
    guards: tuple[Expr, ...]  # tested at run time; where one fails, TVM's loops take the tile
    pins: tuple[Expr, ...]  # true now, but later schedule steps could change a temporary's layout
    coverage: tuple[str, ...]
    distance: tuple[int, float]  # from a perfect fit
    free: FreeValues | None = None
    has_more_sites: bool = False  # than could be listed
    undecided: tuple[Demand, ...] = ()  # those that depend on values known only at run time
    edges: tuple[Edge, ...] = ()


def best_verdict(
    kernel: Kernel,
    workload: Workload,
    layouts: Layouts,
    scalars: Scalars,
    tails: str,
    where: Location,
) -> Verdict:
    found = bindings(kernel.contract, workload, *scalars, layouts.values)
    verdicts: list[Verdict] = []
    refusals: list[Refusal] = []
    for binding in islice(found, _MAX_CANDIDATES):
        try:
            verdict = judge(Setting(kernel, workload, binding, layouts), tails, where)
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        if verdict.distance == (0, 0):
            return verdict
        verdicts.append(verdict)
    if verdicts:
        return min(verdicts, key=lambda verdict: verdict.distance)
    raise refusals[0] if refusals else _no_match(kernel, workload, layouts, scalars, where)


def judge(setting: Setting, tails: str, where: Location) -> Verdict:
    kernel, binding, contract = setting.kernel, setting.binding, setting.kernel.contract
    _refuse_incomplete(kernel, binding, where)
    usage = choose_roles(kernel, binding.tile, where)
    sizes = size_demands(contract)
    sites = _sites(setting, sizes)
    if any(writes_an_element_twice(contract, site) for site in sites.all):
        raise _mismatch(kernel, setting.workload, where, "iterations of the tile share an output")
    taken = [site for site in sites.all if all(demand.holds(site) for demand in sizes)]
    is_fixed = all(full_length(group).constant for group in binding.groups.values())
    padder = Padder(setting, usage.roles, _likely_sizes(setting, sizes), _run_time_reals(binding))
    short = [demand for demand in sizes if not all(map(demand.holds, sites.all))]
    padding = padder.plan(short) if tails == "pad" and short else Padding()
    on_copies = padder.sites(padding.edges)
    unpadded = (
        padder.left_over(padding.edges).all
        if on_copies
        else [s for s in sites.all if s not in taken]
    )
    # A condition on a run-time scalar may hold for some full tiles, and not for others.
    is_left = _has_full_tile(setting, sites, unpadded) and not _has_full_tile(setting, sites, taken)
    if not (taken or on_copies) or (is_fixed and is_left):
        return _no_tile_fits(setting, usage, sites, sizes, where, padding.obstacle)
    # One layout usually breaks several strides at once; the innermost, which is last, says it best.
    unmet: dict[Hashable, Diagnostic] = {}
    guards: list[Expr] = []
    pins: list[Expr] = [equal(pin, 0) for pin in binding.pins]
    if any(layout.overread for layout in contract.layouts.values()):  # a copy keeps the strides
        pins += [equal(sym, stride) for sym, stride in setting.temporary_strides.items()]
    ranges = setting.workload.nest.ranges
    undecided, ragged = [], []
    fitting, run_time = tuple(taken), {*sites.run_time, *_run_time_reals(binding)}
    for demand in (*sizes, *layout_demands(setting, usage.roles)):
        condition = decide(demand.over_loops(setting), ranges)
        real = decide(substitute(condition, setting.layouts.values), ranges)
        failing = [s for s in (sites.all if demand in sizes else fitting) if not demand.holds(s)]
        is_open = real != TRUE and not symbols(real).isdisjoint(run_time)
        if demand not in sizes:
            if failing and (not is_open or len(failing) == len(fitting)):
                message, fix, *notes = demand.explain(setting, failing[0])
                unmet[demand.subject] = finding(demand.code, where, message, fix, *notes)
                continue
            taken = [site for site in taken if demand.holds(site)]
        if failing or is_open or (real != TRUE and not sites.is_exhaustive):
            guards.append(condition)
            if is_open:
                undecided.append(demand)
            if failing and demand in sizes:
                ragged.append(demand)
        elif condition != real and (fitting or real == TRUE):  # else only padded copies are passed
            pins.append(condition)
    left = 1 - _work(setting, taken) / _work(setting, sites.all)
    coverage = list(_call_notes(setting, sites))
    if on_copies:
        share = left - (left := _work(setting, unpadded) / _work(setting, sites.all))
        amount = "" if sites.run_time else f", {100 * share:.3g}% of the work,"
        coverage.append(f"edge tiles{amount} run on padded copies")
        if not unpadded:
            ragged, undecided = [], [demand for demand in undecided if demand not in short]
    findings = list(unmet.values())
    if not findings:
        findings += _ragged_note(setting, ragged, undecided, left, sites, tails, padding, where)
        findings += _guard_note(setting, undecided, sites, where)
    errors = [d for d in findings if d.severity == "error"]
    return Verdict(
        setting,
        usage,
        tuple(findings),
        (*taken, *on_copies),
        tuple(dict.fromkeys(guards)),
        tuple(dict.fromkeys(pins)),
        tuple(coverage),
        (len(errors), left),
        _free_values(setting, sites, usage, partial(padder.sites, padding.edges)),
        sites.is_thinned and not sites.run_time,
        tuple(undecided),
        padding.edges if on_copies else (),
    )


def _refuse_incomplete(kernel: Kernel, binding: Binding, where: Location) -> None:
    if binding.clashes:
        message = f"`{kernel.name}` {binding.clashes[0]}"
        fix = f"declare it with the workload's types ({kernel.location}), or cast first"
        raise Refusal(finding("dtype-mismatch", where, message, fix))
    if binding.unbound:
        message = f"matching gives no value to {_names(binding.unbound)} of `{kernel.name}`"
        fix = f'pass `scalars={{"{binding.unbound[0]}": ...}}` to tensorize'
        raise Refusal(finding("unbound-scalar", where, message, fix))


def _no_tile_fits(
    setting: Setting,
    usage: Usage,
    sites: Sites,
    sizes: list[Demand],
    where: Location,
    obstacle: str,
) -> Verdict:
    if not sites.all:
        raise _mismatch(setting.kernel, setting.workload, where, "the loops never run")
    site = _largest(setting, sites)
    unmet = [demand.explain(setting, site) for demand in sizes if not demand.holds(site)]
    (message, fix), *others = unmet
    notes = [*(f"also, {other[0]}" for other in others), *filter(None, [obstacle])]
    axes = setting.kernel.contract.description.all_axes
    if not obstacle and all(site.values[a.sym] <= a.extent.evaluate(site.values) for a in axes):
        fix += '; or, if the job is that small, pass `tails="pad"`'
    error = finding("shape-mismatch", where, message, fix, *notes)
    # A binding with wrong strides as well is a worse guess at what the user meant.
    misplaced = sum(not demand.holds(site) for demand in layout_demands(setting, ()))
    return Verdict(setting, usage, (error,), (), (), (), (), (len(unmet) + misplaced, 1))


def _ragged_note(
    setting: Setting,
    ragged: list[Demand],
    undecided: list[Demand],
    left: float,
    sites: Sites,
    tails: str,
    padding: Padding,
    where: Location,
) -> Iterator[Diagnostic]:
    if ragged and (tails != "auto" or not set(ragged) <= set(undecided)):
        share = "some" if sites.run_time else f"{100 * left:.3g}%"
        verb = "would be" if tails == "error" else "is"
        fix = "split by a factor that divides the axis, or make the kernel take any size"
        yield finding(
            "ragged-tile",
            where,
            f"`{setting.kernel.name}` needs {' and '.join(map(str, ragged))}, which edge tiles "
            f"lack: {share} of the work {verb} left to TVM's loops",
            fix
            if tails == "pad"
            else f'pass `tails="pad"`, as those loops are far slower; or {fix}',
            *filter(None, [padding.obstacle]),
            severity="error" if tails == "error" else "note",
        )


def _guard_note(
    setting: Setting, undecided: list[Demand], sites: Sites, where: Location
) -> Iterator[Diagnostic]:
    if undecided:
        run_time = [*sites.run_time, *_run_time_reals(setting.binding)]
        yield finding(
            "runtime-guard",
            where,
            f"`{setting.kernel.name}` needs {' and '.join(dict.fromkeys(map(str, undecided)))}, "
            f"which depends on {_names(run_time)}: it is tested at run time, with TVM's loops in "
            "reserve",
            "to be sure of the kernel's speed, use constant shapes or drop the demand",
            severity="note",
        )


def _call_notes(setting: Setting, sites: Sites) -> Iterator[str]:
    kernel = setting.kernel
    if sites.run_time:
        yield f"sizes known only at run time ({_names(sites.run_time)}) were sampled"
    if not kernel.program.inlined:
        yield f"`{kernel.name}` is not inlined: each tile is a real call"
    if kernel.contract.packers:
        yield "`build` and export pack once for all that share it; stock `tvm.compile` at each call"


def _has_full_tile(setting: Setting, sites: Sites, some: Sequence[CallSite]) -> bool:
    def lengths(site: CallSite) -> list[int]:
        return [site.values[axis] for axis in setting.binding.lengths]

    return bool(some) and lengths(_largest(setting, sites)) in map(lengths, some)


def _largest(setting: Setting, sites: Sites) -> CallSite:
    """A full tile."""
    return max(sites.all, key=lambda site: _work(setting, [replace(site, count=1)]))


def _work(setting: Setting, sites: Iterable[CallSite]) -> int:
    return sum(s.count * math.prod(s.values[a] for a in setting.binding.lengths) for s in sites)


def _run_time_reals(binding: Binding) -> list[Sym]:
    nodes = (node for value in binding.reals.values() for node in walk(value))
    return in_order({node.sym for node in nodes if isinstance(node, Scalar)})


def _free_values(
    setting: Setting, sites: Sites, usage: Usage, on_copies: Callable[[Point], list[CallSite]]
) -> FreeValues | None:
    contract, workload, binding = setting.kernel.contract, setting.workload, setting.binding
    reals, integers = _run_time_reals(binding), in_order(sites.run_time)
    if not reals and not integers:
        return None
    demands = [*size_demands(contract), *layout_demands(setting, usage.roles)]

    factors = {s for sym in variables_of(contract).factors for s in binding.values[sym].symbols}

    def sites_at(point: Point) -> list[CallSite]:
        found = call_sites(contract, workload, binding, setting.layouts, (), given=point)
        taken = (site for site in found.all if all(demand.holds(site) for demand in demands))
        apart = (site for site in taken if not writes_an_element_twice(contract, site))
        return [*apart, *on_copies(point)]

    def starts() -> Iterator[Point]:
        for size in (19, 16, 64, *sorted(_likely_sizes(setting, size_demands(contract))), 3, 1):
            yield dict.fromkeys(integers, size) | dict.fromkeys(reals, USUAL_REAL)

    return FreeValues(
        sizes=tuple(sym for sym in integers if sym in workload.nest.ranges),
        integers=tuple(sym for sym in integers if sym not in workload.nest.ranges),
        factors=tuple(
            sym for sym in integers if sym in factors and sym not in workload.nest.ranges
        ),
        reals=tuple(reals),
        starts=starts,
        sites_at=sites_at,
    )


def _likely_sizes(setting: Setting, sizes: list[Demand]) -> set[int]:
    """Run-time sizes that give one full tile, and two with an edge."""
    tile = {full_length(group).constant or 1 for group in setting.binding.groups.values()}
    named = _sizes_named(setting.kernel.contract, sizes)
    return {size for n in tile | named for size in (n, 2 * n + 1)}


def _sites(setting: Setting, sizes: list[Demand]) -> Sites:
    contract, workload = setting.kernel.contract, setting.workload
    samples = _likely_sizes(setting, sizes)
    context = contract, workload, setting.binding, setting.layouts, samples
    sites = call_sites(*context)
    if sites.is_exhaustive:
        return sites
    # A sample of all sites could miss those that the kernel takes.
    conditions = (demand.over_loops(setting) for demand in sizes)
    fitting = call_sites(
        *context,
        only=[c for c in conditions if symbols(c).isdisjoint(_run_time_reals(setting.binding))],
    )
    others = (site for site in sites.all if not all(demand.holds(site) for demand in sizes))
    return replace(sites, all=(*fitting.all, *others))


def _sizes_named(contract: Contract, demands: list[Demand]) -> set[int]:
    """Run-time sizes at which the demands are likely to hold."""
    named = {size for d in demands if isinstance(d, Size) and (size := d.axis.extent.constant)}
    trials = np.arange(1, 1 << 13)
    for sym in frozenset().union(*map(symbols, contract.requires)):
        own = (evaluate(c, {sym: trials}) for c in contract.requires if symbols(c) == {sym})
        named.update(trials[reduce(np.logical_and, own, trials > 0)][:1].tolist())
    return named


def _names(syms: Iterable[Sym]) -> str:
    return ", ".join(f"`{sym}`" for sym in in_order(syms))


def _no_match(
    kernel: Kernel, workload: Workload, layouts: Layouts, scalars: Scalars, where: Location
) -> Refusal:
    loops = workload.readings[0].spatial
    axes = [axis for axis in kernel.contract.description.axes if axis.extent != 1]
    for count in range(1, len(loops) - max(len(axes), 1) + 1):
        inner = without_outer_loops(workload, count)
        if next(bindings(kernel.contract, inner, *scalars, layouts.values), None):
            extra = ", ".join(f"`{loop.sym}` of length {loop.extent}" for loop in loops[:count])
            message = f"the tile is larger than `{kernel.name}`, which has no axis for {extra}"
            fix = f"keep it outside: tensorize at `{loops[count].sym}`, or split it by 1"
            return Refusal(finding("shape-mismatch", where, message, fix))
    reason = "no order of loops and operands makes them agree"
    if any(scalars):
        reason += ", with these `scalars`"
    return _mismatch(kernel, workload, where, reason)


def _mismatch(kernel: Kernel, workload: Workload, where: Location, reason: str) -> Refusal:
    tile, description = workload.readings[0], kernel.contract.description
    fix = "tensorize a block that computes the description, or change the description"
    if has_condition(tile.value) and not has_condition(description.value):
        fix = "keep the condition (padding, say) in a stage of its own instead of inlining it"
    elif not tile.is_whole and not kernel.contract.reduction:
        fix = "move the whole reduction, and the stages that follow it, under the tensorized axis"
    message = f"the loops do not compute what `{kernel.name}` does: {reason}"
    described = kernel.contract.typed.description
    notes = f"the loops compute {tile}", f"`{kernel.name}` computes {described}"
    return Refusal(finding("compute-mismatch", where, message, fix, *notes))
