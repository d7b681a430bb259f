"""Probes of special data that the layers of models share.

Those probes ask what a kernel's code does with odd values, so a schedule gives them to a few of its
call sites. A model calls one kernel from dozens of schedules. There, such a site is probed only if
it reaches a loop or a test that no probed site did. Every site still gets all the other checks.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace

from ...declare.contract import Contract
from ...symbolic import canonical
from ...symbolic.expr import Reduce, walk
from ...symbolic.numeric import is_float
from ...toolchain import cache
from ..oracle.data import is_polynomial
from ..sites.footprint import OutsideShape
from ..sites.sizes import Effort, cut_down, effort_of, size_variables
from ..trial import PreparedSite
from .paths import Paths

_QUICK = Effort(1 << 17, 1 << 14)  # below this, a run's time is mostly Python's
_is_sharing: ContextVar[bool] = ContextVar("is sharing probes", default=False)


@contextmanager
def sharing_probes() -> Iterator[None]:
    token = _is_sharing.set(True)
    try:
        yield
    finally:
        _is_sharing.reset(token)


def shares_probes(contract: Contract) -> bool:
    """Only for plain sums of reals. A sum of integers may overflow with its length alone."""
    description = contract.typed.description
    sums = [node for node in walk(description.value) if isinstance(node, Reduce)]
    is_real = all(is_float(array.dtype) for array in description.operands)
    return _is_sharing.get() and is_real and bool(sums) and all(map(is_polynomial, sums))


class ProbedCode:
    """The comparisons of a role's traced build that probes have passed through, by address."""

    def __init__(self, role: str, paths: Paths) -> None:
        self._role, self._paths = role, paths
        self._chosen: dict[cache.Part, set[int]] = {}

    def choose(self, sites: Iterable[PreparedSite]) -> Iterator[PreparedSite]:
        """Those that reach further code; each at a smaller size, if that reaches it too."""
        for site in sites:
            key, reached = self._key(site), self._paths.reached(site)
            probed = self._chosen.setdefault(key, set())
            new = reached - probed - (cache.load(key) or set())
            if new or not reached:
                site, reached = self._smaller(site, new) or (site, reached)
                probed |= reached
                yield site

    def remember(self) -> None:
        """Call once the chosen sites have passed."""
        for key, probed in self._chosen.items():
            if probed:
                cache.store(key, probed | (cache.load(key) or set()))

    def _smaller(
        self, site: PreparedSite, wanted: set[int]
    ) -> tuple[PreparedSite, set[int]] | None:
        contract = site.kernel.contract
        cut = cut_down(
            contract,
            site.site,
            size_variables(contract),
            lambda each: effort_of(contract, each).is_within(_QUICK),
        )
        if cut is site.site or not wanted:
            return None
        with suppress(OutsideShape):
            smaller = site.at(cut)
            trial = replace(smaller.trials(self._role)[0], traced=True)
            run = smaller.run(trial, records_comparisons=True)
            # The kernel need not be right at a size that the schedule never passes.
            if not run.failed and wanted <= run.reply.comparisons.keys():
                return smaller, set(run.reply.comparisons)
        return None

    def _key(self, site: PreparedSite) -> cache.Part:
        """With the real arguments, such as a clamp's limits, whose tests are not traced."""
        reals = tuple(
            repr(value) for value in site.site.values.values() if isinstance(value, float)
        )
        kernel, sandbox = canonical.digest_of(site.kernel), site.sandbox
        builds = cache.digest(sandbox.traced.library), tuple(sandbox.launcher)
        return "probed", kernel, builds, self._role, site.seed, reals
