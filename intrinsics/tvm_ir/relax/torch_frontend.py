"""TVM's importer of PyTorch programs."""

from typing import Any

from ..nodes import Expr, IRModule
from . import nodes as relax
from .tensors import constant, dtype_of


def from_program(program: Any) -> IRModule:
    """Its operators stay whole, so that softmax, layer norm and the like keep their kernels."""
    from tvm.relax.frontend.torch import from_exported_program  # it imports PyTorch

    own = {
        "_unsafe_view.default": _view,
        "masked_fill.Scalar": _masked_fill,
        "zeros_like.default": _zeros_like,
    }
    return from_exported_program(program, run_ep_decomposition=False, custom_convert_map=own)


def _masked_fill(node: Any, importer: Any) -> Expr:
    """TVM's own fills a whole tensor with the value, which fails for an infinity."""
    x, mask, value = importer.retrieve_args(node)
    return importer.block_builder.emit(relax.op.where(mask, constant(value, dtype_of(x)), x))


def _zeros_like(node: Any, importer: Any) -> Expr:
    """TVM's own ignores `dtype`."""
    dtype = str(node.meta["val"].dtype).removeprefix("torch.")
    return importer.block_builder.emit(relax.op.zeros(importer.env[node.args[0]].ty.shape, dtype))


def _view(node: Any, importer: Any) -> Expr:
    return importer.convert_map["view.default"](node)
