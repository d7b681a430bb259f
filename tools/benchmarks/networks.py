"""The ONNX models that the benchmarks run. All but MiniLM are built here, with seeded weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from .builder import Builder
from .mobile import efficientnet_b0, mobilenet_v3
from .whisper import whisper_encoder

Shapes = dict[str, tuple[int, ...]]


def two_convolutions() -> Any:
    net = Builder()
    x = net.node("Relu", net.conv("input", "conv1", (64, 64, 3, 3), pad=1))
    x = net.node("Relu", net.conv(x, "conv2", (64, 64, 3, 3)))
    return net.model((1, 64, 56, 56), x, (1, 64, 54, 54))


def mnist() -> Any:
    net, x = Builder(), "input"
    for layer, (inputs, outputs, window) in enumerate([(1, 8, 2), (8, 16, 3)], 1):
        x = net.node("Pad", x, net.constant(np.array([0, 0, 2, 2] * 2, np.int64)))
        x = net.conv(x, f"conv{layer}", (outputs, inputs, 5, 5))
        x = net.node("Add", x, net.normal(f"conv{layer}.bias", (outputs, 1, 1), 0.1))
        x = net.node("Relu", x)
        x = net.node("MaxPool", x, kernel_shape=[window] * 2, strides=[window] * 2)
    x = net.node("Reshape", x, net.constant(np.array([1, 256], np.int64)))
    return net.model((1, 1, 28, 28), net.dense(x, "fc", 256, 10), (1, 10))


def resnet18(weights: Mapping[str, np.ndarray] | None = None) -> Any:
    return _resnet(Builder(weights=weights), (2, 2, 2, 2), bottleneck=False)


def resnet50(weights: Mapping[str, np.ndarray] | None = None) -> Any:
    return _resnet(Builder(weights=weights), (3, 4, 6, 3), bottleneck=True)


def _resnet(net: Builder, depths: Sequence[int], bottleneck: bool) -> Any:
    x = net.batch_norm(net.conv("input", "conv1", (64, 3, 7, 7), 2, 3), "bn1", 64)
    x = net.node("MaxPool", net.node("Relu", x), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for block in range(depth):
            stride = 2 if stage and not block else 1
            if bottleneck:
                layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            else:
                layers = [(width, 3, stride), (width, 3, 1)]
            x = _residual_block(net, x, f"layer{stage + 1}.{block}", channels, layers, stride)
            channels = layers[-1][0]
    return net.classifier(x, channels)


def _residual_block(
    net: Builder, x: str, name: str, inputs: int, layers: list[tuple[int, int, int]], stride: int
) -> str:
    """Each of `layers` is (output channels, window, stride)."""
    y, channels = x, inputs
    for number, (outputs, window, step) in enumerate(layers, 1):
        is_last = number == len(layers)
        y = net.conv(
            y, f"{name}.conv{number}", (outputs, channels, window, window), step, window // 2
        )
        y = net.batch_norm(y, f"{name}.bn{number}", outputs, gain=0.3 if is_last else 1)
        y, channels = y if is_last else net.node("Relu", y), outputs
    if stride != 1 or channels != inputs:
        x = net.conv(x, f"{name}.downsample.0", (channels, inputs, 1, 1), stride)
        x = net.batch_norm(x, f"{name}.downsample.1", channels)
    return net.node("Relu", net.node("Add", y, x))


def mobilenet_v2() -> Any:
    net = Builder()
    low, high = (net.constant(np.array(bound, np.float32)) for bound in (0, 6))

    def layer(x: str, shape: Sequence[int], stride: int = 1, group: int = 1) -> str:
        number = len(net.nodes)
        x = net.conv(x, f"conv{number}", shape, stride, shape[2] // 2, group)
        return net.batch_norm(x, f"bn{number}", shape[0])

    def relu6(x: str) -> str:
        return net.node("Clip", x, low, high)

    x, channels = relu6(layer("input", (32, 3, 3, 3), 2)), 32
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
    for expansion, outputs, depth, first_stride in [*stages, (6, 160, 3, 2), (6, 320, 1, 1)]:
        for block in range(depth):
            hidden = channels * expansion
            y = relu6(layer(x, (hidden, channels, 1, 1))) if expansion > 1 else x
            y = relu6(layer(y, (hidden, 1, 3, 3), 1 if block else first_stride, hidden))
            y = layer(y, (outputs, hidden, 1, 1))
            x, channels = net.node("Add", x, y) if block else y, outputs
    return net.classifier(relu6(layer(x, (1280, channels, 1, 1))), 1280)


def minilm() -> Any:
    """Downloads the model on first use. Its inputs need `SHAPES["minilm"]`."""
    from huggingface_hub import hf_hub_download

    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


NETWORKS: dict[str, Callable[[], Any]] = {
    "two_convolutions": two_convolutions,
    "mnist": mnist,
    "resnet18": resnet18,
    "resnet50": resnet50,
    "mobilenet_v2": mobilenet_v2,
    "mobilenet_v3": mobilenet_v3,
    "efficientnet_b0": efficientnet_b0,
    "minilm": minilm,
    "whisper_encoder": whisper_encoder,
}
# For the networks whose inputs have symbolic dimensions.
SHAPES: dict[str, Shapes] = {
    "minilm": dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, 128))
}


def feeds_for(name: str, model: Any, seed: int = 0) -> dict[str, np.ndarray]:
    """Seeded inputs for the network `name`."""
    random = np.random.default_rng(seed)
    if name == "minilm":
        shape = SHAPES[name]["input_ids"]
        return {
            "input_ids": random.integers(1000, 30000, shape),
            "attention_mask": np.ones(shape, np.int64),
            "token_type_ids": np.zeros(shape, np.int64),
        }
    shape = tuple(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim)
    return {"input": random.standard_normal(shape, np.float32)}
