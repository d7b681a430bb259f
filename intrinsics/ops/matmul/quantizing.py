"""Weights of 4 bits in blocks: making them from floats, and packing them for the kernels."""

from dataclasses import dataclass

import numpy as np

_COLUMNS_AT_ONCE = 64  # so that the temporaries stay in the cache


@dataclass(frozen=True)
class BlockWeights:
    """`weight[b * block + r, j] = (codes[j, b, r] - zeros[j, b]) * scales[j, b]`."""

    codes: np.ndarray  # uint8, from 0 to 15
    zeros: np.ndarray  # uint8
    scales: np.ndarray

    def widened(self, k: int) -> np.ndarray:
        centred = self.codes.astype(np.float32) - self.zeros[..., None]
        return (centred * self.scales[..., None]).reshape(len(centred), -1)[:, :k].T

    def packed(self, width: int) -> list[np.ndarray]:
        """The arrays of `library.four_bits.FourBits`."""
        halves = self.codes.reshape(*self.zeros.shape, -1, 2, 4)
        codes = halves[..., 0, :] | halves[..., 1, :] << 4

        def in_panels(x: np.ndarray, axis: int) -> np.ndarray:
            whole = np.pad(x, [(0, -len(x) % width), *[(0, 0)] * (x.ndim - 1)])
            return np.ascontiguousarray(
                np.moveaxis(whole.reshape(-1, width, *x.shape[1:]), 1, axis)
            )

        return [in_panels(codes, 3), in_panels(self.zeros, 2), in_panels(self.scales, 2)]


def quantized(b: np.ndarray, block: int) -> BlockWeights:
    """`b` is [k, n], and finite."""
    parts = []
    for j in range(0, b.shape[1], _COLUMNS_AT_ONCE):
        columns = np.pad(b[:, j : j + _COLUMNS_AT_ONCE].T, [(0, 0), (0, -len(b) % block)])
        parts.append(_nearest_grid(columns.reshape(len(columns), -1, block).astype(np.float64)))
    return BlockWeights(*map(np.concatenate, zip(*parts)))


def _nearest_grid(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each block takes the grid with the least squared error, of three that each hold 0.

    One spans the block's range. The others put its largest magnitude 8 or 7 steps from 0.
    """
    low, high = np.minimum(blocks.min(-1), 0), np.maximum(blocks.max(-1), 0)
    largest = np.where(high > -low, high, low)
    scales = np.array([(high - low) / 15, largest / -8, largest / 7], np.float32)
    steps = np.where(scales == 0, 1, scales)
    zeros = np.full(scales.shape, 8.0)
    zeros[0] = np.clip(np.rint(-low / steps[0]), 0, 15)
    codes = np.clip(np.rint(blocks / steps[..., None]) + zeros[..., None], 0, 15)
    errors = np.square((codes - zeros[..., None]) * scales[..., None] - blocks).sum(-1)
    best = errors.argmin(0)
    return (
        np.choose(best[..., None], codes).astype(np.uint8),
        np.choose(best, zeros).astype(np.uint8),
        np.choose(best, scales),
    )
