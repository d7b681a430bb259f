"""`tune`."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import closing
from numbers import Integral
from pathlib import Path
from typing import Any

from ..diagnostics import caller, warn_of
from ..schedule.apply import as_module, prim_funcs
from ..schedule.constants import bound
from ..schedule.options import Options
from ..schedule.runtime.arrays import ArrayLike
from ..target.cpu import resolve_target
from ..tvm_ir import meta, nodes
from ..tvm_ir.codegen import check_ffi
from ..tvm_ir.read_nest import parameter_variables
from ..tvm_ir.threads import thread_count
from .history import History
from .measuring import LocalTimer, RunnerTimer
from .search import Search
from .task import Wanted, make_task


def tune(
    func: nodes.PrimFunc,
    intrin: Wanted,
    *,
    target: Any = None,
    trials: int = 64,
    constants: Mapping[str, ArrayLike] | None = None,
    database: str | os.PathLike[str] | None = None,
    runner: meta.Runner | None = None,
    seed: int = 0,
) -> nodes.Schedule:
    """A tensorized schedule of an unscheduled function: the fastest of `trials` candidates.

    `intrin` may be a list. With `trials=0` nothing is measured, and a rule decides. Give `build`
    the same `constants`. docs/tuning.md describes the search, `database` and `runner`.
    """
    check_ffi()
    Options(seed=seed)
    if not isinstance(trials, Integral) or trials < 0:
        raise ValueError(f"`trials` must be an integer from 0 up, not {trials!r}")
    if runner is not None and not meta.is_runner(runner):
        raise TypeError(f"`runner` must be a MetaSchedule runner, not {type(runner).__name__}")
    if not isinstance(database, str | os.PathLike | None):
        raise TypeError(f"`database` must be the path of a folder, not {type(database).__name__}")
    cpu, module = resolve_target(target), _module_of(func)
    given = bound(module["main"], {} if constants is None else constants)
    names = sorted(parameter.name for parameter in given.arrays)
    if trials and runner is None and (obstacle := cpu.obstacle()):
        raise ValueError(
            f"candidates for {cpu} cannot be timed, as {obstacle}: pass a `runner`, or `trials=0`"
        )
    task = make_task(module, intrin, cpu, names, caller(), seed)
    best = task.by_rule
    if trials:
        records = meta.open_database(None if database is None else Path(database))
        history = History(records, task, (names, thread_count() if runner is None else "a runner"))
        if finished := [count for count in history.winners if count >= trials]:
            best = history.winners[max(finished)]
        else:
            timer = LocalTimer() if runner is None else RunnerTimer(runner)
            with closing(timer), tempfile.TemporaryDirectory() as folder:
                best = Search(task, history, timer, names, Path(folder), seed).run(int(trials))
    sch, report = task.tensorized(best, seed)
    warn_of(report)
    return sch


def _module_of(given: Any) -> nodes.IRModule:
    functions = list(prim_funcs(as_module(given)).values())
    if len(functions) != 1:
        raise ValueError(f"`tune` takes one function, and this module has {len(functions)}")
    if variables := parameter_variables(functions[0]):
        raise ValueError(
            f"`tune` needs fixed shapes and no scalars, but `{variables[0].name}` is known "
            "only at run time"
        )
    # As MetaSchedule writes a workload, so that its own tools find the records.
    function = functions[0].with_attr("tirx.noalias", True)
    named = (
        function
        if "global_symbol" in function.attrs
        else function.with_attr("global_symbol", "main")
    )
    return nodes.IRModule({"main": named})
