"""Which kernels ran each operator of a model, or why none did."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

_ABSORBABLE = ("permute_dims", "broadcast_to", "multiply", "astype", "subtract")


def spelled(shape: tuple[int | str, ...]) -> str:
    return ("x" if all(isinstance(size, int) for size in shape) else " x ").join(map(str, shape))


@dataclass(frozen=True)
class Placement:
    """One operator, or several that run as one."""

    name: str  # the model's name for the first of them
    operators: tuple[str, ...]
    shape: tuple[int | str, ...] | None  # of the result, with a formula for a symbolic size
    kernels: tuple[str, ...] = ()
    reason: str = ""  # why no kernel ran it, or why a user's kernel did not
    region: int | None = None

    @property
    def cells(self) -> tuple[str, ...]:
        shape = "?" if self.shape is None else spelled(self.shape)
        outcome = ", ".join(self.kernels) or "TVM loops"
        region = "" if self.region is None else str(self.region)
        outcome += f" ({self.reason})" if self.reason else ""
        return self.name, " + ".join(self.operators), shape, region, outcome


@dataclass(frozen=True)
class Step:
    """One call of a compiled function."""

    function: str
    names: tuple[str, ...]  # of the placements that it computes


def without_absorbed(
    placements: Sequence[Placement], steps: Sequence[Step]
) -> tuple[Placement, ...]:
    """A later kernel may read through a transposition, a scale or a cast, which then never runs."""
    running = {name for step in steps for name in step.names}
    return tuple(
        each
        for each in placements
        if each.name in running or not steps or each.operators[0] not in _ABSORBABLE
    )


@dataclass(frozen=True)
class ModelReport:
    """The placements in the order of the model. It prints as a table."""

    placements: tuple[Placement, ...]
    remarks: tuple[str, ...] = ()  # on the user's intrinsics that ran nothing
    steps: tuple[Step, ...] = field(default=(), repr=False)

    def __iter__(self) -> Iterator[Placement]:
        return iter(self.placements)

    def __len__(self) -> int:
        return len(self.placements)

    def __str__(self) -> str:
        rows = [("name", "operator", "result", "region", "ran on"), *(p.cells for p in self)]
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        counts: Counter[bool] = Counter()
        for placement in self:
            counts[bool(placement.kernels)] += len(placement.operators)
        summary = f"{counts[True]} of {counts.total()} operators ran on kernels"
        return "\n".join([*lines, summary, *self.remarks])
