"""The suite `any`: a seeded draw from the layers of real networks, each on its own."""

import random
from collections.abc import Iterator

from .case import OURS, Case
from .convolutions import Convolution
from .matrices import Gemm
from .mobile import Bottleneck, efficientnet_blocks, mobilenet_v3_blocks

_COUNT, _LEAST_OPERATIONS = 40, 2_000_000


def _resnets() -> Iterator[Convolution]:
    yield Convolution(3, 64, 224, window=7, stride=2)
    for width, size in ((64, 56), (128, 28), (256, 14), (512, 7)):
        yield Convolution(width, width, size)
        yield Convolution(width, 4 * width, size, window=1)
        yield Convolution(4 * width, width, size, window=1)
        if size > 7:
            yield Convolution(width, 2 * width, size, stride=2)
            yield Convolution(4 * width, 8 * width, size, window=1, stride=2)


def _mobile(channels: int, blocks: Iterator[Bottleneck]) -> Iterator[Convolution]:
    yield Convolution(3, channels, 224, stride=2)
    size = 112
    for block in blocks:
        yield Convolution(channels, block.hidden, size, window=1)
        yield Convolution(
            block.hidden, block.hidden, size, block.window, block.stride, block.hidden
        )
        size, channels = size // block.stride, block.outputs
        yield Convolution(block.hidden, channels, size, window=1)


def _transformers() -> Iterator[Gemm]:
    """MiniLM, BERT, ViT, Whisper-tiny, and GPT-2 with a prompt and at one step."""
    for rows, width in ((128, 384), (384, 768), (197, 768), (1500, 384), (32, 768), (1, 768)):
        for n, k in ((width, width), (4 * width, width), (width, 4 * width)):
            yield Gemm(rows, n, k)


def cases() -> Iterator[Case]:
    layers: list[Convolution | Gemm] = [*_resnets(), *_transformers()]
    layers += [*_mobile(16, mobilenet_v3_blocks()), *_mobile(32, efficientnet_blocks())]
    large = [layer for layer in dict.fromkeys(layers) if layer.operations >= _LEAST_OPERATIONS]
    for layer in random.Random(0).sample(large, _COUNT):
        contestants = {OURS: layer.ours, **layer.peers()}
        yield Case("any", str(layer), contestants, layer.expected, layer.operations)
