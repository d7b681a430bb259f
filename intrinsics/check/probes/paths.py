"""Choosing the call sites that take the code down paths which no earlier site took."""

from ..sandbox.protocol import EQUAL, GREATER, LESS, Comparisons
from ..trial import PreparedSite

_MOST_SITES = 8


class Paths:
    """A path is told by the outcomes of the traced build's comparisons of integers."""

    def __init__(self) -> None:
        self._taken: dict[PreparedSite, set[tuple[int, int]]] = {}

    def note(self, site: PreparedSite, comparisons: Comparisons) -> None:
        self._taken[site] = {
            (address, outcome)
            for address, (outcomes, _) in comparisons.items()
            for outcome in (LESS, EQUAL, GREATER)
            if outcomes & outcome
        }

    def reached(self, site: PreparedSite) -> set[int]:
        """The addresses of its comparisons, each loop's among them; or none, if not noted."""
        return {address for address, _ in self._taken.get(site, ())}

    def beyond(self, sites: list[PreparedSite]) -> list[PreparedSite]:
        """Few further sites, which between them take every path that these leave out."""
        seen = set().union(*(self._taken.get(site, ()) for site in sites))
        found: list[PreparedSite] = []
        while len(found) < _MOST_SITES and any(taken - seen for taken in self._taken.values()):
            found.append(
                max(self._taken, key=lambda site: (len(self._taken[site] - seen), -site.work))
            )
            seen |= self._taken[found[-1]]
        return found
