"""MetaSchedule's interfaces: builders, runners, space generators and the JSON database."""

import codecs
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from tvm import IRModule
from tvm.ir.utils import derived_object
from tvm.s_tir import Schedule
from tvm.s_tir import meta_schedule as ms
from tvm.target import Target

from . import nodes

Builder: TypeAlias = ms.builder.Builder
Runner: TypeAlias = ms.runner.Runner
SpaceGenerator: TypeAlias = ms.space_generator.SpaceGenerator
Database: TypeAlias = ms.database.Database
Outcome = float | str  # a time in seconds, or what went wrong
FAILED = 1e10  # the seconds by which MetaSchedule marks a candidate that did not run


def builder_of(build: Callable[[IRModule, Target], Path | str]) -> Builder:
    """`build` gives the path of a library, or what went wrong."""

    @derived_object
    class IntrinsicsBuilder(ms.builder.PyBuilder):
        def build(
            self, inputs: Sequence[ms.builder.BuilderInput]
        ) -> list[ms.builder.BuilderResult]:
            made = (build(each.mod, each.target) for each in inputs)
            pairs = ((str(m), None) if isinstance(m, Path) else (None, m) for m in made)
            return [ms.builder.BuilderResult(*pair) for pair in pairs]

    return IntrinsicsBuilder()


def space_of(schedules: Callable[[Schedule], list[Schedule]]) -> SpaceGenerator:
    return ms.space_generator.ScheduleFn(schedules, sch_rules=[], postprocs=[], mutator_probs={})


def is_runner(given: object) -> bool:
    return isinstance(given, ms.runner.Runner | ms.runner.PyRunner)


def run_on(runner: Runner, built: Sequence[tuple[Path, nodes.PrimFunc]]) -> Iterator[Outcome]:
    """All are handed over at once, so that the runner can spread them over its machines."""
    inputs = [
        ms.runner.RunnerInput(str(path), "cpu", ms.arg_info.ArgInfo.from_prim_func(function))
        for path, function in built
    ]
    for result in (future.result() for future in runner.run(inputs)):
        yield min(map(float, result.run_secs)) if result.run_secs else _cause(result.error_msg)


def _cause(message: str | None) -> str:
    """A runner's message, without the frames of its tracebacks."""
    lines = str(message).splitlines()
    return " ".join(line for line in lines if line and not line.startswith((" ", "Traceback")))


def open_database(folder: Path | None) -> Database:
    if folder is None:
        return ms.database.MemoryDatabase()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        workloads = _mended_rows(folder / "database_workload.json")
        for place, _ in _mended_rows(folder / "database_tuning_record.json"):
            if place not in range(len(workloads)):
                raise ValueError("database_workload.json lacks the function of a record")
        return ms.database.JSONDatabase(work_dir=str(folder))
    except (OSError, RuntimeError, ValueError, IndexError) as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise ValueError(f"the database in {folder} cannot be read: {reason}") from None


def _mended_rows(path: Path) -> list[list[object]]:
    """TVM crashes on a blank line, and a search that is killed leaves half of one at the end."""
    content = path.read_bytes() if path.exists() else b""
    lines, rows, kept = content.removeprefix(codecs.BOM_UTF8).split(b"\n"), [], []
    for number, line in enumerate(lines, 1):
        try:
            row = json.loads(line)
        except ValueError:
            row = None
        if isinstance(row, list) and len(row) == 2:
            rows.append(row)
            kept.append(line + b"\n")
        elif line.strip() and number < len(lines):
            raise ValueError(f"line {number} of {path.name} is damaged")
    if (mended := b"".join(kept)) != content:
        path.with_suffix(".new").write_bytes(mended)
        path.with_suffix(".new").replace(path)
    return rows


def commit(
    database: Database, module: IRModule, sch: Schedule, seconds: float, target: Target
) -> None:
    workload, arguments = (
        database.commit_workload(module),
        ms.arg_info.ArgInfo.from_prim_func(module["main"]),
    )
    database.commit_tuning_record(
        ms.database.TuningRecord(sch.trace, workload, [seconds], target, arguments)
    )


def annotated_records(database: Database, key: str) -> Iterator[tuple[str, float]]:
    """Of each trace that has this annotation: its text, and the time."""
    for record in database.get_all_tuning_records():
        for step in record.trace.insts:
            if step.kind.name == "Annotate" and str(step.attrs[0]) == key:
                yield nodes.text_and_places(step.inputs[1])[0], min(map(float, record.run_secs))
