"""Value expressions: what a description or a block stores, and what a call passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from .bounds import Axis, Ranges, interval, simplify
from .poly import Poly, PolyLike, Sym, poly


class Unsupported(Exception):
    """A construct that we cannot reason about. The message is a noun phrase that names it.

    One about a temporary's layout may have the cure as a second argument.
    """


@dataclass(frozen=True, eq=False)
class Array:
    """A tensor of a description, or a buffer of a workload."""

    name: str
    shape: tuple[Poly, ...]
    dtype: str
    is_opaque: bool = False  # bytes, which C may take as any type


@dataclass(frozen=True)
class Real:
    value: float
    dtype: str


@dataclass(frozen=True)
class Scalar:
    """A floating-point variable."""

    sym: Sym
    dtype: str


@dataclass(frozen=True)
class Index:
    """An integer that does not depend on data."""

    poly: Poly
    dtype: str = "int64"


@dataclass(frozen=True)
class Field:
    """Of the structs that an array of bytes holds along its last axis."""

    name: str
    offset: int
    dtype: str
    count: int  # 0 for a single number


@dataclass(frozen=True)
class Load:
    """`array[indices]`. In a workload, `view` numbers the region that the access falls in."""

    array: Array
    indices: tuple[Poly, ...]
    view: int = field(default=-1, compare=False)
    part_of: Field | None = field(default=None, compare=False)  # in a description

    @property
    def dtype(self) -> str:
        return self.array.dtype


@dataclass(frozen=True)
class Op:
    """An operator or a math function. Comparisons of indices are `>=0` and `==0`.

    `field` makes a number of its bytes. `is_max` and `is_min` test a term against the reduction.
    """

    name: str
    args: tuple[Expr, ...]
    dtype: str


@dataclass(frozen=True)
class Reduce:
    """`body` combined over `axes` by the operator `name`."""

    name: str
    axes: tuple[Axis, ...]
    body: Expr
    dtype: str


Expr = Real | Scalar | Index | Load | Op | Reduce
COMMUTATIVE = ("+", "*", "min", "max", "&", "|", "^", "and", "or")
TRUE, FALSE = Op("and", (), "bool"), Op("or", (), "bool")


def walk(expr: Expr) -> Iterator[Expr]:
    """Every node, parents first and left to right."""
    stack = [expr]
    while stack:
        yield (node := stack.pop())
        if isinstance(node, Op):
            stack.extend(reversed(node.args))
        elif isinstance(node, Reduce):
            stack.append(node.body)


def transform(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Rebuild `expr` from the leaves up."""
    if isinstance(expr, Op):
        expr = Op(expr.name, tuple(transform(arg, change) for arg in expr.args), expr.dtype)
    elif isinstance(expr, Reduce):
        expr = replace(expr, body=transform(expr.body, change))
    return change(expr)


def loads(expr: Expr) -> list[Load]:
    return [node for node in walk(expr) if isinstance(node, Load)]


def reads_data(expr: Expr) -> bool:
    return any(isinstance(node, Load) for node in walk(expr))


def has_condition(expr: Expr) -> bool:
    """Whether it chooses between values of which some are read from a tensor."""
    choices = (n for n in walk(expr) if isinstance(n, Op) and n.name == "if_then_else")
    return any(map(loads, choices))


def reduce_axes(expr: Expr) -> list[Axis]:
    return [axis for node in walk(expr) if isinstance(node, Reduce) for axis in node.axes]


def polys(expr: Expr) -> Iterator[Poly]:
    for node in walk(expr):
        if isinstance(node, Index):
            yield node.poly
        elif isinstance(node, Load):
            yield from node.indices
        elif isinstance(node, Reduce):
            yield from (axis.extent for axis in node.axes)


def symbols(expr: Expr) -> frozenset[Sym]:
    scalars = frozenset(node.sym for node in walk(expr) if isinstance(node, Scalar))
    return scalars.union(*(p.symbols for p in polys(expr)))


def map_polys(expr: Expr, change: Callable[[Poly], Poly]) -> Expr:
    def visit(node: Expr) -> Expr:
        if isinstance(node, Index):
            return Index(change(node.poly), node.dtype)
        if isinstance(node, Load):
            return Load(node.array, tuple(map(change, node.indices)), node.view, node.part_of)
        if isinstance(node, Reduce):
            return replace(node, axes=tuple(Axis(a.sym, change(a.extent)) for a in node.axes))
        return node

    return transform(expr, visit)


def substitute(expr: Expr, values: Mapping[Sym, Poly]) -> Expr:
    return map_polys(expr, lambda p: p.substitute(values))


def instantiate(expr: Expr, values: Mapping[Sym, Poly]) -> Expr:
    """Substitute, and give reductions axes of their own, so that copies stay apart."""
    fresh = {axis.sym: Sym(axis.sym.name) for axis in reduce_axes(expr)}

    def rename(node: Expr) -> Expr:
        if isinstance(node, Reduce):
            return replace(node, axes=tuple(Axis(fresh[a.sym], a.extent) for a in node.axes))
        return node

    renamed = {old: poly(new) for old, new in fresh.items()}
    return transform(substitute(expr, {**values, **renamed}), rename)


def chain(name: str, expr: Expr) -> list[Expr]:
    """The operands of a run of one associative operator; `[expr]` if it is something else."""
    if isinstance(expr, Op) and expr.name == name:
        return [operand for arg in expr.args for operand in chain(name, arg)]
    return [expr]


def combine(name: str, operands: list[Expr], dtype: str = "bool") -> Expr:
    return operands[0] if len(operands) == 1 else Op(name, tuple(operands), dtype)


def number(value: float, dtype: str) -> Expr:
    return Real(value, dtype) if "float" in dtype else Index(poly(int(value)), dtype)


def at_least(a: PolyLike, b: PolyLike) -> Op:
    return Op(">=0", (Index(poly(a) - b),), "bool")


def equal(a: PolyLike, b: PolyLike) -> Op:
    return Op("==0", (Index(poly(a) - b),), "bool")


def compared(condition: Expr, name: str) -> Poly | None:
    """The `p` of `p >= 0` or `p == 0`, if the condition is the comparison `name`."""
    if isinstance(condition, Op) and condition.name == name:
        (index,) = condition.args
        assert isinstance(index, Index)
        return index.poly
    return None


def decide(condition: Expr, ranges: Ranges) -> Expr:
    """Fold what the ranges decide; the result may be `TRUE` or `FALSE`."""

    def fold(node: Expr) -> Expr:
        if not isinstance(node, Op):
            return node
        if (p := compared(node, ">=0")) is not None:
            low, high = interval(p, ranges)
            return TRUE if low >= 0 else FALSE if high < 0 else node
        if (p := compared(node, "==0")) is not None:
            low, high = interval(p, ranges)
            return TRUE if low == high == 0 else FALSE if low > 0 or high < 0 else node
        if node.name == "not" and node.args[0] in (TRUE, FALSE):
            return FALSE if node.args[0] == TRUE else TRUE
        if node.name in ("and", "or"):
            decisive = FALSE if node.name == "and" else TRUE
            operands = list(dict.fromkeys(chain(node.name, node)))
            return decisive if decisive in operands else combine(node.name, operands)
        return node

    return transform(map_polys(condition, lambda p: simplify(p, ranges)), fold)
