"""Validating a model's layers on several cores, before they are lowered.

The other processes only fill the cache. Whatever they do not reach or fail at, this one checks
itself, so they can change how long a compilation takes but not what comes of it.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

import numpy as np

from ...ops.conv.chain import ChainSpec
from ...ops.families import Planner
from ...ops.plan import Epilogue, Plan
from ...target.cpu import Cpu
from ...toolchain import cache
from ...toolchain.files import memory_file
from ...tvm_ir import nodes
from ...tvm_ir.nodes import te
from .functions import NoKernel, Plans, Request

_MOST_PROCESSES = 4  # each holds a TVM of its own
_LEAST_SHARE = 4  # plans; fewer do not repay a process's imports
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Survey(Plans):
    """Notes what a model will ask for, and gives a stand-in that computes nothing."""

    @property
    def requests(self) -> list[Request]:
        return list(self._planned)

    def get(self, spec: Hashable, planner: Planner) -> Plan:
        self._planned[spec, planner] = self._stand_in
        return self._stand_in

    @cached_property
    def _stand_in(self) -> Plan:
        schedule = nodes.Schedule(te.create_prim_func([te.compute((1,), lambda _: 0.0)]))
        packed = [np.zeros(1, np.float32)] * 2
        return Plan(schedule, lambda weight, bias: packed, ())


def plan_ahead(requests: Sequence[Request], plans: Plans, progress: Callable[[str], None]) -> None:
    """This process starts at one end of what is not in the cache, and the others at the other."""
    marks = {request: ("planned", repr(request[0]), plans.cpu.config) for request in requests}
    new = sorted((request for request in requests if not cache.load(marks[request])), key=_kernels)
    count = min(len(os.sched_getaffinity(0)) - 1, _MOST_PROCESSES, len(new) // _LEAST_SHARE - 1)
    if count < 1:
        return
    with ExitStack() as processes:
        for number in range(count):
            processes.enter_context(_planning(new[::-1][number::count], plans.cpu))
        for done, request in enumerate(new):
            progress(f"Checking the kernels of {len(new)} layers: {done} done")
            with suppress(NoKernel):
                plans.get(*request)
            cache.store(marks[request], True)


def _kernels(request: Request) -> list[tuple[str, bool]]:
    """Layers with equal endings mostly share their kernels, which one process can then compile."""
    spec = request[0]
    layers = spec.layers if isinstance(spec, ChainSpec) else (spec,)
    endings = (getattr(layer, "epilogue", Epilogue()) for layer in layers)
    return [(ending.activation or "", ending.residual) for ending in endings]


@contextmanager
def _planning(requests: Sequence[Request], cpu: Cpu) -> Iterator[subprocess.Popen[bytes]]:
    with open(memory_file(pickle.dumps((cpu, requests))), "rb") as job:
        job.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            stdin=job,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    with process:
        try:
            yield process
        finally:
            process.terminate()


def serve() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # which removes temporary files
    cpu, requests = pickle.load(sys.stdin.buffer)
    plans = Plans(cpu, {}, is_quantised=False)
    for spec, planner in requests:
        with suppress(NoKernel):
            plans.get(spec, planner)
