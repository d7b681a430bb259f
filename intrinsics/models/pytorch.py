"""Programs from `torch.export`. PyTorch is imported only by a caller who has one."""

import math
import sys
import warnings
from typing import Any, TypeAlias

import numpy as np

from ..schedule.runtime.arrays import converted
from ..tvm_ir.nodes import IRModule
from ..tvm_ir.relax.torch_frontend import from_program
from .inputs import checked_feeds
from .runtime import CompiledModel
from .trial import difference, sample_feeds

Program: TypeAlias = Any  # torch.export.ExportedProgram
Tensor: TypeAlias = Any
_TOLERANCE = 1e-3  # of an output's largest value


def is_program(model: object) -> bool:
    export = sys.modules.get("torch.export")
    return export is not None and isinstance(model, export.ExportedProgram)


def import_program(program: Program) -> IRModule:
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch's, of its own deprecated names
        attention = torch.ops.aten.scaled_dot_product_attention.default
        decomposed = program.run_decompositions({attention: _attention})
        for output in decomposed.graph_signature.output_specs:
            if output.kind.name != "USER_OUTPUT":
                raise ValueError(
                    f"the program changes `{output.target}` as it runs: export it in eval mode, "
                    "and return what it writes"
                )
        for node in decomposed.graph.nodes:
            if str(getattr(node.meta.get("val"), "dtype", "")) in (
                "torch.float16",
                "torch.bfloat16",
            ):
                raise ValueError(
                    f"`{node.name}` has half precision, in which TVM would also sum: export the "
                    "module after `.float()`, or to ONNX"
                )
        try:
            return from_program(decomposed)
        except Exception as error:  # TVM's converters raise anything, assertions included
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise ValueError(f"TVM cannot import the program: {cause}") from error


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """In the form that is fused later. TVM's converter ignores the last two arguments."""
    import torch

    def repeated(x: Tensor) -> Tensor:
        *batch, heads, length, width = x.shape
        grouped = x.unsqueeze(-3).expand(*batch, heads, query.shape[-3] // heads, length, width)
        return grouped.reshape(*batch, query.shape[-3], length, width)

    if dropout_p:
        raise ValueError("the program's attention has dropout: export it in eval mode")
    if enable_gqa:
        key, value = repeated(key), repeated(value)
    scores = query @ key.transpose(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        rows, columns = map(torch.arange, scores.shape[-2:])
        scores = scores.masked_fill(rows.unsqueeze(1) < columns, -math.inf)
    if attn_mask is None:
        return scores.softmax(-1) @ value
    if attn_mask.dtype == torch.bool:
        weights = scores.masked_fill(attn_mask.logical_not(), -math.inf).softmax(-1)
    else:
        weights = (scores + attn_mask).softmax(-1)
    return weights.masked_fill(weights.isnan(), 0) @ value  # a row that sees no key gives zeros


def check_against(program: Program, compiled: CompiledModel) -> None:
    """The converters are TVM's, which we have not tested one by one, so each program is tried."""
    import torch
    from torch.utils import _pytree as trees

    names = [x.name for x in compiled.inputs]
    examples = trees.tree_leaves(program.example_inputs)
    try:
        given = {name: converted(name, x.detach()) for name, x in zip(names, examples, strict=True)}
        checked_feeds(compiled.inputs, given)
    except (AttributeError, ValueError):  # it has no examples, or none of the compiled sizes
        given = sample_feeds(compiled.inputs)
    random = np.random.default_rng(0)
    for name, x in given.items():  # on zeros or ones, most mistakes would not show
        if x.dtype.kind in "fb" and x.size > 1 and (x == x.flat[0]).all():
            noise = random.random(x.shape)
            given[name] = x ^ (noise < 0.3) if x.dtype == bool else x + noise.astype(x.dtype)
    tensors = [torch.from_numpy(x.copy()) for x in given.values()]
    arguments, keywords = trees.tree_unflatten(tensors, program.call_spec.in_spec)
    with torch.no_grad():
        expected = trees.tree_leaves(program.module()(*arguments, **keywords))
    results = compiled.run(given)
    for name, actual, wanted in zip(compiled.output_names, results, expected, strict=True):
        error = difference(actual, converted(name, wanted))
        if error > _TOLERANCE:
            raise ValueError(
                f"TVM imports the program wrongly: `{name}` differs from PyTorch's by {error:.1e} "
                "of its largest value. Export it to ONNX, and compile that"
            )
