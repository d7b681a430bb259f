"""The suites `conv` and `forum`. Operations are counted as in a direct convolution."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from tvm import s_tir, te

from intrinsics import build, ops, tensorize

from .case import OURS, Case, Runner, returning, writing_to
from .peers import HAS_TORCH, Job, load_torch, runtimes, single_node


@dataclass(frozen=True)
class Convolution:
    channels: int
    filters: int
    size: int
    window: int = 3
    stride: int = 1
    groups: int = 1
    is_padded: bool = True

    def __str__(self) -> str:
        kind = f"{self.window}x{self.window}" + f" stride {self.stride}" * (self.stride > 1)
        if self.groups > 1:
            return f"depthwise {kind} {self.channels} at {self.size}"
        return f"{kind} {self.channels} to {self.filters} at {self.size}"

    @property
    def padding(self) -> int:
        return self.window // 2 * self.is_padded

    @property
    def output_size(self) -> int:
        return (self.size + 2 * self.padding - self.window) // self.stride + 1

    @property
    def operations(self) -> int:
        depth = self.channels // self.groups * self.window**2
        return 2 * self.filters * self.output_size**2 * depth

    def operands(self) -> tuple[np.ndarray, np.ndarray]:
        random, image_shape = np.random.default_rng(0), (1, self.channels, self.size, self.size)
        weight_shape = self.filters, self.channels // self.groups, self.window, self.window
        x, weight = (random.standard_normal(s, np.float32) for s in (image_shape, weight_shape))
        return x, weight

    def expected(self) -> np.ndarray:
        x, weight = (operand.astype(np.float64) for operand in self.operands())
        padded = np.pad(x[0], [(0, 0), *[(self.padding, self.padding)] * 2])
        windows = sliding_window_view(padded, weight.shape[2:], (1, 2))
        strided = windows[:, :: self.stride, :: self.stride]
        groups = zip(np.split(weight, self.groups), np.split(strided, self.groups))
        return np.concatenate([np.tensordot(w, g, ((1, 2, 3), (0, 3, 4))) for w, g in groups])[None]

    def ours(self) -> Runner:
        x, weight = self.operands()
        op = ops.Conv2d(
            x.shape, weight, stride=self.stride, padding=self.padding, groups=self.groups
        )
        y = op(x)
        return writing_to(y, lambda: op(x, out=y))

    def mconv2d(self, tile: int | None) -> Runner:
        """The plain loops of an unpadded convolution, with each tile or the whole nest replaced."""
        x, weight = self.operands()
        a, k = te.placeholder(x.shape, name="a"), te.placeholder(weight.shape, name="k")
        c, h, w = (te.reduce_axis((0, n), name) for n, name in zip(weight.shape[1:], "chw"))
        output = np.empty((1, self.filters, self.output_size, self.output_size), np.float32)
        o = te.compute(
            output.shape,
            lambda n, f, y, x: te.sum(a[n, c, y + h, x + w] * k[f, c, h, w], [c, h, w]),
            "o",
        )
        sch = s_tir.Schedule(te.create_prim_func([a, k, o]))
        axis, *loops = sch.get_loops(sch.get_sblock("o"))
        if tile:
            outer, inner = zip(*(sch.split(loop, [None, tile]) for loop in loops[:4]))
            sch.reorder(*outer, *inner)
            axis = inner[0]
        tensorize(sch, axis, "mconv2d")
        return writing_to(output, partial(build(sch), x, weight, output))

    def job(self) -> Job:
        (x, weight), strides, pads = self.operands(), [self.stride] * 2, [self.padding] * 4
        model = single_node(
            "Conv",
            {"x": x},
            {"weight": weight},
            group=self.groups,
            strides=strides,
            pads=pads,
            kernel_shape=weight.shape[2:],
        )
        return model, {"x": x}

    def pytorch(self) -> Runner:
        torch = load_torch()
        x, weight = map(torch.from_numpy, self.operands())
        sizes = self.channels, self.filters, self.window, self.stride, self.padding
        layer = torch.nn.Conv2d(*sizes, groups=self.groups, bias=False).eval()
        layer.weight.copy_(weight)
        # Freezing makes the weight a constant, which oneDNN then packs once.
        frozen = torch.jit.optimize_for_inference(torch.jit.trace(layer, x))
        return returning(partial(frozen, x))

    def peers(self) -> dict[str, Callable[[], Runner]]:
        return {**runtimes(self.job), **({"PyTorch": self.pytorch} if HAS_TORCH else {})}


_CONVOLUTIONS = (
    Convolution(32, 32, 32),
    Convolution(64, 64, 56),
    Convolution(256, 256, 14),
    Convolution(512, 512, 7),
    Convolution(128, 256, 28, window=1),
    Convolution(3, 64, 224, window=7, stride=2),
    Convolution(64, 128, 56, stride=2),
    Convolution(96, 96, 56, groups=96),
    Convolution(384, 384, 14, groups=384),
)


def cases() -> Iterator[Case]:
    contestants: dict[str, Callable[[], Runner]]
    conv = Convolution(32, 32, 34, is_padded=False)
    for name, tile in (("tiled by 16", 16), ("whole loop", None)):
        contestants = {OURS: partial(conv.mconv2d, tile), **conv.peers()}
        yield Case("forum", name, contestants, conv.expected, conv.operations, ("onnxruntime",))
    for conv in _CONVOLUTIONS:
        contestants = {OURS: conv.ours, **conv.peers()}
        yield Case("conv", str(conv), contestants, conv.expected, conv.operations)
