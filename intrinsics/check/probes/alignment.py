"""Moving operands off their real alignment, and right up to the guard pages.

That shows whether `build` may pass any NumPy array, and lets the guards see an overrun that tracing
cannot.
"""

from dataclasses import replace

from ...match.sites import ARGUMENT_ALIGNMENT
from ..sandbox.protocol import Status
from ..trial import Position, PreparedSite, Run


class AlignmentProbe:
    def __init__(self) -> None:
        self.needs_alignment: set[str] = set()  # the operands that cannot be moved
        self._swept: set[str] = set()

    def failure(self, site: PreparedSite, role: str, may_trace: bool = True) -> Run | None:
        flush = [replace(trial, position=Position.FLUSH) for trial in site.trials(role)[:2]]
        askew = replace(flush[0], position=Position.ASKEW)
        # x86 may tolerate in one build of the kernel what it faults on in another; tracing is sure.
        program, probes = site.kernel.program, [askew]
        if may_trace and (program.may_need_alignment or program.may_test_addresses):
            probes.insert(0, replace(askew, traced=True))
        skewed = list(probes)
        if program.untraceable or program.imported or program.may_test_addresses:
            probes = [*flush, *probes]
        if program.may_test_addresses and role not in self._swept:
            self._swept.add(role)  # once, since it takes a run for each address that NumPy may give
            smallest = min(footprint.itemsize for footprint in site.footprints.values())
            sweep = [replace(askew, residue=n) for n in range(1, ARGUMENT_ALIGNMENT // smallest)]
            probes += sweep
            if site.sandbox.compiled.code.may_test_pages:
                probes += [replace(each, straddles=1) for each in sweep]
        operands = [array for array in site.buffers if array in site.kernel.contract.layouts]
        # Code that aligns one pointer may take it that the others have moved with it.
        apart = [replace(p, only=a) for a in operands for p in skewed if program.may_test_addresses]
        if site.first_failure([*probes, *apart]) is None:
            return None
        failures = {a: site.first_failure(replace(t, only=a) for t in probes) for a in operands}
        for failure in filter(None, failures.values()):
            if failure.ending.status == Status.SIGNAL and failure.ending.buffer >= 0:
                return failure
        self.needs_alignment.update(
            a.name for a in [a for a in operands if failures[a]] or operands
        )
        return None
