"""`intrinsics bench`: one call of each kernel, checked and then timed beside the others."""

from __future__ import annotations

import math
import os
import runpy
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..check.oracle import data
from ..check.sites.samples import NoSample, free_values, sample_sites
from ..check.sites.sizes import in_words, size_variables
from ..check.verify import sizes_by_name
from ..declare import registry
from ..declare.contract import Contract
from ..declare.intrinsic import Intrinsic
from ..declare.read_description import DescriptionReader
from ..diagnostics import Report, ValidationError, caller
from ..diagnostics.watch import watching
from ..match.sites import CallSite
from ..schedule.api import tensorize
from ..schedule.build import build
from ..symbolic.expr import Expr, Op, Reduce, loads, symbols
from ..symbolic.numeric import CONVERSIONS
from ..symbolic.poly import Sym
from ..target.cpu import resolve_target
from ..tuning.timing import peak_gflops, take_turns
from ..tvm_ir import nodes, runtime
from ..tvm_ir.computes import specialized
from ..tvm_ir.nodes import te
from .scripts import in_one_line
from .subjects import is_file

_USUAL_SIZES = (256, 64, 32, 16)  # for up to two free sizes, for three, and so on
_BATCH_SECONDS = 0.002  # of calls made in compiled code, so that Python's share is lost in them


@dataclass(frozen=True)
class Timing:
    name: str
    variant: str
    sizes: str
    seconds: float
    gflops: float
    share_of_peak: float


@dataclass(frozen=True)
class Benchmark:
    peak_gflops: float
    timings: tuple[Timing, ...]
    report: Report


def benchmark(subjects: Sequence[str], sizes: Mapping[str, int], seconds: float) -> Benchmark:
    """Raises `ValidationError` if a kernel is refused, and then nothing is timed."""
    intrinsics = list(dict.fromkeys(_intrinsics(subjects)))
    known = {name for each in intrinsics for name in sizes_by_name(each.contract)}
    if unknown := sorted(sizes.keys() - known):
        listed = ", ".join(sorted(known)) or "none"
        raise ValueError(
            f"no kernel has a size `{unknown[0]}` that can be chosen; they have {listed}"
        )
    sites = [_site(each, sizes) for each in intrinsics]
    batches, counts, reports = zip(*map(_checked_batch, intrinsics, sites))
    rounds = take_turns({str(n): batch for n, batch in enumerate(batches)}, seconds * len(batches))
    peak, timings = peak_gflops(), []
    for intrinsic, site, count, times in zip(intrinsics, sites, counts, rounds.values()):
        each = statistics.median(times) / count
        gflops = _operations(intrinsic.contract, site) / each / 1e9
        words = in_words(intrinsic.contract, site)
        timings.append(
            Timing(intrinsic.name, intrinsic.variant, words, each, gflops, gflops / peak)
        )
    return Benchmark(peak, tuple(timings), sum(reports, Report()))


def _intrinsics(subjects: Sequence[str]) -> Iterator[Intrinsic]:
    """Files come first, as they may declare the names."""
    cpu = resolve_target()
    for file in filter(is_file, subjects):
        own = [each for each in _declared_by(Path(file)) if not registry.is_shipped(each)]
        if not (usable := [each for each in own if cpu.features.issuperset(each.features)]):
            if own:
                raise ValueError(f"{file} declares no intrinsic that this CPU can run")
            raise ValueError(f"{file} declares no intrinsic when it is run, and not as `__main__`")
        yield from usable
    for name in (name for name in subjects if not is_file(name)):
        try:
            yield registry.choose(name, cpu, caller())
        except ValidationError as refusal:  # of the command's argument, and not of a kernel
            (reason,) = refusal.report.diagnostics
            raise ValueError(f"{reason.message}; {reason.help}") from None


def _declared_by(script: Path) -> list[Intrinsic]:
    if not script.is_file():
        raise ValueError(f"{script} is missing, or is not a file")
    sys.argv = [str(script)]
    sys.path.insert(0, str(script.resolve().parent))
    absolute, folder = script.absolute(), os.getcwd()
    with watching() as watch, redirect_stdout(sys.stderr):
        try:
            runpy.run_path(str(absolute), run_name=script.stem)
        except ValidationError:
            raise
        except SystemExit as ending:
            if ending.code:
                raise ValueError(f"{script} exited with {ending.code!r}") from None
        except Exception as error:
            raise ValueError(in_one_line(error, script, absolute)) from None
        finally:
            os.chdir(folder)  # the next file is named from here
    return watch.declarations


def _site(intrinsic: Intrinsic, given: Mapping[str, int]) -> CallSite:
    """Sizes that are not given are round, and other variables have their usual values."""
    contract, names = intrinsic.contract, sizes_by_name(intrinsic.contract)
    fixed = {names[name]: size for name, size in given.items() if name in names}
    free = free_values(contract, fixed, 0)
    start = next(iter(free.starts()), None) if free else None
    if free and start:
        usual = _USUAL_SIZES[min(max(len(size_variables(contract)) - 2, 0), len(_USUAL_SIZES) - 1)]
        for sym in free.sizes:
            points = ({**start, sym: size} for size in range(usual, 0, -1))
            start = next((point for point in points if free.sites_at(point)), start)
        return free.sites_at(start)[0]
    try:
        return sample_sites(contract, fixed, {}, 0)[0]
    except NoSample:
        raise ValueError(f"`{intrinsic.name}` does not take these sizes") from None


def _checked_batch(
    intrinsic: Intrinsic, site: CallSite
) -> tuple[Callable[[], object], int, Report]:
    """What makes many calls; how many; and the findings."""
    contract = intrinsic.contract
    sch, rng = nodes.Schedule(_function(intrinsic, site)), np.random.default_rng(0)
    *earlier, last = sch.get_child_blocks(sch.get_sblock("root"))
    axis = sch.add_unit_loop((sch.get_loops(last) or [last])[0])
    for block in reversed(earlier):
        if any(sch.get(loop).same_as(sch.get(axis)) for loop in sch.get_loops(block)):
            continue  # the results of one `te.compute` share their loops
        try:
            sch.compute_at(block, axis)
        except nodes.ScheduleError:  # it is an output too
            axis = sch.merge(sch.add_unit_loop((sch.get_loops(block) or [block])[0]), axis)
    scalars = {
        s: site.values[s] for s in contract.variables if s not in contract.description.variables
    }
    report = tensorize(sch, axis, intrinsic, scalars=scalars)
    arrays = {}
    for array, parameter in zip(contract.description.operands, sch.mod["main"].params):
        shape, domain = site.shape(array), contract.layouts[array].domain
        values = data.generate(data.Kind.POSITIVE, math.prod(shape), array.dtype, domain, rng)
        # These bytes make an ordinary number in a field of any type.
        arrays[parameter.name] = (
            np.full_like(values, 0x3C) if contract.layouts[array].fields else values
        ).reshape(shape)
    packed = {a for steps in contract.packers.values() for step in steps for a in step.arrays}
    constants = {
        name: arrays.pop(name)
        for name, a in zip(list(arrays), contract.description.operands)
        if a in packed
    }
    function = build(sch, constants=constants)
    tensors = [*function.constants, *map(runtime.copied, arrays.values())]
    first = runtime.repeated(function.executable, 16)(*tensors).mean
    count = max(1, round(_BATCH_SECONDS / first))
    # TVM makes one call more, to warm the caches.
    return partial(runtime.repeated(function.executable, count), *tensors), count + 1, report


def _function(intrinsic: Intrinsic, site: CallSite) -> nodes.PrimFunc:
    """The description itself, as a workload of these sizes."""
    contract, reader = intrinsic.contract, DescriptionReader()
    reader.read(intrinsic.results)
    used = (sym for sym in contract.variables if sym in contract.description.variables)
    values = {contract.tvm_variables[sym]: site.values[sym] for sym in used}
    constants = {v: nodes.const(value, nodes.dtype_of(v)) for v, value in values.items()}
    return te.create_prim_func(specialized(list(reader.arrays), constants))


def _operations(contract: Contract, site: CallSite) -> int:
    """Each operator or function on data counts once, for each point of the axes that it follows."""
    lengths = {axis.sym: site.values[axis.sym] for axis in contract.description.all_axes}

    def visit(expr: Expr) -> tuple[frozenset[Sym], int]:
        if not isinstance(expr, Op | Reduce) or not loads(expr):
            return symbols(expr), 0
        parts = [visit(part) for part in (expr.args if isinstance(expr, Op) else [expr.body])]
        own = frozenset(axis.sym for axis in expr.axes) if isinstance(expr, Reduce) else frozenset()
        syms = own.union(*(part[0] for part in parts))
        count = 0 if expr.name in CONVERSIONS else math.prod(lengths.get(sym, 1) for sym in syms)
        return syms - own, count + sum(part[1] for part in parts)

    return sum(visit(value)[1] for value in contract.description.values)
