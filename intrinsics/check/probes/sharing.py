"""One array given as two inputs, for which a kernel may have a path of its own: x·x, say."""

from collections.abc import Iterator
from itertools import combinations, islice

from ...symbolic.expr import Array
from ..sites.footprint import residues
from ..trial import PreparedSite, Run

_MOST_PAIRS = 3


def shared_input_failure(site: PreparedSite, role: str) -> Run | None:
    if not (site.sandbox.compiled.code.equates_pointers or site.kernel.program.may_test_addresses):
        return None
    for pair in islice(_pairs(site), _MOST_PAIRS):
        shared = site.sharing(pair)
        if failure := shared.failure(shared.trials(role)[0]):
            return failure
    return None


def _pairs(site: PreparedSite) -> Iterator[tuple[Array, Array]]:
    """The inputs that could start at one address, and hold the same data."""
    contract, places = site.kernel.contract, site.site.placements
    plain = [
        array
        for array in contract.description.inputs
        if array in site.description.inputs and not places[array].is_output
    ]
    for first, second in combinations(plain, 2):
        if first.dtype != second.dtype or contract.domain_of(first) != contract.domain_of(second):
            continue
        # The first one's alignment serves both, so it must be among the second's.
        for one, other in (first, second), (second, first):
            ours, theirs = (residues(places[a], site.footprints[a].itemsize) for a in (one, other))
            if ours[0] in theirs:
                yield one, other
                break
