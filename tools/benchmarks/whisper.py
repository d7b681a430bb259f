"""The encoder of Whisper-tiny, with seeded weights, as PyTorch exports it."""

import math
from typing import Any

import numpy as np

from .builder import Builder

_BANDS, _LENGTH, _WIDTH, _HEADS, _LAYERS = 80, 1500, 384, 6, 4


def whisper_encoder() -> Any:
    net, x = Builder(), "input"
    for name, channels, stride in (("conv1", _BANDS, 1), ("conv2", _WIDTH, 2)):
        weight = net.normal(f"{name}.weight", (_WIDTH, channels, 3), (3 * channels) ** -0.5)
        bias = net.normal(f"{name}.bias", [_WIDTH], 0.1)
        x = _gelu(net, net.node("Conv", x, weight, bias, name=name, pads=[1, 1], strides=[stride]))
    positions = net.normal("positions", (_LENGTH, _WIDTH), 0.5)
    x = net.node("Add", net.node("Transpose", x, perm=[0, 2, 1]), positions)
    for _ in range(_LAYERS):
        x = net.node("Add", x, _attention(net, _norm(net, x)))
        hidden = _gelu(net, _linear(net, _norm(net, x), _WIDTH, 4 * _WIDTH))
        x = net.node("Add", x, _linear(net, hidden, 4 * _WIDTH, _WIDTH))
    return net.model((1, _BANDS, 2 * _LENGTH), _norm(net, x), (1, _LENGTH, _WIDTH))


def _attention(net: Builder, x: str) -> str:
    def heads(order: list[int]) -> str:
        y = _reshaped(net, _linear(net, x, _WIDTH, _WIDTH), 1, _LENGTH, _HEADS, -1)
        return net.node("Transpose", y, perm=order)

    root = _number(net, (_WIDTH // _HEADS) ** -0.25)
    q, k = (net.node("Mul", heads(order), root) for order in ([0, 2, 1, 3], [0, 2, 3, 1]))
    weights = net.node("Softmax", net.node("MatMul", q, k), axis=-1)
    y = net.node("Transpose", net.node("MatMul", weights, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    return _linear(net, _reshaped(net, y, 1, _LENGTH, _WIDTH), _WIDTH, _WIDTH)


def _linear(net: Builder, x: str, inputs: int, outputs: int) -> str:
    y = net.node("MatMul", x, net.normal("", (inputs, outputs), inputs**-0.5))
    return net.node("Add", net.normal("", [outputs], 0.1), y)


def _norm(net: Builder, x: str) -> str:
    weight = net.constant(net.random.uniform(0.8, 1.2, _WIDTH).astype(np.float32))
    return net.node("LayerNormalization", x, weight, net.normal("", [_WIDTH], 0.1), axis=-1)


def _gelu(net: Builder, x: str) -> str:
    curve = net.node("Erf", net.node("Div", x, _number(net, math.sqrt(2))))
    doubled = net.node("Mul", x, net.node("Add", curve, _number(net, 1)))
    return net.node("Mul", doubled, _number(net, 0.5))


def _reshaped(net: Builder, x: str, *shape: int) -> str:
    return net.node("Reshape", x, net.constant(np.array(shape, np.int64)))


def _number(net: Builder, value: float) -> str:
    return net.constant(np.array(value, np.float32))
