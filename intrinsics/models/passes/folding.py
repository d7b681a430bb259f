"""Common operators on constants, in NumPy. TVM's own folding compiles a function for each."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.rewriting import bindings_of
from ...tvm_ir.relax.tensors import (
    array_of,
    constant,
    dtype_of,
    is_constant,
    is_static,
    operator_of,
    tensor_arguments,
)
from .four_bits import is_four_bit_matrix

_ON_FLOATS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide")},
    "negative": np.negative,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def fold(call: Any) -> Any:
    """The constant that a call of known shapes gives, or None."""
    operator, arguments = operator_of(call), list(call.args)
    if operator == "arange" and is_static(call) and "int" in dtype_of(call):  # TVM leaves it
        bounds: list[Any] = [getattr(argument, "value", None) for argument in arguments]
        if all(isinstance(bound, int) for bound in bounds):
            return constant(np.arange(*bounds), dtype_of(call))
    if operator in _ON_FLOATS and all(map(is_constant, arguments)) and dtype_of(call) == "float32":
        with np.errstate(all="ignore"):
            return constant(_ON_FLOATS[operator](*map(array_of, arguments)), "float32")
    return None


def has_constant_call(function: Any) -> bool:
    """Whether TVM's folding, which lowers every operator on its way, has anything to do."""
    values = (
        (b.value for b in bindings_of(function)) if isinstance(function, relax.Function) else ()
    )
    calls = (value for value in values if operator_of(value) and not is_four_bit_matrix(value))
    return any(all(map(is_constant, tensor_arguments(call))) for call in calls)
