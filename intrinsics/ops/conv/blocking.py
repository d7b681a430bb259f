"""Choosing a convolution's algorithm and blocks from its shape and the target's caches.

Each way to cut the output gets an estimate in cycles: multiply-adds at two vectors a cycle, plus
the data that it moves. The estimates only have to rank the ways; the cheapest is taken.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

from ...library.tiles import Tiles
from ...library.winograd import F2, FORMS, LINE, Winograd
from ...target.caches import Caches
from ..plan import ConvSpec
from .shape import ceil_div, is_depthwise, output_shape, round_up, taps_of

FLOAT = 4  # bytes
_L2_RATE, _L3_RATE, _MEMORY_RATE = 32, 16, 4  # bytes a cycle
_CALL, _FORK = 300, 3000  # cycles to enter a kernel, and to wake the other threads
_COPY, _TRANSPOSE = 1.5, 3  # cycles to gather one vector
_RUN = 16  # cycles to start on another plane of an NCHW image, in the middle of a cache line
_TRANSPOSED_RUN = 48  # likewise, where a vector of planes is read or written at once
_BY_PLANES = 1.07  # of a tile that reads NCHW in place, beside one that reads channels last
_TILE_ENDS = 4  # loading and storing a register tile costs as much as this many of its steps
_TRANSFORM = 4  # cycles for one vector of one Winograd point, in either direction
_THREADS = (1, 2, 4, 8, 16)
_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14)  # of blocks along an axis; then doubling


@dataclass(frozen=True)
class Block:
    """The part of one output image that one call computes."""

    filters: int
    rows: int
    columns: int

    def rounded_up(self, panel: int, tile: int = 1) -> "Block":
        """Whole panels and tiles, on which each block must start. The output's edges cut it."""
        pixels = (round_up(size, tile) for size in (self.rows, self.columns))
        return Block(round_up(self.filters, panel), *pixels)


@dataclass(frozen=True)
class Blocking:
    cost: float
    block: Block


@dataclass(frozen=True)
class WinogradBlocking(Blocking):
    form: Winograd
    passes: int  # over equal shares of the input channels, each adding to the one before
    shares_input: bool  # threads divide the filters of one block, instead of taking whole blocks


@dataclass(frozen=True)
class Model:
    """The blocks that a layer could be cut into, and what one takes."""

    whole: Block
    repeats: int  # of the whole, for each image and group
    blocks: list[Block]
    cycles: Callable[[Block], float]

    def cheapest(self) -> Blocking:
        costs = (_on_threads(block, self.whole, self.repeats, self.cycles) for block in self.blocks)
        return min(map(Blocking, costs, self.blocks), key=lambda option: option.cost)


def direct_model(spec: ConvSpec, tiles: Tiles, caches: Caches) -> Model:
    """A block's input stays in half of L2 while the filters pass over it."""
    batch, filters, height, width = output_shape(spec)
    channels, depth = spec.weight_shape[1], math.prod(spec.weight_shape[1:])
    whole = Block(filters // spec.groups, height, width)

    def window(block: Block) -> int:
        spanned = math.prod(taps_of(spec).span(block.rows, block.columns)) * channels
        in_place = _is_read_in_place(spec, block)
        return min(spanned, block.rows * block.columns * depth) if in_place else spanned

    def cycles(block: Block) -> float:
        pixels, panels = block.rows * block.columns, round_up(block.filters, tiles.columns // 2)
        compute = _whole_tiles(pixels, tiles) * panels * (depth + _TILE_ENDS) / 2 / tiles.lanes
        stream = _streaming(panels * depth, filters * depth, caches)
        transposes = spec.input_layout == "NCHW" and not _is_read_in_place(spec, block)
        if spec.input_layout == "NCHW" and not transposes:
            compute *= _BY_PLANES
        moves = window(block) * (_TRANSPOSE if transposes else _COPY) / tiles.lanes
        if transposes:  # a row of each plane at a time
            moves += channels * (_TRANSPOSED_RUN + taps_of(spec).span(block.rows, 1)[0] * _RUN)
        if spec.output_layout == "NCHW":
            moves += block.filters * _TRANSPOSED_RUN
        return _overlapped(compute, stream) + moves + _CALL

    step = tiles.columns if spec.groups == 1 else whole.filters
    blocks = _fitting(strips(whole, step), window, caches.l2 // 2)
    return Model(whole, batch * spec.groups, blocks, cycles)


def _is_read_in_place(spec: ConvSpec, block: Block) -> bool:
    """As csrc/conv2d/direct.c decides."""
    plane = math.prod(spec.input_shape[2:])
    is_small = plane < 256 and plane % 64 != 0
    by_planes = is_small and spec.weight_shape[2:] == (1, 1) and block.filters <= 128
    return not any(spec.padding) and (spec.input_layout == "NHWC" or by_planes)


def depthwise_model(spec: ConvSpec, tiles: Tiles, caches: Caches) -> Model:
    """What a block copies of its input at a time stays in L1 if it is planes, and else in L2."""
    batch, *sizes = output_shape(spec)
    whole, taps = Block(*sizes), taps_of(spec)
    in_place = spec.input_layout == spec.output_layout == "NHWC" and not spec.epilogue.residual
    by_planes = _goes_by_planes(spec, tiles)

    def window(block: Block) -> int:
        return math.prod(taps.span(block.rows, block.columns)) * (2 if by_planes else tiles.lanes)

    def cycles(block: Block) -> float:
        vectors = ceil_div(block.filters, tiles.lanes)
        compute = block.rows * round_up(block.columns, 8) * math.prod(taps.sizes) / 2
        if by_planes:
            overlap = taps.span(block.rows, 1)[0] / (block.rows * spec.stride[0])
            return vectors * (compute * overlap + tiles.lanes * _RUN) + _CALL
        if in_place:  # a share of the channels is not contiguous, which defeats the prefetcher
            loads = window(block) / tiles.lanes * _COPY
            return (
                vectors * (compute * (1 if block.filters == whole.filters else 1.2) + loads) + _CALL
            )
        return vectors * (compute + window(block) / tiles.lanes * _TRANSPOSE + _CALL) + _CALL

    limit = caches.l1 * 3 // 4 if by_planes else caches.l2 // (2 if in_place else 4)
    return Model(whole, batch, _fitting(strips(whole, LINE), window, limit), cycles)


def model_of(spec: ConvSpec, tiles: Tiles, caches: Caches) -> Model:
    """Without Winograd's algorithm."""
    return (depthwise_model if is_depthwise(spec) else direct_model)(spec, tiles, caches)


def handover(floats: int, caches: Caches) -> float:
    """Cycles that one layer takes to leave an image for the next, and that one to fetch it."""
    return floats * FLOAT / (_L3_RATE if floats * FLOAT > caches.l2 // 4 else 4 * _L2_RATE)


def _goes_by_planes(spec: ConvSpec, tiles: Tiles) -> bool:
    """As csrc/depthwise/planes.h decides."""
    if "NHWC" in (spec.input_layout, spec.output_layout) or spec.epilogue.residual:
        return False
    taps = spec.weight_shape[2:], spec.stride, spec.dilation
    if taps in (((size, size), (2, 2), (1, 1)) for size in (3, 5)):
        return 4 * output_shape(spec)[3] >= 3 * tiles.lanes
    return taps == ((3, 3), (1, 1), (1, 1))


def winograd_blockings(spec: ConvSpec, tiles: Tiles, caches: Caches) -> Iterator[WinogradBlocking]:
    """The ways whose working memory is under twice the input and output; none but for 3x3."""
    if (spec.weight_shape[2:], spec.dilation, spec.groups) != ((3, 3), (1, 1), 1):
        return
    allowed_forms = (F2,) if spec.algorithm == "exact" else FORMS
    forms = [form for form in allowed_forms if spec.stride == (form.stride, form.stride)]
    batch, *sizes = output_shape(spec)
    whole, channels = Block(*sizes), spec.input_shape[1]
    output = batch * math.prod(sizes)
    allowed = 2 * (math.prod(spec.input_shape) + output)
    for form, passes in product(forms, (1, 2)):
        # A second pass takes the first as its residual, and then can have no activation.
        if passes > 1 and (channels % (passes * LINE) or spec.epilogue.activation):
            continue
        model = _WinogradModel(form, channels // passes, whole, passes, tiles, caches)
        partial_sums = output * (passes - 1)
        for block in _blocks(whole, max(LINE, tiles.columns), form.outputs):
            if model.working_memory(block) + partial_sums <= allowed:
                for shares_input in (False, True):
                    cost = passes * model.cost(block, batch, shares_input)
                    yield WinogradBlocking(cost, block, form, passes, shares_input)


@dataclass(frozen=True)
class _WinogradModel:
    """One pass, over `channels` of the input."""

    form: Winograd
    channels: int
    whole: Block
    passes: int
    tiles: Tiles
    caches: Caches

    def working_memory(self, block: Block) -> int:
        """In floats: the transformed input, beside first its window, then its products."""
        rows, columns = self._span(block)
        transformed, products = (
            self.form.points**2 * (round_up(self._count(block) * size, 2 * LINE) + LINE)
            for size in (self.channels, block.filters)
        )
        return transformed + max(products, rows * columns * LINE)

    def cost(self, block: Block, batch: int, shares_input: bool) -> float:
        all_filters = Block(self.whole.filters, block.rows, block.columns)
        if not shares_input:

            def cycles(part: Block) -> float:
                return self._input(part) + _total(block, part, self._products)

            return _on_threads(all_filters, self.whole, batch, cycles)
        count = batch * _count(all_filters, self.whole)
        # Each thread reads the other threads' shares of the transformed input from afar.
        one = _spread(self._input(block), self._input(block) / 2, 2) * 1.2
        return count * (one + _on_threads(block, all_filters, 1, self._products))

    def _count(self, block: Block) -> int:
        return ceil_div(block.rows, self.form.outputs) * ceil_div(block.columns, self.form.outputs)

    def _span(self, block: Block) -> list[int]:
        """The rows and columns of input under a block."""
        return [self.form.span(ceil_div(n, self.form.outputs)) for n in (block.rows, block.columns)]

    def _input(self, block: Block) -> float:
        vectors = round_up(self.channels, LINE) / self.tiles.lanes
        rows, columns = self._span(block)
        gather = rows * (round_up(columns, self.tiles.lanes) + 8) * _TRANSPOSE
        return vectors * (self.form.points**2 * self._count(block) * _TRANSFORM + gather) + _CALL

    def _products(self, block: Block) -> float:
        """The GEMMs and the output transform of one block."""
        points, count, lanes = self.form.points**2, self._count(block), self.tiles.lanes
        panels = points * round_up(block.filters, self.tiles.columns)
        compute = (
            panels * _whole_tiles(count, self.tiles) * (self.channels + _TILE_ENDS) / 2 / lanes
        )
        weights = points * self.whole.filters * self.channels * self.passes
        stream = _streaming(panels * self.channels, weights, self.caches)
        # Weights pass through L2 too, and push out what does not fit beside them.
        held = points * count * (self.channels + block.filters)
        beside = min(panels * self.channels, self.caches.l2 // FLOAT // 4)
        fill = (held + beside) * FLOAT / self.caches.l2
        evicted = max(math.log2(fill / 0.75), 0) / 2
        reloaded = evicted * (held + points * count * block.filters) * FLOAT / _L3_RATE
        transform = points * count * block.filters / lanes * _TRANSFORM
        return _overlapped(compute, stream) + reloaded + transform + 2 * _CALL


def _whole_tiles(pixels: int, tiles: Tiles) -> int:
    """The cost of covering `pixels` with whole and short tiles, in pixels.

    A short tile waits on its accumulators, and the first on a panel waits for the weights.
    """
    covered = max(round_up(pixels, math.gcd(tiles.pixels, tiles.few_pixels)), tiles.few_pixels)
    short = -covered % tiles.pixels // (tiles.pixels - tiles.few_pixels)
    return covered + short + tiles.pixels // 3


def _streaming(floats: int, all_weights: int, caches: Caches) -> float:
    """Cycles to read `floats` of weights from the cache that holds all of them."""
    if all_weights * FLOAT <= caches.l2 // 2:
        return floats * FLOAT / _L2_RATE
    return floats * FLOAT / (_L3_RATE if all_weights * FLOAT <= caches.l3 * 0.6 else _MEMORY_RATE)


def _overlapped(compute: float, stream: float) -> float:
    return max(compute, stream) + min(compute, stream) / 4


def _lengths(size: int, step: int, counts: tuple[int, ...]) -> list[int]:
    """Multiples of `step` that cut `size` into about equal blocks, longest first."""
    doubled = (16 << n for n in range(size.bit_length()))
    lengths = (min(round_up(ceil_div(size, count), step), size) for count in (*counts, *doubled))
    return list(dict.fromkeys(lengths))


def _blocks(whole: Block, filter_step: int, pixel_step: int) -> Iterator[Block]:
    filters = _lengths(whole.filters, filter_step, (1, 2, 4, 8))
    rows = _lengths(whole.rows, pixel_step, _COUNTS)
    widths = _lengths(whole.columns, pixel_step, (1, 2, 4, 8))
    columns = [width for width in widths if width >= min(24, whole.columns)]
    return (Block(*sizes) for sizes in product(filters, rows, columns))


def strips(whole: Block, filter_step: int) -> list[Block]:
    """The blocks whose pixels are consecutive: whole rows, or a part of one."""
    blocks = _blocks(whole, filter_step, 1)
    return [block for block in blocks if block.rows == 1 or block.columns == whole.columns]


def _fitting(blocks: list[Block], floats: Callable[[Block], int], limit: int) -> list[Block]:
    """The blocks within `limit` bytes, or else the smallest."""
    most = max(limit // FLOAT, min(map(floats, blocks)))
    return [block for block in blocks if floats(block) <= most]


def _cuts(block: Block, whole: Block) -> Iterator[list[tuple[int, int]]]:
    """Along each axis, the lengths of the blocks and how many have each."""
    for length, size in zip(vars(block).values(), vars(whole).values()):
        cuts = (length, size // length), (size % length, 1)
        yield [(part, count) for part, count in cuts if part and count]


def _count(block: Block, whole: Block) -> int:
    return math.prod(sum(count for _, count in cuts) for cuts in _cuts(block, whole))


def _total(block: Block, whole: Block, cycles: Callable[[Block], float]) -> float:
    return sum(
        cycles(Block(filters, rows, columns)) * a * b * c
        for (filters, a), (rows, b), (columns, c) in product(*_cuts(block, whole))
    )


def _on_threads(
    block: Block, whole: Block, repeats: int, cycles: Callable[[Block], float]
) -> float:
    return _spread(
        repeats * _total(block, whole, cycles), cycles(block), repeats * _count(block, whole)
    )


def _spread(total: float, longest: float, tasks: int) -> float:
    """Cycles summed over thread counts, the small counts weighing most."""
    shared = (min(total, ceil_div(tasks, n) * longest) + _FORK * (tasks > 1) for n in _THREADS[1:])
    return total + sum(cycles / n for cycles, n in zip(shared, _THREADS[1:]))
