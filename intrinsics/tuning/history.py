"""What has been measured for a task, kept in MetaSchedule's database."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any
from urllib.parse import quote, unquote

from ..check.kernel import compile_kernel
from ..symbolic import canonical
from ..tvm_ir import meta, nodes
from .arranging import Choice
from .plans import Plan
from .task import Task

KEY, VERSION = "intrinsics.plan", 1  # an annotation of the root block, in each trace
Candidate = tuple[Choice, ...]


class History:
    """`circumstances` is all else that a time depends on. Records of any others are left alone."""

    def __init__(self, database: meta.Database, task: Task, circumstances: object) -> None:
        self._database, self._task = database, task
        fits = [fit for options in task.sites for fit, _ in options]
        kernels = [compile_kernel(fit.intrinsic, task.cpu).kernel for fit in fits]
        code = [(kernel.program.digest, kernel.contract, kernel.libraries) for kernel in kernels]
        loops = [(fit.block, [loop.positions for loop in fit.loops]) for fit in fits]
        function = nodes.structural_hash(task.module["main"])
        self._key = canonical.digest_of(
            (function, code, loops, task.cpu, task.machine, circumstances)
        )[:24]
        self.seconds: dict[Candidate, float] = {}
        self.winners: dict[int, Candidate] = {}  # by the trials of the search that chose it
        for text, seconds in meta.annotated_records(database, KEY):
            note = json.loads(unquote(text))
            if note["version"] == VERSION and note["key"] == self._key:
                candidate = tuple(
                    self._choice(place, *each) for place, each in enumerate(note["plans"])
                )
                self.seconds[candidate] = min(seconds, self.seconds.get(candidate, seconds))
                self.winners |= {note["won"]: candidate} if note["won"] else {}

    def add(self, candidate: Candidate, sch: nodes.Schedule, seconds: float, won: int = 0) -> None:
        """It is on the disk when this returns."""
        self.seconds[candidate] = seconds
        kernels = ([fit for fit, _ in options] for options in self._task.sites)
        plans = [(fits.index(fit), asdict(plan)) for fits, (fit, plan) in zip(kernels, candidate)]
        note = {"version": VERSION, "key": self._key, "plans": plans, "won": won}
        sch = sch.copy()
        sch.annotate(
            sch.get_sblock("root"),
            KEY,
            quote(json.dumps(note, separators=(",", ":")), safe="{}[]:,"),
        )
        meta.commit(self._database, self._task.module, sch, seconds, self._task.cpu.target)

    def leaders(self) -> list[Candidate]:
        ran = (candidate for candidate, seconds in self.seconds.items() if seconds < meta.FAILED)
        return sorted(ran, key=self.seconds.__getitem__)

    def _choice(self, place: int, option: int, fields: dict[str, list[int] | bool]) -> Choice:
        typed: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()
        }
        return self._task.sites[place][option][0], Plan(**typed)
