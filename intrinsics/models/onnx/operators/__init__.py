"""The operators that we import. `tools/conformance` tests each, and anything else is refused."""

import onnx

from ..file import STANDARD_DOMAINS
from ..node import Converter
from . import (
    activations,
    arithmetic,
    attention,
    block_weights,
    indexing,
    normalization,
    products,
    quantized,
    reductions,
    sampling,
    sequences,
    shapes,
    sources,
    windows,
)

CONVERTERS: dict[str, Converter] = {
    **activations.CONVERTERS,
    **arithmetic.CONVERTERS,
    **attention.CONVERTERS,
    **block_weights.CONVERTERS,
    **indexing.CONVERTERS,
    **normalization.CONVERTERS,
    **products.CONVERTERS,
    **quantized.CONVERTERS,
    **reductions.CONVERTERS,
    **sampling.CONVERTERS,
    **sequences.CONVERTERS,
    **shapes.CONVERTERS,
    **sources.CONVERTERS,
    **windows.CONVERTERS,
}
# These are written out as the graphs of simpler operators by which ONNX defines them.
AS_DEFINED = frozenset(
    {
        *("CenterCropPad", "CausalConvWithState", "RotaryEmbedding"),
        *("BlackmanWindow", "HammingWindow", "HannWindow", "Pack", "Unpack"),
        *("GeGLU", "SwiGLU", "GroupedMatMul"),
        *("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"),
    }
)
SUPPORTED = frozenset({*CONVERTERS, *AS_DEFINED, "If"})


def name_of(node: onnx.NodeProto) -> str:
    is_standard = node.domain in STANDARD_DOMAINS
    return str(node.op_type) if is_standard else f"{node.domain}.{node.op_type}"


def is_supported(node: onnx.NodeProto) -> bool:
    """An older onnx package does not know all of them."""
    is_known = node.domain not in STANDARD_DOMAINS or onnx.defs.has(node.op_type)
    return is_known and name_of(node) in SUPPORTED
