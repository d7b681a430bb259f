"""The first and last stages of every convolution: the padded input, and the epilogue in blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ...library.layout import padded
from ...tvm_ir import nodes
from ...tvm_ir.nodes import te
from ..plan import ConvSpec, Epilogue, ImageLayout
from .blocking import Block
from .shape import output_shape

_Item = TypeVar("_Item")


def in_memory_order(items: Sequence[_Item], layout: ImageLayout) -> tuple[_Item, ...]:
    return tuple(items["NCHW".index(axis)] for axis in layout)


def in_nchw_order(items: Sequence[_Item], layout: ImageLayout) -> tuple[_Item, ...]:
    return tuple(items[layout.index(axis)] for axis in "NCHW")


@dataclass(frozen=True)
class Image:
    """A tensor that is indexed as NCHW, however it lies in memory."""

    tensor: Any
    layout: ImageLayout

    @staticmethod
    def placeholder(shape: Sequence[int], layout: ImageLayout, name: str) -> "Image":
        return Image(te.placeholder(in_memory_order(shape, layout), name=name), layout)

    def __call__(self, *indices: Any) -> Any:
        return self.tensor(*in_memory_order(indices, self.layout))


def input_of(spec: ConvSpec) -> Image:
    return Image.placeholder(spec.input_shape, spec.input_layout, "input")


def padded_pixels(spec: ConvSpec, image: Image, overhangs: bool = False) -> Callable[..., Any]:
    """A function of (n, c, y, x) that counts y and x from the padding's corner.

    `overhangs` says that the caller may read past the padding too, as a ragged Winograd tile does.
    """

    def pixel(n: Any, c: Any, y: Any, x: Any) -> Any:
        y, x = y - spec.padding[0], x - spec.padding[1]
        return padded(image(n, c, y, x), y, x, *spec.input_shape[2:])

    return pixel if overhangs or any(spec.padding) else image


def residual_input(spec: ConvSpec) -> Image | None:
    if not spec.epilogue.residual:
        return None
    return Image.placeholder(output_shape(spec), spec.output_layout, "residual")


def finished_image(
    sums: Any, bias: Any, residual: Image | None, epilogue: Epilogue, layout: ImageLayout, name: str
) -> Image:
    """`sums` is NCHW. It only names a value: the kernels keep it in registers."""

    def element(*indices: Any) -> Any:
        n, f, y, x = in_nchw_order(indices, layout)
        addends = [bias[f], residual(n, f, y, x)] if residual else [bias[f]]
        return epilogue.applied(sums[n, f, y, x], addends)

    shape, names = in_memory_order(sums.shape, layout), list(in_memory_order("nfyx", layout))
    return Image(te.compute(shape, element, name=name, varargs_names=names), layout)


def schedule_for(*tensors: Any) -> Any:
    return nodes.Schedule(te.create_prim_func([t for t in tensors if t is not None]))


@dataclass(frozen=True)
class BlockLoops:
    """Outermost first. `tile` has one iteration, and holds one block's sums and their epilogue."""

    image: Any
    columns: Any
    rows: Any
    filters: Any
    tile: Any


def cut_into_blocks(sch: Any, sums: Any, output: Image, block: Block) -> BlockLoops:
    n, f, y, x = in_nchw_order(sch.get_loops(sch.get_sblock(output.tensor.name)), output.layout)
    filters, tile, f = sch.split(f, [None, 1, block.filters])
    rows, y = sch.split(y, [None, block.rows])
    columns, x = sch.split(x, [None, block.columns])
    # Columns come before rows so that each thread's share has some of the ragged last rows.
    sch.reorder(n, columns, rows, filters, tile, f, y, x)
    sch.compute_at(sch.get_sblock(sums.name), tile, preserve_unit_loops=True)
    return BlockLoops(n, columns, rows, filters, tile)


def run_in_parallel(sch: Any, *loops: Any) -> None:
    if any(int(sch.get(loop).extent) > 1 for loop in loops):
        sch.parallel(sch.fuse(*loops) if len(loops) > 1 else loops[0])


def in_panels(filters: np.ndarray, width: int) -> np.ndarray:
    """[filter, ...] as float32 [filter // width, ..., filter % width], filled up with zeros."""
    count, *rest = filters.shape
    filled = np.pad(filters.astype(np.float32), [(0, -count % width), *[(0, 0)] * len(rest)])
    return np.ascontiguousarray(np.moveaxis(filled.reshape(-1, width, *rest), 1, -1))


def bias_or_zeros(spec: ConvSpec, bias: np.ndarray | None) -> np.ndarray:
    """The kernels always add a bias: it is what their accumulators start from."""
    filters = spec.weight_shape[0]
    return (
        np.zeros(filters, np.float32)
        if bias is None
        else np.array(bias, np.float32).reshape(filters)
    )
