"""The suite `attention`: heads x length x width, read where a projection leaves them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from intrinsics.ops import Attention

from .case import OURS, Case, Runner, returning, writing_to
from .peers import HAS_TORCH, load_torch, onnx_runner, single_node


@dataclass(frozen=True)
class Heads:
    heads: int
    length: int
    width: int

    def operands(self) -> list[np.ndarray]:
        shape = 3, 1, self.length, self.heads, self.width
        return [x.copy() for x in np.random.default_rng(0).standard_normal(shape, np.float32)]

    def expected(self) -> np.ndarray:
        q, k, v = (x.swapaxes(1, 2).astype(np.float64) for x in self.operands())
        weights = np.exp(q @ k.swapaxes(2, 3) / self.width**0.5)
        return (weights @ v / weights.sum(-1, keepdims=True)).swapaxes(1, 2)

    def ours(self) -> Runner:
        q, k, v = self.operands()
        op = Attention(q.shape, layout="BLHD")
        y = op(q, k, v)
        return writing_to(y, lambda: op(q, k, v, out=y))

    def onnxruntime(self) -> Runner:
        feeds = {name: x.reshape(1, self.length, -1) for name, x in zip("qkv", self.operands())}
        model = single_node("com.microsoft.MultiHeadAttention", feeds, {}, num_heads=self.heads)
        flat = onnx_runner(model, feeds)
        return Runner(flat.run, lambda: flat.result().reshape(1, self.length, self.heads, -1))

    def pytorch(self) -> Runner:
        torch = load_torch()
        operands = [torch.from_numpy(x).transpose(1, 2) for x in self.operands()]
        attend = torch.nn.functional.scaled_dot_product_attention
        return returning(lambda: attend(*operands).transpose(1, 2))


def cases() -> Iterator[Case]:
    for sizes in ((12, 128, 32), (6, 1500, 64)):
        work = Heads(*sizes)
        contestants = {OURS: work.ours, "onnxruntime": work.onnxruntime}
        contestants |= {"PyTorch": work.pytorch} if HAS_TORCH else {}
        operations = 4 * work.heads * work.length**2 * work.width
        yield Case("attention", "x".join(map(str, sizes)), contestants, work.expected, operations)
