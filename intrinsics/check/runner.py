"""Which trials a kernel gets at each call site, within fixed budgets."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ..diagnostics import Diagnostic
from ..match.sites import CallSite
from .blame import findings
from .blame.hypotheses import blame, with_overreads
from .evidence import Evidence, Gap, LargeCall
from .oracle import data
from .oracle.contents import Draw
from .probes.alignment import AlignmentProbe
from .probes.branches import BranchSearch, TooLarge
from .probes.inputs import (
    extreme_failure,
    long_reduction_failure,
    start_failure,
    steered_failure,
    structured_failure,
)
from .probes.overreads import poisoned
from .probes.paths import Paths
from .probes.probed import ProbedCode, shares_probes
from .probes.races import races
from .probes.sharing import shared_input_failure
from .probes.terms import TermProbe
from .sandbox.process import Sandbox
from .sandbox.protocol import Comparisons, Status
from .sites.choice import choose, identity, price, stand_ins
from .sites.footprint import OutsideShape
from .sites.free import FreeValues
from .sites.sampled import choose_sample
from .sites.sizes import Effort, effort_of, in_words
from .static.linkage import UNUSED_ROLE
from .static.roles import Usage
from .trial import PreparedSite, Run, Trial, traced

_SMALL = Effort(1 << 21, 1 << 17)  # gets every kind of data and every probe
_TRACEABLE = Effort(1 << 24, 1 << 22)
_WHOLE = Effort(1 << 32, 1 << 23)  # all of its outputs are compared
_COMPARED = 1 << 18  # elements of a larger call's reference
_SEARCHED = Effort(1 << 20, 1 << 19)  # of a site that the search only guesses to be of interest
_LONGEST_SEARCHED, _LONGEST_COMPARED = Effort(1 << 25, 1 << 23), 1 << 15
_LONGEST_RUN = 1 << 39  # operations; `timeout` usually ends it first
_TRACED_ON_ALL_DATA, _RUN_ONCE, _ALIGNMENT_WORK = 1 << 16, 1 << 29, 1 << 22  # operations
_ALL_DATA_ELEMENTS, _SEARCHED_ON_ALL_DATA = 1 << 20, 256
_SPECIAL_DATA_ELEMENTS = 1 << 23
_TOTAL_WORK = 1 << 28  # of the sites that get every trial
_OUTPUTS_WANTED, _MOST_REPEATS = 128, 6  # a tile with few outputs is run on more data
_LARGE_RESIDUES = 3  # of its real alignments, at which a large call is run
_EXPLAINED_SITES, _EXPLAINED_POINTS = 64, 8
_EMULATED_SHARE = 16  # an emulator gets this fraction of each budget of operations


@dataclass(frozen=True, kw_only=True)
class Job:
    sites: Sequence[CallSite]
    usage: Usage
    roles: Sequence[str]  # those that can be called; a fault in one that is not in use is a warning
    free: FreeValues | None
    has_more_sites: bool = False
    seed: int
    timeout: float


class _Found(Exception):
    """Ends the checks of a role."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        self.diagnostic = diagnostic


class Runner:
    """It compares one of the description's results, by its number."""

    def __init__(self, sandbox: Sandbox, job: Job, result: int = 0) -> None:
        self._contract = sandbox.compiled.kernel.contract.led_by(result)
        self._kernel = replace(sandbox.compiled.kernel, contract=self._contract)
        self._sandbox, self._job = sandbox, job
        self._share = _EMULATED_SHARE if sandbox.emulator else 1
        self._alignment, self._terms = AlignmentProbe(), TermProbe(math.isqrt(self._share))
        self._prepared: dict[Hashable, PreparedSite] = {}
        self._efforts: dict[Hashable, Effort] = {}
        self._gaps: list[Gap] = [Gap("sites")] if job.has_more_sites else []
        self._large_calls: dict[LargeCall, None] = {}
        self._run: set[Hashable] = set()
        self._races = False
        self._role = ""
        self._passed: list[PreparedSite] = []  # the small sites at which the role was right
        self._searched: list[PreparedSite] = []  # likewise, of those that the search found
        self._paths = Paths()
        # Special data matter at every edge, unless the formula is mostly a sum of products.
        formula = self._contract.typed.description.value
        self._is_delicate = not (data.is_polynomial(formula) or data.is_contraction(formula))
        self._shares_probes = shares_probes(self._contract)

    def run(self) -> tuple[Diagnostic, ...]:
        found: list[Diagnostic] = []
        roles = [role for role in self._job.roles if role != "reset" or self._contract.reduction]
        used = [role for role in roles if role in self._job.usage.roles]
        for role in used:
            found += self._check_role(role)
            if found and found[-1].code == "timeout":
                break
        for role in (role for role in roles if role not in used and not found):
            found += [d.softened(UNUSED_ROLE.format(role=role)) for d in self._check_unused(role)]
        return tuple(reversed({(d.code, d.file, d.line): d for d in reversed(found)}.values()))

    def evidence(self) -> Evidence:
        if not self._run:
            return Evidence.of_no_run(self._kernel, "every call is too large to run")
        gaps, own = list(self._gaps), set(map(identity, self._job.sites))
        if not any(site.has_compared for site in self._prepared.values()):
            gaps.append(Gap("undefined"))
        elif self._terms.is_blind:
            gaps.append(Gap("blind"))
        one_of_each = {(gap.kind, gap.file, gap.line): gap for gap in reversed(gaps)}
        return Evidence(
            roles=tuple(role for role in self._job.roles if role in self._job.usage.roles),
            sites=len(own),
            sites_run=len(own & self._run),
            sites_found=len(self._run - own) if self._job.free else 0,
            kinds_of_data=max(len(site.kinds) for site in self._prepared.values()),
            seed=self._job.seed,
            large_calls=tuple(self._large_calls)[:4],
            gaps=tuple(reversed(one_of_each.values())),
            races=self._races,
            needs_alignment=tuple(sorted(self._alignment.needs_alignment)),
        )

    def _check_role(self, role: str) -> list[Diagnostic]:
        self._role, self._passed, self._searched, self._paths = role, [], [], Paths()
        sites = [site for site in self._job.sites if self._calls_it(site)]
        chosen, rest = choose(self._contract, sites, _TOTAL_WORK // self._share)
        try:
            for site in chosen:
                self._check_site(site)
            if self._job.free:
                self._search(self._job.free)
            else:
                self._run_once(rest)
            return self._probe_small_sites()
        except _Found as found:
            return [found.diagnostic]

    def _check_unused(self, role: str) -> list[Diagnostic]:
        sites, self._role = self._passed[:2], role
        for site in sites:
            trials = site.trials(role)
            if failure := site.first_failure([*traced(trials[:2]), *trials]):
                return [blame(failure, sites)]
        return []

    def _calls_it(self, site: CallSite) -> bool:
        return self._role in (self._job.usage.first if site.is_first else self._job.usage.later)

    def _check_site(self, site: CallSite) -> None:
        if self._fits(site, _SMALL):
            self._check_thoroughly(self._prepare(site))
            return
        real = self._prepare_if_possible(site)
        smaller = self._stand_ins(site, real)
        for stand_in in smaller:
            self._check_thoroughly(stand_in)
        traced_at = [s.site for s in smaller if self._fits(s.site, _TRACEABLE)]
        sizes = in_words(self._contract, site)
        if not traced_at:
            self._gaps.append(Gap("untraced", sizes))
        if real is None:
            self._gaps.append(Gap("too large", sizes))
        elif real not in smaller and self._check_large(real) and traced_at:
            words = tuple(in_words(self._contract, each) for each in traced_at)
            self._large_calls[LargeCall(sizes, words, real.sample is not None)] = None

    def _stand_ins(self, site: CallSite, real: PreparedSite | None) -> list[PreparedSite]:
        smaller = stand_ins(self._contract, site, lambda each: self._fits(each, _SMALL))
        prepared = dict.fromkeys(
            self._prepare(each) for each in smaller if self._fits(each, _WHOLE)
        )
        # The kernel need not be right at a size that the schedule never passes.
        taken = [s for s in prepared if s is real or not s.failure(s.trials(self._role)[0])]
        if len(taken) == len(prepared) or real is None or real.failure(real.trials(self._role)[0]):
            return list(prepared)
        return taken or ([real] if self._fits(site, _TRACEABLE) else [])

    def _check_thoroughly(self, site: PreparedSite) -> None:
        if site in self._passed:
            return
        trials = site.trials(self._role)
        is_small, is_traceable = (self._fits(site.site, size) for size in (_SMALL, _TRACEABLE))
        # Tracing comes first: it stops at a bad access, before that can do any harm.
        if is_traceable:
            count = 1 if self._passed or not is_small else 3  # which takes each soil once
            is_tiny = (
                site.work <= _TRACED_ON_ALL_DATA // self._share // (len(self._passed) + 1) ** 2
            )
            notes_path = is_small and (self._is_delicate or self._shares_probes)
            self._trace(site, replace(trials[0], turn=len(self._passed)), notes_path)
            self._expect(site, traced(trials[1 : None if is_tiny else count]))
        if site.largest_array > _ALL_DATA_ELEMENTS:
            trials = [t for t in trials if t.turn < 2 or t.draw.kind in data.INTEGER_ENDS]
        self._expect(site, trials)
        if not self._passed and not self._kernel.program.inlined:  # it may remember an address
            self._expect(site, (replace(trial, turn=0) for trial in trials[:2]))
        if any(layout.overread for layout in self._contract.layouts.values()):
            self._expect(site, poisoned(site, self._role))
        if is_small and self._role != "reset":
            self._expect(site, self._repeats(site))
        if self._kernel.program.may_test_addresses:
            count = min(site.real_alignments(), _ALIGNMENT_WORK // site.work + 1)
            moved = [replace(trials[1], residue=n) for n in range(1, count)]
            self._expect(site, traced(moved) if site.work <= _TRACED_ON_ALL_DATA else ())
            self._expect(site, moved)
        if is_small and self._sandbox.compiled.code.may_test_pages:
            self._expect(site, (replace(trials[1], straddles=share) for share in (0.5, 1)))
        self._raise(self._terms.failure(site, self._role))
        if is_traceable:
            self._check_alignment(site)
        self._passed.append(site)
        self._run.add(identity(site.site))

    def _repeats(self, site: PreparedSite) -> Iterator[Trial]:
        """More data for a tile with few outputs. A short edge may have comparisons of its own."""
        wanted = _OUTPUTS_WANTED // len(site.footprints[site.description.output].cells)
        for variant in range(1, min(wanted, _MOST_REPEATS)) if not self._passed else ():
            yield from site.trials(self._role, variant=variant)
        if data.Kind.THRESHOLDS in site.kinds and site.work < _OUTPUTS_WANTED:
            for variant in range(1, wanted // 2):
                yield site.trial(self._role, Draw(data.Kind.THRESHOLDS, variant), variant)

    def _check_large(self, site: PreparedSite, rounds: int = 2) -> bool:
        """The optimised build at the real size. Whether that ended in time."""
        for trial in site.trials(self._role)[: 1 if site.work > _RUN_ONCE else rounds]:
            if site.work > _RUN_ONCE and (sparse := self._terms.sparse_trial(site, self._role)):
                trial = sparse
            failure = site.failure(trial)
            if failure and failure.ending.status == Status.TIMEOUT and site.work > _TRACEABLE.work:
                self._gaps.append(Gap("too slow", in_words(self._contract, site.site)))
                return False
            self._raise(failure)
        if self._is_delicate and rounds > 1 and site.largest_array <= _SPECIAL_DATA_ELEMENTS:
            special = (data.Kind.WIDE, data.Kind.THRESHOLDS)  # a large call may have its own code
            self._expect(site, (t for t in site.trials(self._role) if t.draw.kind in special))
        if site.work <= _RUN_ONCE:
            self._raise(self._terms.failure(site, self._role))
            self._move_large(site)
        if site.work <= _LONGEST_SEARCHED.work and self._role != "reset":
            self._raise(long_reduction_failure(site, self._role))
        site.forget()
        self._run.add(identity(site.site))
        return True

    def _move_large(self, site: PreparedSite) -> None:
        """A large call may have code of its own, such as streaming stores, that needs alignment."""
        program = self._kernel.program
        if program.may_need_alignment or program.may_test_addresses:
            first, count = site.trials(self._role)[0], min(site.real_alignments(), _LARGE_RESIDUES)
            self._expect(site, (replace(first, residue=n) for n in range(1, count)))
            self._check_alignment(site, may_trace=site.work <= _ALIGNMENT_WORK and not site.sample)

    def _check_alignment(self, site: PreparedSite, may_trace: bool = True) -> None:
        if failure := self._alignment.failure(site, self._role, may_trace):
            raise _Found(with_overreads(findings.describe(failure), failure, self._small_sites()))

    def _run_once(self, sites: Sequence[CallSite]) -> None:
        budget = 64 * _TOTAL_WORK // self._share
        for site in sites:
            budget -= price(self._contract, site)
            if budget < 0 or (prepared := self._prepare_if_possible(site)) is None:
                self._gaps.append(Gap("sites"))
                return
            self._check_large(prepared, rounds=1)

    def _search(self, free: FreeValues) -> None:
        known: dict[Hashable, Comparisons] = {}

        def visit(site: CallSite, is_needed: bool) -> Comparisons:
            key = identity(site)
            if key not in known and self._calls_it(site):
                if self._fits(site, _SEARCHED):
                    known[key] = self._check_briefly(site)
                elif is_needed:
                    prepared = self._prepare_if_possible(site) if self._is_quick(site) else None
                    if prepared is None or not self._check_large(prepared):
                        raise TooLarge
                    known[key] = {}
            return known.get(key, {})

        code, snapshot = self._sandbox.compiled.code, self._kernel.snapshot
        search = BranchSearch(free, visit, code, math.isqrt(self._share))
        search.run()
        for site in search.longest_sites():
            if self._calls_it(site) and self._fits(site, _LONGEST_SEARCHED):
                with suppress(OutsideShape):
                    if sampled := self._prepare_sampled(site, _LONGEST_COMPARED):
                        self._check_large(sampled, rounds=1)
        for address, point in search.unreached.items():
            sizes = ", ".join(f"{sym}={value:.10g}" for sym, value in point.items())
            line = self._sandbox.line_at(address % 2**32)
            place = (snapshot.name_of(line), line.line) if line else ()
            self._gaps.append(Gap("branch", sizes, *place))
        self._gaps += (Gap("branch", f"sizes that reach {n:.10g}") for n in search.unmet_thresholds)

    def _check_briefly(self, site: CallSite) -> Comparisons:
        if any(min(site.shape(array), default=1) < 1 for array in self._contract.layouts):
            return {}
        try:
            prepared = self._prepare(site)
        except OutsideShape:  # the loops themselves cannot run there
            return {}
        first, *others = prepared.trials(self._role)
        if not prepared.is_meaningful():
            return {}
        comparisons = self._trace(prepared, first, True)
        ends = [trial for trial in others if trial.draw.kind in data.INTEGER_ENDS[:3]]
        is_tiny = prepared.work <= _SEARCHED_ON_ALL_DATA and self._contract.reduction is None
        self._expect(prepared, [first, *(others if is_tiny else ends or others[:1])])
        self._raise(self._terms.failure(prepared, self._role, is_brief=True))
        prepared.forget()
        self._searched.append(prepared)
        self._run.add(identity(site))
        return comparisons

    def _trace(self, site: PreparedSite, trial: Trial, notes_path: bool) -> Comparisons:
        run = site.run(replace(trial, traced=True), records_comparisons=notes_path)
        self._raise(run if run.failed else None)
        self._paths.note(site, run.reply.comparisons)
        return run.reply.comparisons

    def _probe_small_sites(self) -> list[Diagnostic]:
        small = [site for site in self._passed if self._fits(site.site, _SMALL)]
        # Sites are taken from both ends, so these are a full tile and a corner.
        sites = dict.fromkeys(
            [*small[:2], *(self._paths.beyond(small[:2]) if self._is_delicate else ())]
        )
        if (self._kernel.program.imported or self._contract.setup) and small:
            self._races |= races(max(small, key=lambda site: site.work), self._role)
        if self._role == "reset" or not small:  # it reads no data
            return []
        self._raise(start_failure(small[0], self._role))
        branches = small[0].branches_on_data(self._role)
        probed = ProbedCode(self._role, self._paths)
        if self._shares_probes:
            sites = dict.fromkeys(probed.choose(sites))
        for site in sites:
            self._raise(structured_failure(site, self._role, branches))
            self._raise(shared_input_failure(site, self._role))
        # A short sum may not reach a threshold.
        longest = sorted(self._searched, key=lambda site: site.work)[-1:]
        for site in dict.fromkeys([*small[:2], *longest]):
            self._raise(steered_failure(site, self._role))
        if branches:
            self._raise(self._terms.lone_term_failure(small[0], self._role))
        for site in sites:
            if failure := extreme_failure(site, self._role):
                is_harmless = failure.wrong is not None or failure.ending.status == Status.TIMEOUT
                return [findings.extreme(failure) if is_harmless else findings.describe(failure)]
        probed.remember()
        return []

    def _expect(self, site: PreparedSite, trials: Iterable[Trial]) -> None:
        self._raise(site.first_failure(trials))

    def _raise(self, failure: Run | None) -> None:
        if failure:
            self._run.add(identity(failure.site.site))
            # The schedule's own sites have one value for all run-time reals, which hides a swap.
            searched = self._searched[:: len(self._searched) // _EXPLAINED_POINTS + 1]
            found = blame(failure, [*(list(self._small_sites(3)) or self._passed[-1:]), *searched])
            raise _Found(with_overreads(found, failure, self._small_sites()))

    def _small_sites(self, count: int = _EXPLAINED_SITES) -> Iterator[PreparedSite]:
        """Those at which an explanation of a failure must hold too."""
        small = [s for s in self._job.sites if self._calls_it(s) and self._fits(s, _SMALL)]
        return map(self._prepare, small[-count:])

    def _fits(self, site: CallSite, limit: Effort) -> bool:
        return self._effort(site).is_within(Effort(limit.work // self._share, limit.elements))

    def _effort(self, site: CallSite) -> Effort:
        if (key := tuple(site.values.items())) not in self._efforts:
            self._efforts[key] = effort_of(self._contract, site)
        return self._efforts[key]

    def _is_quick(self, site: CallSite) -> bool:
        return self._effort(site).work <= _WHOLE.work // self._share**2

    def _prepare(self, site: CallSite) -> PreparedSite:
        if (key := identity(site)) not in self._prepared:
            self._prepared[key] = PreparedSite(
                self._sandbox, self._kernel, site, self._job.seed, self._job.timeout
            )
        return self._prepared[key]

    def _prepare_if_possible(self, site: CallSite) -> PreparedSite | None:
        if self._effort(site).work > _LONGEST_RUN // self._share**3:
            return None
        if self._fits(site, _WHOLE):
            return self._prepare(site)
        return self._prepare_sampled(site, _COMPARED)

    def _prepare_sampled(self, site: CallSite, elements: int) -> PreparedSite | None:
        if identity(site) in self._prepared:
            return self._prepared[identity(site)]
        if (sample := choose_sample(self._contract, site, self._job.seed, elements)) is None:
            return None
        prepared = PreparedSite(
            self._sandbox, self._kernel, site, self._job.seed, self._job.timeout, sample
        )
        return self._prepared.setdefault(identity(site), prepared)
