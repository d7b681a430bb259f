"""onnxruntime's `MatMulNBits`: a product whose weights are quantised by blocks."""

import numpy as np

from ....ops.matmul.quantizing import BlockWeights
from ....tvm_ir.relax.sizes import Size, count_of
from ...passes.four_bits import four_bit_matrix
from ..array.moving import sliced, transpose, unsqueeze, with_shape
from ..array.reducing import matmul
from ..array.tensor import Tensor, cast, elementwise, from_expr, known, reshape
from ..array.trace import current
from ..node import Converter, Node

_ROUNDS_TO_8_BITS = 4  # as an `accuracy_level`


def _fields(packed: Tensor, bits: int, count: Size) -> Tensor:
    """The first `count` in each row of bytes, lowest bits first."""
    shifts = known(range(0, 8, bits), "uint8")
    fields = elementwise("right_shift", unsqueeze(packed, -1), shifts)
    fields = elementwise("bitwise_and", fields, 2**bits - 1)
    return sliced(reshape(fields, (packed.shape[0], count_of(fields.shape[1:]))), 1, 0, count)


def _matmul_n_bits(node: Node) -> Tensor:
    depth, columns, block = node["K"], node["N"], node["block_size"]
    bits = node.choice("bits", 4, 2, 8)
    if node.optional(4) is not None or node.get("weight_prepacked"):
        raise ValueError("reordered or prepacked weights are not supported")
    x, blocks = node.input(), -(-depth // block)
    packed = with_shape(node.input(1), (columns, blocks, block * bits // 8))
    codes = reshape(_fields(packed, bits, blocks * block), (columns, blocks, block))
    scales, zeros = reshape(node.input(2), (columns, blocks)), node.optional(3)
    if zeros is None:
        zeros = known(np.full((columns, blocks), 2 ** (bits - 1)), "uint8")
    elif not zeros.is_float:
        zeros = _fields(reshape(zeros, (columns, -(-blocks * bits // 8))), bits, blocks)
    zeros = reshape(zeros, (columns, blocks))
    is_constant = all(each.is_constant for each in (codes, zeros, scales))
    if bits <= 4 and block % 8 == 0 and is_constant and not (zeros.is_float or x.is_constant):
        weights = BlockWeights(codes.numbers, zeros.numbers, scales.numbers)
        rounds_a = node.get("accuracy_level") == _ROUNDS_TO_8_BITS
        matrix = from_expr(current().emit(four_bit_matrix(weights, depth, rounds_a)))
    else:
        centred = cast(codes, "float32") - unsqueeze(cast(zeros, "float32"), -1)
        rows = reshape(centred * unsqueeze(scales, -1), (columns, blocks * block))
        matrix = transpose(sliced(rows, 1, 0, depth), (1, 0))
    y, bias = matmul(x, matrix), node.optional(5)
    return y if bias is None else y + bias


CONVERTERS: dict[str, Converter] = {"com.microsoft.MatMulNBits": _matmul_n_bits}
