"""One row of a table: a piece of work, and those who compete on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

OURS = "intrinsics"
LIBRARIES = ("onnxruntime", "OpenVINO", "ncnn", "NumPy", "PyTorch")


class Unsupported(Exception):
    """An optional peer cannot do this work."""


@dataclass(frozen=True)
class Runner:
    """`run()` is what is timed. `result()` runs once, and returns the first output."""

    run: Callable[[], Any]
    result: Callable[[], np.ndarray]


def writing_to(output: np.ndarray, run: Callable[[], Any]) -> Runner:
    def result() -> np.ndarray:
        output.fill(77)
        run()
        return output

    return Runner(run, result)


def returning(run: Callable[[], Any]) -> Runner:
    return Runner(run, lambda: np.asarray(run()))


@dataclass(frozen=True)
class Case:
    """The first contestant is the one under test; its ratio is to the fastest of `against`.

    A contestant is made only when it is to run, in the process where it is to run. Each result must
    be within `tolerance` times the largest expected value.
    """

    suite: str
    name: str
    contestants: Mapping[str, Callable[[], Runner]]
    expected: Callable[[], np.ndarray]
    operations: int | None = None
    against: tuple[str, ...] = LIBRARIES
    tolerance: float = 1e-4

    @property
    def title(self) -> str:
        return f"{self.suite} {self.name}"


@dataclass(frozen=True)
class Result:
    """Seconds for one call, by contestant: the median of the rounds, and the best of them."""

    suite: str
    name: str
    median: dict[str, float]
    best: dict[str, float]
    operations: int | None
    against: tuple[str, ...]

    @property
    def seconds(self) -> float:
        return next(iter(self.median.values()))

    @property
    def ratio(self) -> float:
        return min(t for name, t in self.median.items() if name in self.against) / self.seconds

    def gflops(self, seconds: float) -> float | None:
        return self.operations / seconds / 1e9 if self.operations else None
