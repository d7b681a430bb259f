"""The suites `gemm`, `int8` and `schedule`. Sizes are M x N x K, and B is a constant."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import tvm
from tvm import s_tir, te

from intrinsics.library.tiles import tiles_for
from intrinsics.ops import MatMul
from intrinsics.target.cpu import resolve_target

from .case import OURS, Case, Runner, writing_to
from .peers import HAS_TORCH, Job, load_torch, runtimes, single_node

_SIZES = (
    (64, 64, 64),
    (256, 256, 256),
    (1024, 1024, 1024),
    (128, 768, 3072),
    (127, 255, 511),
    (3000, 24, 144),
    (1, 1000, 2048),
)


@dataclass(frozen=True)
class Gemm:
    m: int
    n: int
    k: int
    dtype: str = "float32"

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k

    def operands(self) -> tuple[np.ndarray, np.ndarray]:
        random, shapes = np.random.default_rng(0), ((self.m, self.k), (self.k, self.n))
        if self.dtype == "float32":
            a, b = (random.standard_normal(shape, np.float32) for shape in shapes)
            return a, b
        # With a wider b, onnxruntime saturates on CPUs without VNNI, and would fail the check.
        return random.integers(0, 256, shapes[0], "uint8"), random.integers(
            -64, 64, shapes[1], "int8"
        )

    def expected(self) -> np.ndarray:
        a, b = self.operands()
        return a.astype(np.float64) @ b.astype(np.float64)

    def ours(self) -> Runner:
        return _product(*self.operands())

    def full_range(self) -> Runner:
        """The kernel for any int8 `b`. One more column, which is not compared, makes it needed."""
        a, b = self.operands()
        whole = _product(a, np.pad(b, [(0, 0), (0, 1)], constant_values=127))
        return Runner(whole.run, lambda: whole.result()[:, :-1])

    def job(self) -> Job:
        a, b = self.operands()
        kind = ("MatMul", "float32") if self.dtype == "float32" else ("MatMulInteger", "int32")
        return single_node(kind[0], {"a": a}, {"b": b}, kind[1]), {"a": a}

    def numpy(self) -> Runner:
        a, b = self.operands()
        c = a @ b
        return writing_to(c, lambda: np.matmul(a, b, out=c))

    def pytorch(self) -> Runner:
        torch = load_torch()
        a, b = map(torch.from_numpy, self.operands())
        c = a @ b
        return writing_to(c.numpy(), lambda: torch.mm(a, b, out=c))

    def peers(self) -> dict[str, Callable[[], Runner]]:
        always = {**runtimes(self.job), "NumPy": self.numpy}
        return {**always, **({"PyTorch": self.pytorch} if HAS_TORCH else {})}

    def without_c(self) -> Runner:
        """The same packed panels, with TVM's own `vectorize` and `unroll` for the register tile."""
        tiles = tiles_for()
        width, height = tiles.columns, 1 << (tiles.rows.bit_length() - 1)
        a = te.placeholder((self.m, self.k), name="a")
        b = te.placeholder((self.n // width, self.k, width), name="b")
        r = te.reduce_axis((0, self.k), "r")
        c = te.compute(
            (self.m, self.n), lambda i, j: te.sum(a[i, r] * b[j // width, r, j % width], r), "c"
        )
        sch = s_tir.Schedule(te.create_prim_func([a, b, c]))
        block = sch.get_sblock("c")
        store = sch.cache_write(block, 0, "global")
        i, j, depth = sch.get_loops(block)
        strips, rows = sch.split(i, [None, height])
        groups, panels, columns = sch.split(j, [None, 4, width])
        sch.reorder(groups, strips, panels, depth, rows, columns)
        sch.reverse_compute_at(store, panels)
        for tile_rows, tile_columns in ((rows, columns), sch.get_loops(store)[-2:]):
            sch.unroll(tile_rows)
            sch.vectorize(tile_columns)
        sch.unroll(sch.split(depth, [None, 4])[1])
        sch.decompose_reduction(block, sch.get_loops(block)[3])
        function = tvm.compile(sch.mod, resolve_target().target)["main"]
        left, right = self.operands()
        packed = np.ascontiguousarray(right.reshape(self.k, -1, width).swapaxes(0, 1))
        arrays = left, packed, np.zeros((self.m, self.n), np.float32)
        tensors = [tvm.runtime.tensor(array) for array in arrays]
        return writing_to(np.from_dlpack(tensors[-1]), partial(function, *tensors))


def _product(a: np.ndarray, b: np.ndarray) -> Runner:
    op = MatMul(a.shape, b, dtype=a.dtype)
    c = op(a)
    return writing_to(c, lambda: op(a, out=c))


def cases() -> Iterator[Case]:
    for sizes in _SIZES:
        gemm = Gemm(*sizes)
        contestants = {OURS: gemm.ours, **gemm.peers()}
        yield Case("gemm", str(gemm), contestants, gemm.expected, gemm.operations)
    for gemm in (Gemm(256, 256, 256), Gemm(1024, 1024, 1024)):
        contestants = {"TVM, no C": gemm.without_c, OURS: gemm.ours, **gemm.peers()}
        yield Case("schedule", str(gemm), contestants, gemm.expected, gemm.operations)
    gemm = Gemm(512, 512, 512, "uint8")
    contestants = {
        OURS: gemm.ours,
        "any int8": gemm.full_range,
        **runtimes(gemm.job, suits_ncnn=False),
    }
    yield Case("int8", str(gemm), contestants, gemm.expected, gemm.operations, tolerance=0)
