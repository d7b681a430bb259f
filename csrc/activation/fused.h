/* The activation that a kernel applies to each tile that it has just stored, while that is in L1.
 *
 * The declaration picks it with -DACTIVATION=silu, and so on. Without that, `activate` is nothing.
 * A kernel with registers to spare calls `finished` on each sum, in place of a clamp and `activate`.
 */
#pragma once

#include "functions.h"

#ifdef ACTIVATION
#define PASTE(a, b) a##b
#define ON_VECTORS(function) PASTE(vf_, function)

INLINE vf finished(vf sum, float low, float high) {
  (void)low, (void)high;
  return ON_VECTORS(ACTIVATION)(sum);
}

/* In place. Out of line, since its constants would push a tile's sums out of the registers. */
static KERNEL void activate(float *tile, int64_t rows, int64_t row_stride, int64_t columns) {
  if (row_stride == columns) columns *= rows, rows = 1;
  const int64_t whole = columns / LANES * LANES;
  ROLLED for (int64_t y = 0; y < rows; y++, tile += row_stride) {
    ROLLED for (int64_t x = 0; x < whole; x += LANES)
      vf_store(tile + x, ON_VECTORS(ACTIVATION)(vf_load(tile + x)));
    if (whole == columns) continue;
    const vf last = vf_load_partial(tile + whole, columns - whole);
    vf_store_partial(tile + whole, ON_VECTORS(ACTIVATION)(last), columns - whole);
  }
}
#else
INLINE vf finished(vf sum, float low, float high) { return vf_clamp(sum, low, high); }

INLINE void activate(float *tile, int64_t rows, int64_t row_stride, int64_t columns) {
  (void)tile, (void)rows, (void)row_stride, (void)columns;
}
#endif
