"""The suite `int4`: onnxruntime's `MatMulNBits` as a model of one node. Sizes are M x N x K."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from intrinsics.models import compile_model

from .case import OURS, Case, Runner, returning
from .peers import onnx_runner, single_node

_BLOCK = 32


@dataclass(frozen=True)
class FourBitProduct:
    m: int
    n: int
    k: int
    accuracy_level: int  # 4 allows `a` to be rounded to 8 bits

    def operands(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        random, blocks = np.random.default_rng(0), self.k // _BLOCK
        a = random.standard_normal((self.m, self.k), np.float32)
        pairs = random.integers(0, 256, (self.n, blocks, _BLOCK // 2), np.uint8)
        return a, pairs, random.uniform(0.5, 1, (self.n, blocks)).astype(np.float32)

    def expected(self) -> np.ndarray:
        a, pairs, scales = self.operands()
        codes = np.stack([pairs & 15, pairs >> 4], -1).reshape(*scales.shape, -1)
        return a @ ((codes - 8.0) * scales[..., None]).reshape(self.n, -1).T

    def model(self) -> tuple[Any, dict[str, np.ndarray]]:
        a, pairs, scales = self.operands()
        sizes: dict[str, Any] = {
            "K": self.k,
            "N": self.n,
            "block_size": _BLOCK,
            "accuracy_level": self.accuracy_level,
        }
        weights = {"b": pairs, "scales": scales}
        return single_node("com.microsoft.MatMulNBits", {"a": a}, weights, **sizes), {"a": a}

    def ours(self) -> Runner:
        model, feeds = self.model()
        compiled = compile_model(model)
        return returning(lambda: compiled.run(feeds)[0])

    def onnxruntime(self) -> Runner:
        return onnx_runner(*self.model())


def cases() -> Iterator[Case]:
    for m, n, k in ((1, 4096, 4096), (128, 1536, 384)):
        for level, tolerance in ((0, 1e-4), (4, 2e-2)):
            work = FourBitProduct(m, n, k, level)
            contestants = {OURS: work.ours, "onnxruntime": work.onnxruntime}
            name = f"{m}x{n}x{k}, accuracy level {level}"
            yield Case("int4", name, contestants, work.expected, 2 * m * n * k, tolerance=tolerance)
