/* How the rows of a matrix product are cut into strips, each one register tile high. */
#pragma once

#include "../vector.h"

enum { VECTORS = TILE_COLUMNS / LANES, SHORT_ROWS = TILE_ROWS < 6 ? TILE_ROWS : 6 };

/* A tile of fewer than four rows waits on its own accumulators, so the last two strips share what
 * is left: 8 rows become 4 + 4, not 6 + 2. The result is TILE_ROWS, or at most SHORT_ROWS. */
INLINE int strip_height(int64_t left) {
  if (left == TILE_ROWS || left >= TILE_ROWS + 4) return TILE_ROWS;
  return (int)(left <= SHORT_ROWS ? left : min_i64((left + 1) / 2, SHORT_ROWS));
}

/* Calls strip(rows, ...) with `rows` as a constant, so that each height gets its own code. */
#define WITH_HEIGHT(height, strip, ...)                                 \
  do {                                                                  \
    if ((height) == TILE_ROWS) strip(TILE_ROWS, __VA_ARGS__);           \
    else if (TILE_ROWS > 6 && (height) == 6) strip(6, __VA_ARGS__);     \
    else if (TILE_ROWS > 5 && (height) == 5) strip(5, __VA_ARGS__);     \
    else if (TILE_ROWS > 4 && (height) == 4) strip(4, __VA_ARGS__);     \
    else if ((height) == 3) strip(3, __VA_ARGS__);                      \
    else if ((height) == 2) strip(2, __VA_ARGS__);                      \
    else strip(1, __VA_ARGS__);                                         \
  } while (0)

#define EACH_ROW(y) UNROLL for (int y = 0; y < rows; y++)
#define EACH_VECTOR(v) UNROLL for (int v = 0; v < vectors; v++)
