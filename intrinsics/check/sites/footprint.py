"""The memory that a call site's operands own, and where to put it between guard pages."""

from __future__ import annotations

import math
import mmap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...declare.contract import Contract
from ...declare.description import Description
from ...match.sites import ARGUMENT_ALIGNMENT, CallSite, Placement, strides_at
from ...symbolic.expr import Array, Expr, Load, Op, Reduce, loads
from ...symbolic.numeric import evaluate
from ...symbolic.poly import Sym
from ..oracle.reference import Elements, Sample, grid
from ..sandbox.protocol import Memory


class OutsideShape(Exception):
    """The description reads a placeholder outside the shape that it declares."""


@dataclass(frozen=True)
class Footprint:
    """`cells` are the offsets, ascending, of the elements that the kernel may touch."""

    array: Array
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    cells: np.ndarray
    slots: np.ndarray | None  # for each index, its position in `cells`; None if they are in order

    @property
    def itemsize(self) -> int:
        return np.dtype(self.array.dtype).itemsize

    def by_index(self, content: np.ndarray) -> np.ndarray:
        return content.reshape(self.shape) if self.slots is None else content[self.slots]

    def elements(self, content: np.ndarray) -> Elements:
        return self.by_index(content)

    def cells_at(self, mask: np.ndarray) -> np.ndarray:
        """The places in the content of the elements where a mask of the operand's shape holds."""
        chosen = np.flatnonzero(np.broadcast_to(mask, self.shape))
        return chosen if self.slots is None else self.slots.ravel()[chosen]

    def positions(self, axes: tuple[int, ...]) -> np.ndarray:
        """For each element, its number when only these axes are counted through."""
        shape = [size if axis in axes else 1 for axis, size in enumerate(self.shape)]
        return np.arange(math.prod(shape)).reshape(shape)

    def index_of(self, element: int) -> list[int]:
        """The index, perhaps outside the tile, of the element at an offset."""
        index = [0] * len(self.shape)
        order = sorted(
            (d for d, s in enumerate(self.strides) if s), key=lambda d: -abs(self.strides[d])
        )
        moving = [d for d in order if self.shape[d] > 1 or d == len(self.shape) - 1] or order
        for d in moving:
            index[d] = int(element / self.strides[d]) if element < 0 else element // self.strides[d]
            element -= index[d] * self.strides[d]
        return index

    def memory(self, content: np.ndarray, is_writable: bool, start: int, slack: int = 0) -> Memory:
        """The content, with the operand's first element `start` bytes from the leading guard."""
        end = start + (int(self.cells[-1]) + 1) * self.itemsize + slack
        runs = self._runs * self.itemsize + [start, 0]
        return Memory(end + -end % mmap.PAGESIZE, is_writable, runs, content, slack)

    def start(self, residue: int, modulus: int, at_end: bool, slack: int = 0) -> int:
        """The position nearest one of the guards that is `residue` past a multiple of `modulus`."""
        before, after = (
            -int(self.cells[0]) * self.itemsize,
            (int(self.cells[-1]) + 1) * self.itemsize + slack,
        )
        earliest = before + (residue - before) % modulus
        room = -(earliest + after) % mmap.PAGESIZE
        return earliest + (room - room % modulus) * at_end

    @cached_property
    def _runs(self) -> np.ndarray:
        firsts = np.flatnonzero(np.diff(self.cells, prepend=self.cells[0] - 2) != 1)
        return np.stack([self.cells[firsts], np.diff(firsts, append=len(self.cells))], 1)


def footprints(contract: Contract, site: CallSite) -> dict[Array, Footprint]:
    """An operand owns its declared shape, as far as that lies within the real buffer."""
    read = elements_read(contract.description, site, {})
    found = {}
    for array, place in site.placements.items():
        shape, strides = site.shape(array), strides_at(contract, array, site.values)
        offsets = offsets_of(shape, strides)
        flat = offsets.ravel()
        owned = (place.room[0] <= flat) & (flat < place.room[1])
        if array in contract.description.outputs or place.is_output:
            owned[:] = True
        elif not owned.all():
            mask = np.zeros(shape, bool)
            for indices in read[array]:
                mask[indices] = True
            owned |= mask.ravel()
            owned[0] |= not owned.any()
        found[array] = footprint_of(array, strides, offsets, owned)
    for array in contract.scratch:
        count = max(int(np.prod(site.shape(array))), 1)
        found[array] = Footprint(array, (count,), (1,), np.arange(count), None)
    return found


def overlaid(*parts: Footprint) -> dict[Array, Footprint]:
    """Operands that start at one address. Each then owns the cells of all."""
    cells = np.unique(np.concatenate([part.cells for part in parts]))
    return {
        part.array: replace(
            part, cells=cells, slots=part.by_index(np.searchsorted(cells, part.cells))
        )
        for part in parts
    }


def offsets_of(shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    steps = np.ix_(*(np.arange(size) * stride for size, stride in zip(shape, strides)))
    return np.asarray(sum(steps, np.zeros((), np.int64)))


def footprint_of(
    array: Array, strides: tuple[int, ...], offsets: np.ndarray, owned: np.ndarray
) -> Footprint:
    flat = offsets.ravel()
    if owned.all() and np.all(flat[1:] > flat[:-1]):
        return Footprint(array, offsets.shape, strides, flat, None)
    cells = np.sort(flat[owned])
    cells = cells[np.diff(cells, prepend=cells[0] - 1) > 0]
    slots = np.minimum(np.searchsorted(cells, offsets), len(cells) - 1)
    return Footprint(array, offsets.shape, strides, cells, slots)


def residues(place: Placement, itemsize: int) -> list[int]:
    """The addresses, modulo 64 bytes, of the site's calls; the least aligned first."""
    step = math.gcd(place.step * itemsize, place.alignment)
    found = range(place.offset * itemsize % step, ARGUMENT_ALIGNMENT, step)
    return sorted(found, key=lambda residue: residue & -residue or ARGUMENT_ALIGNMENT)


def elements_read(
    description: Description, site: CallSite, sample: Sample
) -> dict[Array, list[tuple[Any, ...]]]:
    positions: Mapping[Sym, Any] = grid(description, site.values, sample)
    read: dict[Array, list[tuple[Any, ...]]] = {array: [] for array in description.inputs}

    def visit(expr: Expr, conditions: tuple[Any, ...]) -> None:
        if isinstance(expr, Load):
            indices = [index.evaluate(positions) for index in expr.indices]
            shape = site.shape(expr.array)
            if conditions:
                *indices, taken = np.broadcast_arrays(
                    *indices, np.logical_and.reduce(np.broadcast_arrays(*conditions))
                )
                indices = [index[taken] for index in indices]
            if any(np.any((index < 0) | (index >= size)) for index, size in zip(indices, shape)):
                reach = [int(np.max(i)) if np.min(i) >= 0 else int(np.min(i)) for i in indices]
                raise OutsideShape(f"{expr.array.name}{reach}, outside its shape {list(shape)}")
            read[expr.array].append(tuple(indices))
        elif isinstance(expr, Reduce):
            visit(expr.body, conditions)
        elif isinstance(expr, Op) and expr.name == "if_then_else" and not loads(expr.args[0]):
            holds = evaluate(expr.args[0], positions)
            visit(expr.args[1], (*conditions, holds))
            visit(expr.args[2], (*conditions, ~holds))
        elif isinstance(expr, Op):
            for arg in expr.args:
                visit(arg, conditions)

    for value in [description.value] if sample else description.values:
        visit(value, ())
    return read
