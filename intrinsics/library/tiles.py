"""The register tile of each kernel family on each target: the only place where they are chosen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..target.cpu import resolve_target


@dataclass(frozen=True)
class Tiles:
    """One variant of the shipped kernels.

    A tile broadcasts `rows` scalars against a panel `columns` wide, and so keeps
    `rows * columns / lanes` accumulators: enough to hide the latency of two FMA units, and few
    enough to leave registers for the operands.
    """

    isa: str
    features: tuple[str, ...]
    lanes: int  # floats in a vector
    registers: int
    rows: int  # of a GEMM tile
    columns: int  # of a GEMM tile and of a packed panel; the filters of a convolution tile
    pixels: int  # of a convolution tile; each needs a general register for its address

    @property
    def few_pixels(self) -> int:
        """Of the short tile that ends a run of pixels."""
        return 4 if self.pixels > 4 else 2

    @property
    def queries(self) -> int:
        """Of an attention tile, whose six rows take three quarters of the registers."""
        return self.registers // 8 * self.lanes

    @property
    def cflags(self) -> tuple[str, ...]:
        """The same numbers for C."""
        wide = ("-mprefer-vector-width=512",) if self.lanes == 16 else ()
        return (
            f"-DLANES={self.lanes}",
            f"-DREGISTERS={self.registers}",
            f"-DTILE_ROWS={self.rows}",
            f"-DTILE_COLUMNS={self.columns}",
            f"-DTILE_PIXELS={self.pixels}",
            f"-DFEW_PIXELS={self.few_pixels}",
            "-ffp-contract=fast",
            *wide,
        )


# From the least specific to the most. The first needs no feature, so it serves any target.
TILES = (
    Tiles("sse", (), lanes=4, registers=16, rows=4, columns=8, pixels=4),
    Tiles("neon", ("neon",), lanes=4, registers=32, rows=6, columns=16, pixels=6),
    # The shortest vector that RVV allows, so that one build is right at every length.
    Tiles("rvv", ("v",), lanes=4, registers=32, rows=6, columns=16, pixels=6),
    Tiles("avx2", ("avx2", "fma"), lanes=8, registers=16, rows=6, columns=16, pixels=6),
    # Twelve rows would fit, but crowd one set of L1 at a stride of 4 KiB: 12% slower on Zen 5.
    Tiles("avx512", ("avx512f",), lanes=16, registers=32, rows=8, columns=32, pixels=8),
)


def tiles_for(target: Any = None) -> Tiles:
    """The row whose variants `tensorize` picks for `target`."""
    features = resolve_target(target).features
    return next(tiles for tiles in reversed(TILES) if features.issuperset(tiles.features))


@dataclass(frozen=True)
class IntegerTiles:
    """One variant of the 8-bit GEMM. Each lane holds an int32 sum."""

    instruction: str  # names its file in csrc/qgemm
    features: tuple[str, ...]
    lanes: int
    rows: int
    columns: int
    packed_bits: int  # of one value in a packed panel

    @property
    def packed_dtype(self) -> str:
        return f"int{self.packed_bits}"

    @property
    def group(self) -> int:
        """The steps of the reduction that one instruction takes."""
        return 32 // self.packed_bits

    @property
    def cflags(self) -> tuple[str, ...]:
        wide = ("-mprefer-vector-width=512",) if self.lanes == 16 else ()
        return (
            f"-DLANES={self.lanes}",
            f"-DTILE_ROWS={self.rows}",
            f"-DTILE_COLUMNS={self.columns}",
            f"-DPACKED_BITS={self.packed_bits}",
            *wide,
        )


_PAIRS = IntegerTiles("pairs", (), lanes=4, rows=4, columns=8, packed_bits=16)
_DOTPROD = IntegerTiles("dotprod", ("dotprod",), lanes=4, rows=6, columns=16, packed_bits=8)
_VNNI = IntegerTiles("vnni", ("avxvnni",), lanes=8, rows=6, columns=16, packed_bits=8)
_WIDE_VNNI = IntegerTiles("vnni", ("avx512vnni",), lanes=16, rows=12, columns=32, packed_bits=8)
_BYTES = IntegerTiles("bytes", ("avx2",), lanes=8, rows=4, columns=16, packed_bits=8)
_WIDE_BYTES = IntegerTiles("bytes", ("avx512bw",), lanes=16, rows=8, columns=32, packed_bits=8)

INTEGER_TILES = (
    _PAIRS,
    _DOTPROD,
    IntegerTiles("pairs", ("avx2",), lanes=8, rows=6, columns=16, packed_bits=16),
    _VNNI,
    IntegerTiles("pairs", ("avx512bw",), lanes=16, rows=12, columns=16, packed_bits=16),
    _WIDE_VNNI,
)
# For a `b` from -64 to 64, which x86 can multiply as bytes with no VNNI.
SEVEN_BIT_TILES = (_PAIRS, _DOTPROD, _BYTES, _VNNI, _WIDE_BYTES, _WIDE_VNNI)
# For int8 by 4 bits. A tile holds each sum twice: one block's as an integer, and all as a float.
NIBBLE_TILES = (
    replace(_PAIRS, instruction="plain"),
    replace(_DOTPROD, rows=4, columns=8),
    _BYTES,
    replace(_VNNI, rows=4),
    replace(_WIDE_BYTES, rows=6),
    replace(_WIDE_VNNI, rows=6),
)


def integer_tiles_for(
    target: Any = None, table: Sequence[IntegerTiles] = INTEGER_TILES
) -> IntegerTiles:
    features = resolve_target(target).features
    return next(tiles for tiles in reversed(table) if features.issuperset(tiles.features))


def nibble_tiles_for(target: Any = None) -> IntegerTiles:
    return integer_tiles_for(target, NIBBLE_TILES)
