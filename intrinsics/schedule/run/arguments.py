"""Sample sizes, scalars and data for a function's parameters."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...check.sandbox.launch import CannotRun
from ...declare.contract import Interval
from ...symbolic.expr import Array, Field, Index, Real, Unsupported, polys, walk
from ...symbolic.numeric import is_float, limits
from ...symbolic.poly import Poly, Sym, dense_strides, dot, poly
from ...tvm_ir import nodes
from ...tvm_ir.read_expr import Reader
from ...tvm_ir.runtime import TENSOR_ALIGNMENT
from ..record import Record, recorded_blocks
from ..runtime.parameters import Parameter

MEMORY_LIMIT = 1 << 30  # bytes, of all arguments
Fields = Sequence[tuple[Field, Interval | None]]
Sizes = dict[nodes.Var, int]
# Data repeat after this many elements. It is a prime, so that no row is like another.
_PERIOD, _STRUCTS = 65_521, 1021
_RAGGED_SIZES = ((37, 41, 43, 47), (13, 11, 17, 19), (5, 3, 7))
_ROUND_SIZES = (64, 16, 4)


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    data: np.ndarray  # flat
    alignment: int
    is_output: bool

    @staticmethod
    def holding(array: np.ndarray, is_output: bool) -> Tensor:
        strides = tuple(math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim))
        return Tensor(array.shape, strides, array.ravel(), TENSOR_ALIGNMENT, is_output)


Argument = Tensor | int | float


@dataclass(frozen=True)
class Data:
    """A kind of data. Reals have few bits, so that most products and sums are exact."""

    name: str
    reals: tuple[float, ...]
    integers: tuple[int, ...]
    indices: tuple[int, ...]  # in place of `integers`, where they may be used as indices


_EIGHTHS = tuple(n / 8 for n in range(1, 17))
_SIGNED = (-3, -2, -1, 1, 2, 3)
_SPARSE = (-2, -1, 1, 2, *(0,) * 28)
# Each later kind serves a function for which the earlier ones say nothing.
KINDS = (
    Data("ordinary values", (*_EIGHTHS, *(-x for x in _EIGHTHS)), _SIGNED, (0, 1)),
    Data("positive values", tuple(x / 2 for x in _EIGHTHS), (1, 2, 3), (1,)),
    Data("sparse values", _SPARSE, _SPARSE, (0,)),
    Data("1 and -1", (-1, 1), (-1, 1), (1,)),
    Data("small values", tuple(x / 64 for x in _EIGHTHS), (0, 1), (0, 1)),
    Data("large values", tuple(x * 37 for x in _EIGHTHS), (-101, -37, 53, 89, 127), (0, 1)),
    Data("huge values", (-3701.7, -530.3, 170.7, 1190.9), (-20_011, 101, 30_011, 1 << 24), (0, 1)),
)


class Signature:
    """What a function takes. `constants` are the arrays of its first parameters."""

    def __init__(
        self,
        function: nodes.PrimFunc,
        parameters: Sequence[Parameter | None],
        constants: Sequence[np.ndarray],
    ) -> None:
        self._function, self._parameters, self._constants = function, parameters, constants
        self._blocks = recorded_blocks(function)
        self._has_indices = _takes_indices_from_data(function)
        self._reader = Reader()
        self._shapes: dict[nodes.Buffer, tuple[Poly, ...]] = {}
        for param, parameter in zip(function.params, parameters):
            if parameter and not parameter.is_packed:
                self._shapes[param] = self._read(param.shape)
            elif not nodes.is_prim_var(param):
                raise CannotRun(f"no sample can be made for the parameter `{param.name}`")
            elif "int" in nodes.dtype_of(param):
                self._reader.symbol(param)
        self.variables = list(self._reader.variables.values())
        self._domains: dict[nodes.Buffer, Interval] = {}
        self._records: dict[nodes.Buffer, tuple[int, Fields]] = {}  # with a struct's size
        for block, record in self._blocks:
            for view, match in zip(record.workload.views, block.match_buffers):
                if domain := domains_of(record).get(view.array):
                    buffer = match.source.source
                    self._domains[buffer] = _common(domain, self._domains.get(buffer, domain))
            for operand, anchor in record.claim.setting.binding.anchors.items():
                if fields := record.kernel.contract.layouts[operand].fields:
                    buffer, size = block.match_buffers[anchor.view].source.source, operand.shape[-1]
                    self._records[buffer] = int(size.evaluate({})), fields

    @property
    def takes_any_data(self) -> bool:
        """Whether its loops must be safe on any sample, with no condition that we cannot see."""
        buffers = self._shapes
        has_integers = not all(is_float(nodes.element_type(buffer)) for buffer in buffers)
        return not (self.variables or has_integers or self._has_indices)

    @property
    def keeps_to_domains(self) -> bool:
        """Whether each input that has a domain is an argument, whose data we choose."""
        given = zip(self._function.params, self._parameters)
        inputs = {param for param, parameter in given if parameter and not parameter.is_output}
        return self._domains.keys() <= inputs

    @property
    def kinds(self) -> list[Data]:
        """The last serves a formula that tests for a value, or for a narrow range."""
        tiles = (tile for _, record in self._blocks for tile in record.workload.readings[0].parts)
        leaves = (node for tile in tiles for node in walk(tile.value))
        constants = {
            n.value if isinstance(n, Real) else n.poly.constant
            for n in leaves
            if isinstance(n, Real | Index)
        }
        known = sorted(n for n in constants if n is not None and abs(n) < 2**24)
        near = (*known, *((low + high) / 2 for low, high in pairwise(known)), 0, 1)
        whole = tuple(int(number) for number in near)
        return [*KINDS, Data("values at the formula's constants", near, whole, (0, 1))]

    def size_groups(self) -> Iterator[list[Sizes]]:
        """Samples of the run-time sizes. Within a group, each later one is less work."""
        variables = self.variables
        if not variables:
            yield [{}]
            return
        yield [{v: row[n % len(row)] for n, v in enumerate(variables)} for row in _RAGGED_SIZES]
        yield [dict.fromkeys(variables, size) for size in _ROUND_SIZES]
        # A kernel that neither reaches may be waiting for a size that its guards name.
        guards = (guard for _, record in self._blocks for guard in record.claim.guards)
        parts = [p for guard in guards for p in polys(guard)]
        parts += [side for p in parts for func in p.funcs() for side in (func.a, func.b)]
        named = {abs(factor) for p in parts for factor in p.terms.values()}
        for size in [*sorted(named - {1}, reverse=True)[:4], 1]:
            yield [dict.fromkeys(variables, size)]

    def arguments(self, sizes: Sizes, kind: Data, seed: int) -> list[Argument] | None:
        """None if the sizes leave an array without elements."""
        values = {self._reader.symbol(variable): size for variable, size in sizes.items()}
        rng, total = np.random.default_rng([seed, *kind.name.encode()]), 0
        arguments: list[Argument] = [Tensor.holding(array, False) for array in self._constants]
        for param, parameter in [*zip(self._function.params, self._parameters)][len(arguments) :]:
            if not parameter:
                arguments.append(sizes.get(param, 0.75 if is_float(nodes.dtype_of(param)) else 1))
                continue
            shape = tuple(int(size.evaluate(values)) for size in self._shapes[param])
            if min(shape, default=1) < 1:
                return None
            strides = self._strides(param, shape, values)
            count = 1 + int(
                dot((poly(size - 1) for size in shape), map(poly, strides)).evaluate({})
            )
            if (total := total + count * parameter.dtype.itemsize) > MEMORY_LIMIT:
                raise CannotRun(f"its arguments take more than {MEMORY_LIMIT >> 20} MB")
            choices = self._choices(parameter.dtype.name, kind, self._domains.get(param))
            data = np.resize(choices[rng.integers(0, len(choices), min(count, _PERIOD))], count)
            if param in self._records:
                data = np.resize(self._structs(*self._records[param], kind, rng), count)
            arguments.append(Tensor(shape, strides, data, parameter.alignment, parameter.is_output))
        return arguments

    def _strides(
        self, param: nodes.Buffer, shape: tuple[int, ...], values: dict[Sym, int]
    ) -> tuple[int, ...]:
        dense = [int(stride.evaluate({})) for stride in dense_strides(tuple(map(poly, shape)))]
        declared = self._read(param.strides)
        for stride, value in zip(declared, dense):
            for sym in stride.symbols:
                values.setdefault(sym, value)
        return tuple(int(stride.evaluate(values)) for stride in declared) or tuple(dense)

    def _structs(
        self, size: int, fields: Fields, kind: Data, rng: np.random.Generator
    ) -> np.ndarray:
        structs = rng.integers(0, 256, (_STRUCTS, size), np.uint8)  # as packed integers want
        for field, domain in fields:
            if domain or field.dtype != "uint8":
                values = rng.choice(
                    self._choices(field.dtype, kind, domain), (_STRUCTS, field.count or 1)
                )
                content = values.view(np.uint8)
                structs[:, field.offset : field.offset + content.shape[1]] = content
        return structs

    def _choices(self, dtype: str, kind: Data, domain: Interval | None) -> np.ndarray:
        integers = kind.indices if self._has_indices else kind.integers
        choices = np.array(kind.reals if is_float(dtype) else integers, float)
        low, high = _common(limits(dtype), domain or limits(dtype))
        inside = choices[(low <= choices) & (choices <= high)]
        if domain and len(set(inside)) < min(len(set(choices)), 3):
            start = max(low, min(high - 4, -2))  # the part of the domain that is nearest to zero
            inside = np.linspace(start, min(high, start + 4), 17)[1:-1]
        return (inside if is_float(dtype) else np.rint(inside)).astype(dtype)

    def _read(self, sizes: Sequence[nodes.Expr]) -> tuple[Poly, ...]:
        try:
            return tuple(map(self._reader.index, sizes))
        except Unsupported as what:
            raise CannotRun(f"a parameter's layout holds {what}") from None


def domains_of(record: Record) -> Mapping[Array, Interval]:
    """The declared domains, by the schedule's arrays."""
    found: dict[Array, Interval] = {}
    for operand, anchor in record.claim.setting.binding.anchors.items():
        if domain := record.kernel.contract.layouts[operand].domain:
            array = record.workload.views[anchor.view].array
            found[array] = _common(domain, found.get(array, (-math.inf, math.inf)))
    return found


def _common(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), min(a[1], b[1])


def _takes_indices_from_data(function: nodes.PrimFunc) -> bool:
    accesses = nodes.find_all(function.body, (nodes.TensorLoad, nodes.BufferStore))
    indices = [index for access in accesses for index in access.indices]
    indices += [loop.extent for loop in nodes.find_all(function.body, nodes.For)]
    indices += [b.value for b in nodes.find_all(function.body, nodes.Bind)]
    return bool(nodes.find_all(nodes.Array(indices), nodes.TensorLoad))
