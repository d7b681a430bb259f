"""MobileNetV3-Large and EfficientNet-B0, with seeded weights, as PyTorch exports them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .builder import Builder


@dataclass(frozen=True)
class Bottleneck:
    """An expansion, a depthwise layer, a squeeze-and-excite if `squeezed`, and a projection."""

    hidden: int
    outputs: int
    window: int
    stride: int
    squeezed: int
    activation: str


def _squeezed(hidden: int) -> int:
    """A quarter, rounded to a multiple of 8 that loses at most a tenth."""
    rounded = (hidden // 4 + 4) // 8 * 8
    return rounded if rounded >= 0.9 * (hidden // 4) else rounded + 8


def mobilenet_v3_blocks() -> Iterator[Bottleneck]:
    """Table 1 of Howard et al., "Searching for MobileNetV3"."""
    early = [(16, 16, 3, 1), (64, 24, 3, 2), (72, 24, 3, 1), (72, 40, 5, 2), *[(120, 40, 5, 1)] * 2]
    middle = [(240, 80, 3, 2), (200, 80, 3, 1), *[(184, 80, 3, 1)] * 2]
    late = [(480, 112, 3, 1), (672, 112, 3, 1), (672, 160, 5, 2), *[(960, 160, 5, 1)] * 2]
    for sizes in early:
        yield Bottleneck(*sizes, _squeezed(sizes[0]) if sizes[2] == 5 else 0, "Relu")
    yield from (Bottleneck(*sizes, 0, "HardSwish") for sizes in middle)
    yield from (Bottleneck(*sizes, _squeezed(sizes[0]), "HardSwish") for sizes in late)


def efficientnet_blocks() -> Iterator[Bottleneck]:
    """Table 1 of Tan and Le, "EfficientNet"."""
    stages = [(16, 3, 1, 1), (24, 3, 2, 2), (40, 5, 2, 2), (80, 3, 2, 3), (112, 5, 1, 3)]
    channels = 32
    for outputs, window, stride, depth in [*stages, (192, 5, 2, 4), (320, 3, 1, 1)]:
        for block in range(depth):
            hidden = channels * (1 if outputs == 16 else 6)
            yield Bottleneck(hidden, outputs, window, 1 if block else stride, channels // 4, "SiLU")
            channels = outputs


def mobilenet_v3() -> Any:
    net = Builder()
    x = _activated(net, _layer(net, "input", (16, 3, 3, 3), 2), "HardSwish")
    x = _bottlenecks(net, x, 16, mobilenet_v3_blocks(), "Relu", "HardSigmoid")
    x = _activated(net, _layer(net, x, (960, 160, 1, 1)), "HardSwish")
    x = net.dense(net.node("Flatten", net.node("GlobalAveragePool", x)), "hidden", 960, 1280)
    x = net.dense(_activated(net, x, "HardSwish"), "fc", 1280, 1000)
    return net.model((1, 3, 224, 224), x, (1, 1000))


def efficientnet_b0() -> Any:
    net = Builder()
    x = _activated(net, _layer(net, "input", (32, 3, 3, 3), 2), "SiLU")
    x = _bottlenecks(net, x, 32, efficientnet_blocks(), "SiLU", "Sigmoid")
    return net.classifier(_activated(net, _layer(net, x, (1280, 320, 1, 1)), "SiLU"), 1280)


def _bottlenecks(
    net: Builder, x: str, channels: int, blocks: Iterator[Bottleneck], inner: str, gate: str
) -> str:
    for block in blocks:
        y, hidden = x, block.hidden
        if hidden != channels:
            y = _activated(net, _layer(net, y, (hidden, channels, 1, 1)), block.activation)
        y = _layer(net, y, (hidden, 1, block.window, block.window), block.stride, hidden)
        y = _activated(net, y, block.activation)
        if block.squeezed:
            s = _layer(net, net.node("GlobalAveragePool", y), (block.squeezed, hidden, 1, 1))
            s = _layer(net, _activated(net, s, inner), (hidden, block.squeezed, 1, 1))
            y = net.node("Mul", _activated(net, s, gate), y)
        y = _layer(net, y, (block.outputs, hidden, 1, 1))
        x = net.node("Add", y, x) if block.stride == 1 and block.outputs == channels else y
        channels = block.outputs
    return x


def _layer(net: Builder, x: str, shape: tuple[int, ...], stride: int = 1, group: int = 1) -> str:
    number = len(net.nodes)
    x = net.conv(x, f"conv{number}", shape, stride, shape[2] // 2, group)
    return net.batch_norm(x, f"bn{number}", shape[0])


def _activated(net: Builder, x: str, kind: str) -> str:
    if kind == "SiLU":
        return net.node("Mul", x, net.node("Sigmoid", x))
    return net.node(kind, x, alpha=1 / 6) if kind == "HardSigmoid" else net.node(kind, x)
