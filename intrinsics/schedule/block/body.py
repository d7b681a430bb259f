"""The inside of a tile's block: the kernel's calls, and TVM's loops for what it cannot take."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...declare.steps import Step
from ...match.edges import Edge
from ...match.sites import ARGUMENT_ALIGNMENT, activity
from ...symbolic.expr import Array, Reduce, equal
from ...symbolic.poly import Poly, dot, poly
from ...tvm_ir import nodes
from ...tvm_ir.externs import is_aligned, pointer_into, undivided
from ..record import Record
from .calls import Calls
from .copies import PaddedCopy
from .frame import Frame
from .loops import initial_loops, own_loops
from .statements import assertion, sequence, when


class Body:
    """With `for_llvm` off, it leaves out the precautions that C source has no need of."""

    def __init__(self, frame: Frame, record: Record, for_llvm: bool = True) -> None:
        claim = record.claim
        self._frame, self._claim, self._for_llvm = frame, claim, for_llvm
        self._needs_alignment = record.evidence.needs_alignment
        self._kernel, self._binding = claim.setting.kernel, claim.setting.binding
        memories = list(self._kernel.contract.packers)
        packed = {memories[number]: buffer for number, buffer in frame.packed.items()}
        self._calls = Calls(frame, claim.setting, for_llvm, packed)

    def build(self) -> nodes.Stmt:
        frame, claim = self._frame, self._claim
        body = own_loops(frame) if claim.guards else None
        tiles = [self._roles(self._calls), *map(self._padded, claim.edges)]
        for conditions, tile in reversed(list(zip(claim.ways, tiles))):
            body = when(
                frame, conditions, sequence([*self._assertions(), *self._start(), tile]), body
            )
        body = when(frame, activity(self._binding), body)
        if not self._for_llvm:
            return body
        if frame.private or self._kernel.program.mutable:
            body = undivided(body, frame.loop_values())
        return frame.marked(body)

    def packing(self, memory: Array, views: Collection[int]) -> nodes.Stmt:
        """What fills packed memory, from these views."""
        contract = self._kernel.contract
        steps = [*filter(None, [contract.setup]), *contract.packers[memory]]
        return sequence([*self._alignment_tests(views), self._calls.of(steps)])

    def _start(self) -> Iterator[nodes.Stmt]:
        tile = self._binding.tile
        if self._claim.usage.starts_with_loop:
            parts = (part for part in tile.parts if tile.is_whole or not part.is_whole)
            resets = [initial_loops(self._frame, p) for p in parts if isinstance(p.value, Reduce)]
            yield when(self._frame, [equal(tile.first, 0)], sequence(resets))

    def _roles(self, calls: Calls) -> nodes.Stmt:
        def of(roles: Sequence[str]) -> nodes.Stmt:
            steps: list[Step] = [s for role in roles for s in self._kernel.contract.roles[role]]
            return calls.of([step for step in steps if step.fills not in calls.packed])

        usage, is_first = self._claim.usage, [equal(self._binding.tile.first, 0)]
        if usage.later and usage.first[-1] == "update":
            return sequence([when(self._frame, is_first, of(usage.first[:-1])), of(usage.later)])
        return when(
            self._frame, is_first, of(usage.first), of(usage.later) if usage.later else None
        )

    def _padded(self, edge: Edge) -> nodes.Stmt:
        setting, usage, outputs = (
            self._claim.setting,
            self._claim.usage,
            self._kernel.contract.description.outputs,
        )
        copies = {copy.operand: PaddedCopy(self._frame, copy) for copy in edge.copies}
        calls = replace(
            self._calls,
            setting=replace(setting, binding=edge.applied_to(self._binding)),
            packed={
                m: b
                for m, b in self._calls.packed.items()
                if edge.leaves_alone(m, self._kernel.contract)
            },
            places={operand: copy.place for operand, copy in copies.items()},
        )
        accumulates = bool(usage.later) or usage.first[0] == "update"
        before = [
            statement
            for operand, copy in copies.items()
            if accumulates or operand not in outputs
            for statement in (copy.fill(), copy.move())
        ]
        after = [copy.move(is_back=True) for operand, copy in copies.items() if operand in outputs]
        return sequence([*before, self._roles(calls), *after])

    def _assertions(self) -> Iterator[nodes.Stmt]:
        """They protect a module that is compiled, or called, without `build`'s checks."""
        frame, name = self._frame, self._kernel.name
        # These fold away, unless a later step changes a layout.
        if pins := [*map(frame.writer.value, self._claim.pins), *frame.strides_hold()]:
            message = f"the schedule changed a layout that `{name}` depends on"
            message += "; intrinsics.build mends it, or says why not"
            yield assertion(nodes.all_of(*pins), message, self._for_llvm)
        yield from self._alignment_tests(range(len(frame.matched)))

    def _alignment_tests(self, views: Collection[int]) -> Iterator[nodes.Stmt]:
        frame, name = self._frame, self._kernel.name
        for number, (alignment, back) in self._alignments().items() if self._for_llvm else ():
            matched, array = frame.matched[number], frame.workload.views[number].array
            offset = frame.writer.index(-back, nodes.dtype_of(matched.elem_offset))
            message = f"the kernel `{name}` needs `{array.name}` aligned to {alignment} bytes"
            if number in views:
                holds = is_aligned(pointer_into(matched, "r", offset), alignment)
                yield assertion(holds, message, is_written=True)

    def _alignments(self) -> dict[int, tuple[int, Poly]]:
        """By view: a multiple of bytes, and how many elements before the view there is one."""
        needed: dict[int, int] = {}
        for operand, anchor in self._binding.anchors.items():
            size = np.dtype(operand.dtype).itemsize
            layout = self._kernel.contract.layouts[operand]
            wanted = math.lcm(layout.offset_factor * size, layout.field_alignment)
            wanted = ARGUMENT_ALIGNMENT if operand.name in self._needs_alignment else wanted
            if wanted > size:
                needed[anchor.view] = math.lcm(needed.get(anchor.view, 1), wanted)
        found, workload = {}, self._frame.workload
        for number, wanted in needed.items():
            view, storage = workload.views[number], self._claim.setting.layouts.views[number]
            buffer, size = workload.nest.buffers[view.array], np.dtype(view.array.dtype).itemsize
            alignment, back = math.gcd(wanted, storage.alignment), dot(view.start, buffer.strides)
            if buffer.is_temporary:  # its origin is in terms of loops that only lowering has
                steps = (step * size for term, step in storage.origin.terms.items() if term)
                alignment = math.gcd(alignment, *steps)
                back = poly(storage.origin.terms.get((), 0))
            if alignment > size:
                found[number] = alignment, back + buffer.offset
        return found
