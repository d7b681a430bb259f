"""Writing an ONNX model with seeded weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Builder:
    """Collects nodes. A weight is random unless `weights` holds it under its PyTorch name."""

    def __init__(self, seed: int = 0, weights: Mapping[str, np.ndarray] | None = None) -> None:
        self.random = np.random.default_rng(seed)
        self.weights = weights or {}
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []

    def node(self, kind: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{kind.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, value: np.ndarray, name: str = "") -> str:
        name = name or f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(self.weights.get(name, value), name))
        return name

    def normal(self, name: str, shape: Sequence[int], deviation: float) -> str:
        return self.constant(self.random.standard_normal(shape, np.float32) * deviation, name)

    def conv(
        self, x: str, name: str, shape: Sequence[int], stride: int = 1, pad: int = 0, group: int = 1
    ) -> str:
        weight = self.normal(f"{name}.weight", shape, float(np.sqrt(2 / np.prod(shape[1:]))))
        return self.node(
            "Conv", x, weight, name=name, strides=[stride] * 2, pads=[pad] * 4, group=group
        )

    def batch_norm(self, x: str, name: str, channels: int, gain: float = 1) -> str:
        scale, variance = self.random.uniform(0.8, 1.2, (2, channels)).astype(np.float32)
        return self.node(
            "BatchNormalization",
            x,
            self.constant(scale * gain, f"{name}.weight"),
            self.normal(f"{name}.bias", [channels], 0.1),
            self.normal(f"{name}.running_mean", [channels], 0.1),
            self.constant(variance, f"{name}.running_var"),
            name=name,
        )

    def dense(self, x: str, name: str, inputs: int, outputs: int) -> str:
        weight = self.normal(f"{name}.weight", (outputs, inputs), inputs**-0.5)
        bias = self.normal(f"{name}.bias", [outputs], 0.1)
        return self.node("Gemm", x, weight, bias, name=name, transB=1)

    def classifier(self, x: str, channels: int) -> Any:
        pooled = self.node("Flatten", self.node("GlobalAveragePool", x))
        return self.model((1, 3, 224, 224), self.dense(pooled, "fc", channels, 1000), (1, 1000))

    def model(self, input_shape: Sequence[int], output: str, output_shape: Sequence[int]) -> Any:
        graph = helper.make_graph(
            self.nodes,
            "network",
            [helper.make_tensor_value_info("input", TensorProto.FLOAT, input_shape)],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, output_shape)],
            self.initializers,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
