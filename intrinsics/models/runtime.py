"""What `compile_model` returns. Loading one imports none of the compiler's passes."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np

from ..schedule.record import records_in
from ..schedule.runtime.archive import Archive, Json
from ..schedule.runtime.arrays import ArrayLike
from ..schedule.runtime.caller import Caller
from ..schedule.runtime.code import Code, FreshCode, SharedObject
from ..schedule.runtime.parameters import Parameter
from ..schedule.runtime.saveable import Saveable
from ..target.cpu import Cpu
from ..tvm_ir import nodes, runtime
from ..tvm_ir.codegen import compile_module
from ..tvm_ir.relax import machine
from ..tvm_ir.relax.nodes import VirtualMachine
from ..tvm_ir.relax.passes import tvm_failures_explained
from .alignment import with_inputs_in_place
from .formats import passed_as
from .inputs import Input, checked_feeds
from .memory import with_memory_settled
from .report import ModelReport, Placement, Step

if TYPE_CHECKING:
    from .lowering import LoweredModel

Feeds = Mapping[str, ArrayLike]


class CompiledModel(Saveable):
    """Call `run`. `report` says which kernel runs each operator, or why none does."""

    KIND = "model"

    def __init__(self, lowered: LoweredModel, cpu: Cpu) -> None:
        self.report = lowered.report
        self.inputs = lowered.inputs
        self.output_names = lowered.output_names
        self._output_dtypes = lowered.output_dtypes
        with tvm_failures_explained():
            module, self._alignments = with_inputs_in_place(lowered.module, cpu)
            module, self._keeps_memory = with_memory_settled(module)
            module, weights = machine.with_weights_apart(module)
            self._program = compile_module(module, cpu.target).mod
        functions = [f for f in module.functions.values() if isinstance(f, nodes.PrimFunc)]
        self._code: Code = FreshCode(machine.native_modules(self._program), functions, cpu)
        self._has_state = any(record.kernel.program.mutable for record in records_in(functions))
        self._weights = runtime.Array(weights)
        self._writes_inputs = machine.may_write_inputs(lowered.module)
        reason = cpu.obstacle()
        self._obstacle = reason and f"the model was compiled for {cpu}, but {reason}"
        self._process: int | None = None
        if not self._obstacle:
            self._start()

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        """The outputs, in the model's order. They are the caller's to keep."""
        if self._process != os.getpid():  # at a fork, another thread may have been in a run
            self._start()
        with self._starting:  # each run needs a machine of its own, but not code or weights
            main = self._idle.pop() if self._idle else self._entry(self._machine())
        try:
            return self._run(main, feeds)
        except RuntimeError as error:
            if machine.is_out_of_memory(error):
                raise MemoryError(
                    "the model needs more memory than there is, at these sizes"
                ) from None
            raise
        finally:
            self._idle.append(main)

    def _start(self) -> None:
        self._idle = [self._entry(self._machine())]
        self._starting = threading.Lock()
        self._turn = threading.Lock() if self._has_state else nullcontext()
        self._process = os.getpid()

    def _machine(self) -> VirtualMachine:
        if self._obstacle:
            raise RuntimeError(self._obstacle)
        return machine.start_machine(self._program, self._keeps_memory)

    def _entry(self, started: VirtualMachine) -> Caller:
        inputs = [
            Parameter(
                name=x.name,
                shape=x.named_shape,
                dtype=np.dtype(passed_as(x.dtype) if self._output_dtypes else x.dtype),
                alignment=alignment,
            )
            for x, alignment in zip(self.inputs, self._alignments)
        ]
        return Caller(started["main"], [*inputs, None])

    def _run(self, main: Caller, feeds: Feeds) -> list[np.ndarray]:
        arrays = checked_feeds(self.inputs, feeds)
        if self._writes_inputs:
            arrays = list(map(np.copy, arrays))
        if self._output_dtypes:
            arrays = [x.view(passed_as(i.dtype)) for x, i in zip(arrays, self.inputs)]
        with self._turn:
            outputs = machine.arrays_in(main.call([*arrays, self._weights]))
        return list(map(np.ndarray.view, outputs, self._output_dtypes)) or outputs

    def _store(self, archive: Archive) -> Json:
        return {
            "code": self._code.store(archive),
            "program": archive.add(runtime.written(self._program)),
            "weights": list(map(archive.add_tensor, self._weights)),
            "inputs": list(map(Input.to_json, self.inputs)),
            "alignments": self._alignments,
            "outputs": self.output_names,
            "output_dtypes": self._output_dtypes,
            "has_state": self._has_state,
            "keeps_memory": self._keeps_memory,
            "writes_inputs": self._writes_inputs,
            "report": asdict(self.report),
        }

    def _restore(self, archive: Archive, fields: Json) -> None:
        self._code = code = SharedObject.stored_in(archive, fields["code"])
        program = archive.blobs[fields["program"]].tobytes()
        self._program = machine.load_program(program, code.load())
        self._weights = runtime.Array(list(map(archive.tensor, fields["weights"])))
        self.inputs = tuple(map(Input.from_json, fields["inputs"]))
        self._alignments = fields.get("alignments", [runtime.TENSOR_ALIGNMENT] * len(self.inputs))
        self.output_names = tuple(fields["outputs"])
        self._output_dtypes = tuple(fields.get("output_dtypes", ()))
        self._writes_inputs, self._obstacle = fields["writes_inputs"], None
        self._has_state = fields.get("has_state", True)
        self._keeps_memory = fields.get("keeps_memory", True)
        steps = tuple(Step(**_with_tuples(each)) for each in fields["report"].get("steps", ()))
        placements = (Placement(**_with_tuples(each)) for each in fields["report"]["placements"])
        self.report = ModelReport(tuple(placements), tuple(fields["report"]["remarks"]), steps)
        self._start()


def _with_tuples(fields: Json) -> Json:
    return {key: tuple(each) if isinstance(each, list) else each for key, each in fields.items()}
