"""A matrix of 4-bit weights in the graph: a call that no pass folds, so that it stays packed."""

from ...ops.matmul.quantizing import BlockWeights
from ...tvm_ir.nodes import Expr
from ...tvm_ir.relax import nodes as relax
from ...tvm_ir.relax.rewriting import Graph
from ...tvm_ir.relax.tensors import array_of, constant, operator_of, shape_of

# By whether the model allows the other factor to be rounded to 8 bits.
_NAMES = {False: "intrinsics.four_bits", True: "intrinsics.four_bits_by_eight"}


def four_bit_matrix(weights: BlockWeights, k: int, rounds_a: bool) -> relax.Call:
    arrays = map(constant, (weights.codes, weights.zeros, weights.scales))
    matrix = relax.TensorType((k, len(weights.codes)), "float32")
    return relax.op.call_pure_packed(_NAMES[rounds_a], *arrays, ty_args=matrix)


def is_four_bit_matrix(value: Expr | None) -> bool:
    return _name(value) in _NAMES.values()


def read_matrix(call: relax.Call) -> tuple[BlockWeights, bool]:
    """Also whether the other factor may be rounded."""
    return BlockWeights(*map(array_of, call.args[1:])), _name(call) == _NAMES[True]


def widen(graph: Graph, value: Expr) -> Expr | None:
    """A rule for the matrices that no 4-bit kernel took."""
    if not is_four_bit_matrix(value):
        return None
    return constant(read_matrix(value)[0].widened(shape_of(value)[0]))


def _name(value: Expr | None) -> str:
    if value is None or operator_of(value) != "call_pure_packed":
        return ""
    return str(getattr(value.args[0], "global_symbol", ""))
