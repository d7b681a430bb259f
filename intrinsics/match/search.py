"""Trying each reading of the tile, each order of operands and each assignment of loops."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice

from ..declare.contract import Contract
from ..symbolic.expr import Expr, Reduce, loads, substitute
from ..symbolic.poly import ZERO, Poly, Sym
from .binding import Binding, Solver, address
from .mapping import assignments
from .sums import with_flat_sums
from .tile import Tile, Workload
from .unify import Pairing, Unifier, pair_loads

_MAX_ATTEMPTS = 300


def bindings(
    contract: Contract,
    workload: Workload,
    given: Mapping[Sym, Poly],
    given_reals: Mapping[Sym, Expr],
    real_strides: Mapping[Sym, Poly],
) -> Iterator[Binding]:
    """Each way in which the description computes the tile. Its demands are not yet checked."""
    real_address = partial(address, workload, real_strides=real_strides)
    attempts = (
        Solver(contract, workload, tile, pairing, groups).solve(given, given_reals, real_strides)
        for tile in workload.readings
        for pairing in _pairings(contract, workload, tile)
        for groups in assignments(pairing, real_address)
    )
    return filter(None, islice(attempts, _MAX_ATTEMPTS))


def without_outer_loops(workload: Workload, count: int) -> Workload:
    """The workload of one iteration of the tile's first `count` spatial loops."""

    def narrowed(tile: Tile) -> Tile:
        fixed = {axis.sym: ZERO for axis in tile.spatial[:count]}
        bounds = (
            bound.substitute(fixed) for bound in tile.bounds if bound.symbols.isdisjoint(fixed)
        )
        (store,) = loads(substitute(tile.store, fixed))
        value = substitute(tile.value, fixed)
        return replace(
            tile, spatial=tile.spatial[count:], bounds=tuple(bounds), store=store, value=value
        )

    return replace(workload, readings=tuple(map(narrowed, workload.readings)))


def _pairings(contract: Contract, workload: Workload, tile: Tile) -> Iterator[Pairing]:
    description = contract.description
    if len(tile.parts) != len(description.results):
        return
    if (
        contract.reduction
        and tile.is_whole
        and tile.store.array in (n.array for n in loads(tile.value))
    ):
        return  # resetting the output would destroy an input
    unifier = Unifier(workload.nest.tables)

    def as_written_or_flat(wanted: Expr, found: Expr, so_far: Pairing) -> Iterator[Pairing]:
        is_paired = False
        for paired in unifier.pair(wanted, found, so_far):
            is_paired = True
            yield paired
        if not is_paired and (flat := with_flat_sums(wanted)) != wanted:
            yield from Unifier(workload.nest.tables).pair(flat, with_flat_sums(found), so_far)

    def extended(number: int, left: tuple[Tile, ...], so_far: Pairing) -> Iterator[Pairing]:
        if not left:
            yield so_far
            return
        result, operator = description.results[number], contract.led_by(number).reduction
        for place, part in enumerate(left):
            if not tile.is_whole and operator != _unfinished(part):
                continue
            start = replace(so_far, axes=(*so_far.axes, (result.axes, part.spatial)))
            for stored in pair_loads(result.store, part.store, start):
                for paired in as_written_or_flat(result.value, part.value, stored):
                    yield from extended(number + 1, left[:place] + left[place + 1 :], paired)

    for pairing in extended(0, tile.parts, Pairing()):
        # Axes of a branch that the loops never take have no partner, and length 1.
        paired = {axis for axes, _ in pairing.axes for axis in axes}
        unpaired = tuple(axis for axis in description.all_axes if axis not in paired)
        if {wanted.array for wanted, _ in pairing.loads} == set(description.operands):
            yield replace(pairing, axes=(*pairing.axes, (unpaired, ())))


def _unfinished(tile: Tile) -> str | None:
    """The operator of a reduction of which the tile holds only a part."""
    return tile.value.name if isinstance(tile.value, Reduce) and not tile.is_whole else None
