"""One seed's schedule, with the kernel and without. Either may end the process that it runs in."""

import ctypes
import mmap
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np
import tvm
from tvm import s_tir, te

from intrinsics import ValidationError, build, tensorize
from intrinsics.target.cpu import resolve_target
from intrinsics.tvm_ir.runtime import borrowed

from .choices import Chooser, choose
from .jobs import Job, kernels, make_job
from .steps import Loop, Step, step

_CANARY, _GUARD = 0x5A, 1 << 20
# How `tvm.compile` may decline a module that only `build` can mend: by the block's own assertions,
# or by TVM's checks of a matched buffer's scope, offset, type and uniqueness, or by two passes
# that `build` then does without.
_CLEAN_ERRORS = re.compile(
    "the schedule changed a layout|the kernel .* needs .* aligned"
    "|MatchBuffer .* mismatch|The buffer match constraint|tvm_access_ptr element type"
    "|has duplicate definitions|mismatched types|exceeds range of int32"
)
_TRIES = 12  # draws for one step, as TVM refuses most


@dataclass
class Log:
    """What has happened so far. It is sent on before each thing that could crash."""

    doing: str = ""
    kernel: str = ""
    before: list[Step] = field(default_factory=list)
    after: list[Step] = field(default_factory=list)
    trying: Step | None = None
    refusal: str = ""
    warnings: list[str] = field(default_factory=list)
    stock_declines: bool = False
    fault: str = ""
    fault_without_kernel: str = ""


class Fault(Exception):
    pass


class Player:
    def __init__(self, seed: int, report: Callable[[Log], None]) -> None:
        self._rng, self._report = Random(seed), report
        self._job = job = make_job(self._rng)
        self.log = Log(kernel=job.kernel)
        # Faults of lowering do not depend on LLVM's optimiser, which takes most of the time.
        level = 2 if self._rng.random() < 0.1 else 0
        self._target = tvm.target.Target({**resolve_target().target.export(), "opt-level": level})
        # `build`'s own run is tried for false refusals. It would also hide faults from us.
        self._check = "full" if self._rng.random() < 0.3 else "static"
        index_type = self._rng.choice([None, "int64"])
        function = te.create_prim_func(job.tensors, index_dtype_override=index_type)
        self._sch = s_tir.Schedule(function, seed=seed + 1, error_render_level="none")
        loops = zip(self._sch.get_loops("z"), job.tile)
        outer, inner = zip(*(self._sch.split(loop, [None, factor]) for loop, factor in loops))
        self._sch.reorder(*outer, *inner)
        if self._rng.random() < 0.15:  # so that some tiles lie wholly beyond the arrays
            self._sch.split(outer[0], [None, 3])

    def with_kernel(self) -> None:
        log = self.log
        self._random_steps(log.before, self._rng.randint(0, 4), is_tensorized=False)
        chooser = Chooser(self._sch, self._rng, is_tensorized=False)
        if not (loops := chooser.inner or chooser.outer):
            self._take(log.before, step("add_unit_loop", chooser.main))
        if not loops and not self._sch.get_loops(chooser.main):
            log.refusal = "tensorize: there is no loop"
            return
        loop = (loops or [Loop(chooser.main, 0)])[0].find(self._sch)
        self._doing("tensorize")
        try:
            tensorize(self._sch, loop, kernels()[log.kernel], target=self._target, check="static")
        except ValidationError as error:
            log.refusal = f"tensorize: {_first_error(error)}"
            return
        self._random_steps(log.after, self._rng.randint(0, 4), is_tensorized=True)
        self._doing("build")
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                function = build(self._sch, self._target, check=self._check)
            log.warnings = [str(warning.message).partition("\n")[0] for warning in caught]
        except ValidationError as error:
            log.refusal = f"build: {_first_error(error)}"
        else:
            _check(self._job, function, alignment=1)
        self._doing("tvm.compile")
        try:
            self._check_stock()
        except (RuntimeError, TypeError, ValueError) as error:
            if not _CLEAN_ERRORS.search(str(error)):
                raise
            log.stock_declines = True

    def without_kernel(self, steps: list[Step]) -> None:
        """Steps that TVM refuses here are left out: it should refuse them with the kernel too."""
        for taken in steps:
            self._take([], taken)
        self._doing("tvm.compile")
        self._check_stock()
        _check(self._job, build(self._sch, self._target), alignment=1)

    def _check_stock(self) -> None:
        compiled = tvm.compile(self._sch.mod, self._target)["main"]
        _check(self._job, lambda *arrays: compiled(*map(borrowed, arrays)), alignment=64)

    def _random_steps(self, taken: list[Step], count: int, is_tensorized: bool) -> None:
        for _ in range(count * _TRIES):
            if len(taken) < count and (chosen := choose(self._sch, self._rng, is_tensorized)):
                self._take(taken, chosen)

    def _take(self, taken: list[Step], chosen: Step) -> None:
        """Any error of a primitive's is TVM's way to refuse it."""
        self.log.trying = chosen
        self._doing(chosen.primitive)
        trial = self._sch.copy()
        trial.seed(1)
        try:
            chosen.find(trial)
            # TVM cannot copy a schedule after its own `tensorize`.
            if chosen.primitive == "tensorize":
                trial = s_tir.Schedule(trial.mod, error_render_level="none", enable_check=False)
        except Exception:
            return
        finally:
            self.log.trying = None
        self._sch = trial
        taken.append(chosen)

    def _doing(self, what: str) -> None:
        self.log.doing = what
        self._report(self.log)


def _first_error(error: ValidationError) -> str:
    found = next(d for d in error.report.diagnostics if d.severity == "error")
    return f"{found.code}: {found.message}"


def _check(job: Job, function: Callable[..., Any], alignment: int) -> None:
    given = [*job.inputs, np.full_like(job.result, 55)]
    arrays, margins = zip(*(_guarded(array, alignment) for array in given))
    function(*arrays)
    if any((margin != _CANARY).any() for pair in margins for margin in pair):
        raise Fault("it writes outside an argument")
    if not all(map(np.array_equal, arrays, [*job.inputs, job.result])):
        raise Fault("wrong numbers")


def _guarded(array: np.ndarray, alignment: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """A copy that ends as near a guard page as it can, and the canaries on both sides of it."""
    length = (array.nbytes // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, length + 2 * _GUARD), np.uint8)
    for guard in memory[:_GUARD], memory[-_GUARD:]:
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(_GUARD), 0)
    room = memory[_GUARD:-_GUARD]
    room[:] = _CANARY
    start = (length - array.nbytes) // alignment * alignment
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy, [room[:start], room[start + array.nbytes :]]
