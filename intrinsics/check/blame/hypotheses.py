"""Trying the usual explanations of a failure, to report the one that makes the kernel right."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ...declare.steps import Step
from ...diagnostics import Diagnostic, finding
from ...symbolic.numeric import is_float, limits
from ..oracle.contents import Draw
from ..oracle.data import INTEGER_ENDS, Kind
from ..oracle.patterns import PATTERNS
from ..probes.overreads import harmless_overreads
from ..sandbox.protocol import Status
from ..sites.footprint import OutsideShape
from ..sites.sizes import Effort, effort_of, resized, size_variables
from ..trial import Fill, Position, PreparedSite, Run, Trial, traced
from . import findings
from .guesses import guesses
from .reproduction import reproduction

_GUESS_SECONDS = 1  # a wrong guess may loop for ever
_MAX_SHRINKING_RUNS = 80
_CONFIRMING_WORK, _CONFIRMING_VARIANTS = 1 << 10, 24
_END = 12  # spikes at each end of a row that are tried alone
_SPECIAL = (*PATTERNS, Kind.LEVEL, Kind.EVERY, Kind.WEIGHTED, Kind.STEERED, Kind.SAME, Kind.LOUDEST)
_EXPLAINABLE = Effort(
    1 << 26, 1 << 22
)  # past it, smaller calls have passed, so no usual cause fits
_SPEAKS_FOR_ITSELF = (Status.TIMEOUT, Status.NOT_LOADED, Status.CPU_STATE)


def blame(failure: Run, others: Sequence[PreparedSite]) -> Diagnostic:
    """`others` are further call sites, at which an explanation must hold too."""
    found = replace(_explained(failure, others), reproduction=reproduction(failure))
    if pair := failure.site.maker.shared:
        note = f"in this call `{pair[0].name}` and `{pair[1].name}` are the same array"
        return replace(found, notes=(note, *found.notes))
    return found


def with_overreads(found: Diagnostic, failure: Run, others: Iterable[PreparedSite]) -> Diagnostic:
    """If a read outside a tile changes nothing, the help says how to declare it."""
    site, ending = failure.site, failure.ending
    if found.code != "out-of-bounds" or ending.is_write == 1 or ending.buffer < 0:
        return found
    is_small = effort_of(site.kernel.contract, site.site).is_within(_EXPLAINABLE)
    sites = list(dict.fromkeys([*([site] if is_small else []), *others]))
    if not (needed := harmless_overreads(sites, failure.trial.role) if sites else {}):
        return found
    declared = ", ".join(f"{array.name}: {size}" for array, size in needed.items())
    offer = (
        f"no result depends on it, so if it is meant, declare `overreads={{{declared}}}` (bytes)"
    )
    return replace(found, help=f"{offer}; otherwise {found.help}")


def _explained(failure: Run, others: Sequence[PreparedSite]) -> Diagnostic:
    is_large = not effort_of(failure.site.kernel.contract, failure.site.site).is_within(
        _EXPLAINABLE
    )
    if failure.ending.status in _SPEAKS_FOR_ITSELF or (is_large and failure.wrong is None):
        return findings.describe(failure)
    if is_large:
        return findings.wrong_result(failure, _smallest(failure))
    if failure.wrong is not None and _depends_on_earlier_calls(failure):
        return findings.keeps_state(failure)
    # A mistake in the call or the role would have shown on ordinary data, which came first.
    draw = failure.trial.draw
    is_special = draw.spikes or draw.kind in _SPECIAL
    if not (is_special or failure.site.maker.shared) and _is_repeatable(failure):
        confusion = _confused_role(failure) if failure.wrong is not None else None
        if mistake := confusion or _changed_call(failure, others):
            return mistake
    if _depends_on_soil(failure):
        return findings.uninitialised(failure)
    if _depends_on_stack(failure):
        return findings.misaligned_stack(failure)
    if _is_alignment(failure):
        return findings.misaligned(failure)
    if failure.wrong is None:
        return findings.describe(failure)
    if failure.trial.role == "reset" and _depends_on_content(failure):
        return findings.incomplete_reset(failure)
    if (position := _ignored_position(failure)) is not None:
        return findings.unread_input(failure, position)
    causes = (*_narrow_accumulator(failure), *_uses_overread(failure))
    return findings.wrong_result(failure, _smallest(failure), *causes)


def _uses_overread(failure: Run) -> list[str]:
    site, trial = failure.site, failure.trial
    names = [f"`{a.name}`" for a, layout in site.kernel.contract.layouts.items() if layout.overread]
    runs = (site.run(replace(trial, canary=c)) for c in (0, 0x7B, 0xFB, 0xFF) if names)
    if len({run.got.tobytes() for run in runs if run.got is not None}) < 2:
        return []
    return [
        f"the result depends on bytes past the rows of {' or '.join(names)}: it must ignore them"
    ]


def _is_repeatable(failure: Run) -> bool:
    """If not, an explanation could pass by luck."""
    if failure.got is None:
        return True
    again = (failure.site.run(failure.trial).got for _ in range(3))
    return all(got is not None and got.tobytes() == failure.got.tobytes() for got in again)


def _depends_on_earlier_calls(failure: Run) -> bool:
    """Then no other explanation could be confirmed."""
    program = failure.site.kernel.program
    if program.inlined:  # which it is only if it has no variables
        return False
    failure.site.sandbox.stop()
    return failure.site.failure(failure.trial) is None


def _depends_on_soil(failure: Run) -> bool:
    """Whether it does otherwise when all that it has not set is 0, and the same when run again."""
    if failure.ending.status == Status.UNDEFINED and failure.wrong is None:
        return not failure.site.failure(replace(failure.trial, soil=0), _GUESS_SECONDS)
    clean, again = (
        failure.site.run(trial, _GUESS_SECONDS)
        for trial in (replace(failure.trial, soil=0), failure.trial)
    )
    if failure.got is None or again.got is None:
        return again.got is None and not clean.failed
    return (
        clean.got is not None
        and clean.got.tobytes() != again.got.tobytes() == failure.got.tobytes()
    )


def _ignored_position(failure: Run) -> int | None:
    """One at which a dominant value makes no difference to the kernel, though it should."""
    site, spikes = failure.site, failure.trial.draw.spikes
    if spikes is None:
        return None
    length = site.footprints[spikes.array].positions(spikes.axes).size

    def with_spike_at(position: int, heights: tuple[float, ...] = spikes.heights) -> Run:
        lone = replace(spikes, period=length, phase=position, heights=heights)
        return site.run(replace(failure.trial, draw=Draw(Kind.SPIKES, spikes=lone)))

    plain, positions = with_spike_at(-1), range(spikes.phase, length, spikes.period)
    unread = site.unread_positions(failure.trial.role, spikes.array, spikes.axes)
    for position in dict.fromkeys([*unread, *positions[::-1][:_END], *positions[:_END]]):
        run = with_spike_at(position)
        if run.got is None or plain.got is None or plain.failed:
            return None
        if run.failed and np.array_equal(run.got[run.wrong], plain.got[run.wrong]):
            # It may see the element, and only mistake its sign.
            other = with_spike_at(position, tuple(-height for height in spikes.heights)).got
            is_unseen = other is not None and np.array_equal(other[run.wrong], run.got[run.wrong])
            return position if is_unseen else None
    return None


def _narrow_accumulator(failure: Run) -> list[str]:
    """A note, if integers go wrong in the way that too few bits make them."""
    site, got, wanted, wrong = failure.site, failure.got, failure.expected.wanted, failure.wrong
    assert got is not None
    dtype = site.description.output.dtype
    if is_float(dtype) or dtype == "bool" or failure.trial.role == "reset":
        return []
    added = failure.expected.before if failure.trial.role == "update" else np.zeros_like(got)
    got, wanted = ((values - added)[wrong] for values in (got, wanted))
    for bits in (bits for bits in (8, 16, 32) if bits < 8 * got.itemsize):
        for narrow in (f"int{bits}", f"uint{bits}"):
            if np.array_equal(got, wanted.astype(narrow)):
                return [
                    f"the accumulator is too narrow: each wrong result is the right one in {narrow}"
                ]
            if np.array_equal(got, np.clip(wanted.astype(float), *limits(narrow))):
                return [f"the accumulator saturates: each wrong result is at the end of {narrow}"]
    small, *rest = site.trials(failure.trial.role, failure.trial.steps)
    ends = (replace(t, fill=Fill.IDENTITY) for t in rest if t.draw.kind in INTEGER_ENDS)
    at_end = site.first_failure(ends) if site.kernel.contract.reduction == "+" else None
    if at_end and at_end.got is not None and not site.failure(small):
        sizes = (
            np.abs(a[at_end.wrong].astype(float)) for a in (at_end.got, at_end.expected.wanted)
        )
        if np.all(np.less(*sizes)):
            return [
                "it is right on small integers and falls short on the greatest, as when an "
                "intermediate sum saturates or is too narrow"
            ]
    return []


def _depends_on_stack(failure: Run) -> bool:
    site, trial = failure.site, failure.trial
    if not site.kernel.program.untraceable or failure.ending.buffer >= 0:
        return False
    shifted = [replace(trial, stack_shift=shift) for shift in range(4)]
    first, again = ([bool(site.failure(each)) for each in shifted] for _ in range(2))
    return first == again and len(set(first)) == 2


def _is_alignment(failure: Run) -> bool:
    site, trial = failure.site, failure.trial
    if failure.ending.status == Status.MISALIGNED:
        return True
    if failure.ending.buffer >= 0 and failure.ending.status != Status.BAD_ACCESS:
        # Moving a tile also changes what guard pages can see.
        return False
    aligned = replace(trial, position=Position.ALIGNED)
    # A kernel with state of its own may pass when merely run again.
    return site.failure(aligned) is None and site.failure(trial) is not None


def _confused_role(failure: Run) -> Diagnostic | None:
    site, trial = failure.site, failure.trial
    name, step = site.kernel.name, trial.steps[-1]
    output = site.description.output.name
    defined_at = site.kernel.signature(step).location
    as_body = [replace(trial, role="body"), *site.trials("body", trial.steps)]
    on_identity = (replace(each, fill=Fill.IDENTITY) for each in as_body)
    if (
        trial.role == "body"
        and not _skips_elements(failure)
        and not site.first_failure(on_identity)
    ):
        fix = f"make {step.symbol} ({defined_at}) assign"
        if site.kernel.contract.reduction:
            fix = f"return `None` as the body, so that reset and update are used; or {fix}"
        message = f"the body of `{name}` adds to what `{output}` holds, but nothing resets it first"
        return finding("body-accumulates", step.location, message, fix, findings.example(failure))
    if trial.role == "update" and not site.first_failure(as_body):
        message = (
            f"the update of `{name}` overwrites `{output}`, losing what earlier steps put there"
        )
        fix = f"make {step.symbol} ({defined_at}) accumulate, or return it as the body"
        return finding("update-overwrites", step.location, message, fix, findings.example(failure))
    return None


def _skips_elements(failure: Run) -> bool:
    """Whether all that is wrong is elements that the kernel never writes."""
    again = failure.site.failure(replace(failure.trial, draw=Draw(Kind.ORDINARY), fill=Fill.VALUES))
    if again is None or again.wrong is None or again.got is None:
        return False
    return np.array_equal(again.got[again.wrong], again.expected.before[again.wrong])


def _depends_on_content(failure: Run) -> bool:
    """Whether a reset is right, at least in part, when the output holds the identity already."""
    again = failure.site.failure(replace(failure.trial, fill=Fill.IDENTITY))
    return again is None or bool(np.any(again.wrong != failure.wrong))


def _changed_call(failure: Run, others: Sequence[PreparedSite]) -> Diagnostic | None:
    site, trial = failure.site, failure.trial
    for steps, diagnostic in guesses(site.kernel, trial.steps):
        guess = site.failure(
            replace(trial, steps=steps), min(_GUESS_SECONDS + site.work * 1e-7, site.timeout)
        )
        if guess and guess.ending.status == Status.TIMEOUT:
            break
        if not guess and _holds(steps, failure, others):
            return replace(
                diagnostic, notes=(*diagnostic.notes, f"as it is, {findings.symptom(failure)}")
            )
    return None


def _holds(steps: Sequence[Step], failure: Run, others: Sequence[PreparedSite]) -> bool:
    """A fault that few values show may only have moved, so a small tile gets more data."""
    site, trial = failure.site, failure.trial
    variants = range(1, min(_CONFIRMING_WORK // site.work, _CONFIRMING_VARIANTS))
    more = (each for n in variants for each in site.trials(trial.role, steps, n))
    return not any(
        s.first_failure(_traced_too(s.trials(trial.role, steps), trial.traced))
        for s in (site, *others)
    ) and not site.first_failure(more)


def _traced_too(trials: list[Trial], is_traced: bool) -> list[Trial]:
    return [*traced(trials[:1] if is_traced else ()), *trials]


def _smallest(failure: Run) -> Run:
    """Lower each size in turn for as long as the result stays wrong."""
    contract, runs = failure.site.kernel.contract, 0
    for sym in size_variables(contract):
        now = failure.site.site.values[sym]
        for size in dict.fromkeys(
            n for n in (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, now // 2) if 0 < n < now
        ):
            site = resized(contract, failure.site.site, sym, size)
            if (
                site is None
                or not effort_of(contract, site).is_within(_EXPLAINABLE)
                or (runs := runs + 1) > _MAX_SHRINKING_RUNS
            ):
                continue
            try:
                smaller = failure.site.at(site).failure(failure.trial, _GUESS_SECONDS)
            except OutsideShape:
                continue
            if smaller and smaller.wrong is not None:
                failure = smaller
                break
    return failure
