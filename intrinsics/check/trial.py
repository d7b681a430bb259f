"""One run of one role at one call site, and whether it did what the description says."""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

import numpy as np

from ..declare.steps import Pointer, Step
from ..match.sites import ARGUMENT_ALIGNMENT, CallSite
from ..symbolic.expr import Array, Expr
from ..symbolic.numeric import evaluate, identity, is_float, is_identity
from .kernel import Kernel
from .oracle import data
from .oracle.contents import ContentMaker, Contents, Draw
from .oracle.patterns import PATTERNS
from .oracle.reference import (
    Inputs,
    Reference,
    Sample,
    accumulated,
    allowance,
    cost,
    misses_infinity,
    strays,
)
from .oracle.rounding import Bounded
from .sandbox.process import Sandbox
from .sandbox.protocol import NO_CANARY, Ending, Invocation, Reply, Request, Settings, Status
from .sites.fields import bytes_of, field_footprints
from .sites.footprint import footprints, overlaid, residues
from .sites.sampled import sampled_footprints

_CANARIES = (0xFF, 0x3D)  # NaN spreads from a stray read; a stray `+=` changes only a number
_SOILS = (0xFF, 0x7B, 0xFB)  # NaN; and as `max` and `min` may drop that, huge numbers of each sign
_REMEMBERED_ELEMENTS = 1 << 19  # of data that several roles or builds are run on


class Fill(Enum):
    """What the output holds before the call."""

    GARBAGE = auto()
    VALUES = auto()
    IDENTITY = auto()
    ZEROS = auto()


class Position(Enum):
    """How operands are aligned."""

    REAL = auto()
    ALIGNED = auto()
    FLUSH = auto()  # ending or starting right at a guard page
    ASKEW = auto()  # `residue` + 1 elements past a boundary


@dataclass(frozen=True, kw_only=True)
class Trial:
    role: str  # whose result is expected
    steps: tuple[Step, ...]
    draw: Draw
    turn: int  # picks the canary, the soil, and which guard the operands lie against
    fill: Fill
    traced: bool = False
    position: Position = Position.REAL
    straddles: float = 0  # if not 0, a page ends after about this share of each operand
    only: Array | None = None  # the one operand that `position` concerns, if not all
    residue: int = 0  # which of the real alignments
    soil: int | None = None  # in place of the turn's
    canary: int | None = None  # likewise
    stack_shift: int | None = None  # likewise
    overreads: tuple[tuple[Array, int], ...] = ()  # elements, in place of what is declared


@dataclass(frozen=True)
class Expectation:
    """The output before a trial; what it should become, and how closely."""

    before: np.ndarray
    wanted: np.ndarray
    allowed: np.ndarray


@dataclass(frozen=True)
class Run:
    """A trial that was made. Only one whose calls ended well has `got` and `wrong`."""

    site: PreparedSite
    trial: Trial
    request: Request
    reply: Reply
    starts: dict[Array, int]
    expected: Expectation
    got: np.ndarray | None = None
    wrong: np.ndarray | None = None

    @property
    def ending(self) -> Ending:
        return self.reply.ending

    @property
    def failed(self) -> bool:
        return self.wrong is None or bool(self.wrong.any())


class PreparedSite:
    """A call site, ready to be run. The first result of the kernel's description is compared.

    With a `sample`, only those elements of it are. The inputs in `shared` start at one address.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        kernel: Kernel,
        site: CallSite,
        seed: int,
        timeout: float,
        sample: Sample | None = None,
        shared: tuple[Array, Array] | None = None,
    ) -> None:
        self.sandbox, self.site, self.seed, self.timeout = sandbox, site, seed, timeout
        self.kernel, self.sample = kernel, sample
        contract, compared = self.kernel.contract, sandbox.compiled.code.compared
        self.description = contract.typed.description
        if sample is None:
            self.footprints = footprints(contract, site)
        else:
            self.footprints = sampled_footprints(contract, site, sample)
        if shared:
            self.footprints |= overlaid(*(self.footprints[array] for array in shared))
        memories = list(self.footprints)
        self.footprints |= field_footprints(contract, site, self.footprints, sample)
        self.maker = ContentMaker(contract, site, self.footprints, seed, compared, shared)
        self.reference = Reference(self.description, site.values, sample or {})
        self.kinds = data.kinds_for(self.description.value, bool(compared))
        self.work, self.largest_array = cost(self.description, site.values)
        self.buffers = [array for array in memories if self.maker.holder(array) is array]
        self.has_compared = False  # whether the description was ever defined for an element
        self._numbers: dict[int, tuple[Expr, float]] = {}  # by identity, as hashing is slower
        self._remembered: dict[Draw, tuple[Contents, Bounded]] = {}

    def at(self, site: CallSite) -> PreparedSite:
        return PreparedSite(
            self.sandbox, self.kernel, site, self.seed, self.timeout, shared=self.maker.shared
        )

    def sharing(self, pair: tuple[Array, Array]) -> PreparedSite:
        return PreparedSite(
            self.sandbox, self.kernel, self.site, self.seed, self.timeout, shared=pair
        )

    def cost_at(self, site: CallSite) -> int:
        return cost(self.description, site.values)[0]

    def trial(self, role: str, draw: Draw, turn: int, steps: Sequence[Step] = ()) -> Trial:
        fills = [Fill.GARBAGE, Fill.VALUES]
        if role == "update":
            fills = [Fill.VALUES, Fill.VALUES, Fill.IDENTITY]
            if draw.spikes or draw.kind in (
                *data.INTEGER_ENDS,
                *data.EXTREME,
                *PATTERNS,
                data.Kind.WEIGHTED,
                data.Kind.LOUDEST,
            ):
                fills = [Fill.IDENTITY]
        calls = tuple(steps or self.kernel.contract.roles[role])
        return Trial(role=role, steps=calls, draw=draw, turn=turn, fill=fills[turn % len(fills)])

    def trials(self, role: str, steps: Sequence[Step] = (), variant: int = 0) -> list[Trial]:
        """One for each kind of data. A reset reads none."""
        kinds = self.kinds[:3] if role == "reset" else self.kinds
        draws = (Draw(kind, variant) for kind in kinds)
        return [self.trial(role, draw, n + variant, steps) for n, draw in enumerate(draws)]

    def real_alignments(self) -> int:
        places = self.site.placements.items()
        return max(len(residues(p, self.footprints[array].itemsize)) for array, p in places)

    def first_failure(self, trials: Iterable[Trial]) -> Run | None:
        return next(filter(None, map(self.failure, trials)), None)

    def failure(self, trial: Trial, timeout: float | None = None) -> Run | None:
        run = self.run(trial, timeout)
        return run if run.failed else None

    def run(self, trial: Trial, timeout: float | None = None, **recording: bool) -> Run:
        """`recording` are further `Settings`."""
        output = self.description.output
        request, starts, expected = self.request(trial, **recording)
        reply = self.sandbox.run(request, timeout or self.timeout)
        run = Run(self, trial, request, reply, starts, expected)
        if reply.ending.status != Status.PASSED:
            return run
        got = self.footprints[output].by_index(reply.written[self._writable.index(output)])
        if trial.role == "reset":
            wrong = ~np.asarray(is_identity(got, self._operator, output.dtype))
        else:
            wrong = strays(got, expected.wanted, expected.allowed)
            if trial.draw.kind in data.EXTREME:
                wrong = wrong | misses_infinity(got, self.drawn(trial.draw)[1])
            self.has_compared |= bool(np.isfinite(expected.allowed).any())
        return replace(run, got=got, wrong=wrong)

    def request(
        self, trial: Trial, **recording: bool
    ) -> tuple[Request, dict[Array, int], Expectation]:
        """Also where each operand starts in its memory, and what must come of it."""
        output = self.description.output
        contents, result = self.drawn(trial.draw)
        contents = {**contents, output: self._prefill(trial, contents[output])}
        before = self.footprints[output].by_index(contents[output])
        if trial.role == "reset":
            result = Bounded(np.full_like(before, identity(self._operator, output.dtype)))
        elif trial.role == "update" and self.kernel.contract.reduction:
            result = accumulated(self._operator, before, result, output.dtype)
        allowed = allowance(result, self.kernel.contract.tolerance)
        canary = _CANARIES[trial.turn % len(_CANARIES)] if trial.canary is None else trial.canary
        settings = Settings(
            traced=trial.traced,
            canary=canary if self.sample is None else NO_CANARY,
            soil=_SOILS[trial.turn % len(_SOILS)] if trial.soil is None else trial.soil,
            checks_arithmetic=trial.traced
            and all(map(_is_defined, (result, *self._other_results(contents)))),
            stack_shift=trial.turn % 4 if trial.stack_shift is None else trial.stack_shift,
            **recording,
        )
        for memory in self.kernel.contract.packers:
            contents[memory] = np.full_like(contents[memory], settings.soil)
        starts = {array: self._start(array, trial) for array in self.buffers}
        memories = [
            self.footprints[a].memory(
                contents[a], a in self._writable, starts[a], self._slack(a, trial)
            )
            for a in self.buffers
        ]
        calls = [self._invocation(step, starts, settings) for step in trial.steps]
        for memory, last in {s.fills: n for n, s in enumerate(trial.steps) if s.fills}.items():
            calls[last] = replace(calls[last], seals=self.buffers.index(memory))
        expected = Expectation(before, np.asarray(result.value), allowed)
        return Request(settings, memories, calls), starts, expected

    def drawn(self, draw: Draw) -> tuple[Contents, Bounded]:
        """The data, and what the description makes of it."""
        if draw not in self._remembered:
            if (len(self._remembered) + 1) * self.largest_array > _REMEMBERED_ELEMENTS:
                self._remembered.clear()
            contents = self.maker.contents(draw)
            result = self.reference.of(self.inputs(contents), draw.kind in data.EXTREME)
            self._remembered[draw] = contents, result
        return self._remembered[draw]

    def unread_positions(self, role: str, array: Array, axes: tuple[int, ...]) -> list[int]:
        """A few of those along `axes` at which the traced build leaves an element alone."""
        reply = self.run(replace(self.trials(role)[0], traced=True), records_reads=True).reply
        if not reply.was_read:
            return []
        footprint, origins = self.footprints[array], self.kernel.contract.typed.origins
        record, field = origins.get(array, (array, None))
        was_read = reply.was_read[self.buffers.index(self.maker.holder(record))]
        if field:
            places, _ = bytes_of(footprint, field.offset, self.footprints[record])
            was_read = was_read[places[:: footprint.itemsize]]
        positions = np.broadcast_to(footprint.positions(axes), footprint.shape)
        unread = np.unique(positions[~footprint.by_index(was_read)])
        return unread[:: unread.size // 8 + 1].tolist() if was_read.any() else []

    def branches_on_data(self, role: str) -> bool:
        """Whether the code compares reals at all, or compares integers that the data decide."""
        if self.sandbox.compiled.code.compares_reals or self.kernel.program.untraceable:
            return True
        if all(is_float(array.dtype) for array in self.description.inputs):
            return False
        kinds = data.SMALL, data.Kind.ZEROS, data.Kind.CONSTANT  # the last is all zeros
        trials = traced(self.trial(role, Draw(kind), 0) for kind in kinds)
        first, *others = (self.run(t, records_comparisons=True).reply.comparisons for t in trials)
        return any(other != first for other in others)

    def forget(self) -> None:
        self._remembered.clear()

    def is_meaningful(self) -> bool:
        """False where a scalar makes the description divide by 0, say, whatever the data."""
        results = (self.drawn(Draw(kind))[1] for kind in (data.SMALL, data.Kind.POSITIVE))
        return any(np.isfinite(allowance(result, None)).any() for result in results)

    def inputs(self, contents: Contents) -> Inputs:
        return {
            array: self.footprints[array].elements(contents[self.maker.holder(array)])
            for array in self.description.inputs
        }

    @property
    def _writable(self) -> list[Array]:
        return [
            array for array in self.buffers if array not in self.kernel.contract.description.inputs
        ]

    @property
    def _operator(self) -> str:
        return self.kernel.contract.reduction or "+"

    def _prefill(self, trial: Trial, values: np.ndarray) -> np.ndarray:
        dtype = self.description.output.dtype
        if trial.fill == Fill.VALUES or any(p.is_output for p in self.site.placements.values()):
            return values
        if trial.fill == Fill.GARBAGE:
            return data.garbage(len(values), dtype, np.random.default_rng(self.seed))
        return np.full_like(
            values, 0 if trial.fill == Fill.ZEROS else identity(self._operator, dtype)
        )

    def _other_results(self, contents: Contents) -> Iterator[Bounded]:
        for number in range(1, len(self.description.results)):
            reference = Reference(self.description.led_by(number), self.site.values)
            yield reference.of(self.inputs(contents))

    def _slack(self, array: Array, trial: Trial) -> int:
        """The bytes that may be read past each row."""
        declared = {a: layout.overread for a, layout in self.kernel.contract.layouts.items()}
        held = (
            n
            for a, n in (declared | dict(trial.overreads)).items()
            if self.maker.holder(a) is array
        )
        return max(held, default=0) * self.footprints[array].itemsize

    def _start(self, array: Array, trial: Trial) -> int:
        start, footprint = self._start_at_guard(array, trial), self.footprints[array]
        if not trial.straddles:
            return start
        inside = start + int(footprint.cells[-1] * trial.straddles) * footprint.itemsize
        return start + -(inside - inside % ARGUMENT_ALIGNMENT) % mmap.PAGESIZE

    def _start_at_guard(self, array: Array, trial: Trial) -> int:
        footprint, place = self.footprints[array], self.site.placements.get(array)
        start = partial(
            footprint.start, at_end=trial.turn % 2 == 0, slack=self._slack(array, trial)
        )
        position = trial.position if trial.only in (None, array) else Position.REAL
        if place is None or position == Position.ALIGNED:
            return start(0, ARGUMENT_ALIGNMENT)
        layout = self.kernel.contract.layouts[array]
        unit = max(footprint.itemsize, layout.field_alignment)
        if position == Position.REAL or layout.offset_factor > 1:
            real = residues(place, footprint.itemsize)
            return start(real[trial.residue % len(real)], ARGUMENT_ALIGNMENT)
        if position == Position.FLUSH:
            return start(0, unit)
        residue = unit * (1 + trial.residue) % ARGUMENT_ALIGNMENT
        return start(residue, ARGUMENT_ALIGNMENT)

    def _invocation(self, step: Step, starts: dict[Array, int], settings: Settings) -> Invocation:
        integers, reals = [], []
        for argument, parameter in zip(step.args, self.kernel.signature(step).parameters):
            if not isinstance(argument, Pointer):
                if id(argument) not in self._numbers:
                    self._numbers[id(argument)] = argument, evaluate(argument, self.site.values)
                value, dtype = self._numbers[id(argument)][1], str(parameter.type.dtype)
                is_filled = self.kernel.cpu.family.fills_registers
                if is_float(dtype):
                    reals.append(np.array(value, dtype).tobytes().ljust(8 * is_filled, b"\xff"))
                elif np.dtype(dtype).itemsize < 8 and is_filled:
                    integers.append((-1, (int(value) + 2**31) % 2**32 - 2**31))
                elif np.dtype(dtype).itemsize < 8:  # a caller need not clear the upper half
                    integers.append((-1, int(value) % 2**32 + (settings.soil * 0x01010101 << 32)))
                else:
                    integers.append((-1, int(value)))
            elif argument.array is None:
                integers.append((-1, 0))
            else:
                array = self.maker.holder(argument.array)
                shift = argument.offset.evaluate(self.site.values) * self.footprints[array].itemsize
                integers.append((self.buffers.index(array), starts[array] + shift))
        symbol = step.entry if settings.traced else self.kernel.symbol(step)
        return Invocation(symbol, integers, reals)


def _is_defined(result: Bounded) -> bool:
    return result.is_defined and bool(np.isfinite(allowance(result, None)).all())


def traced(trials: Iterable[Trial]) -> Iterator[Trial]:
    return (replace(trial, traced=True) for trial in trials)
