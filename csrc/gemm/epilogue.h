/* What follows a float32 sum:  c[i, j] = clamp(sum + bias[i, j] + residual[i, j], low, high).
 *
 * `bias` and `residual` may be null. Strides count floats, and those of `bias` may be 0.
 * Last comes the activation, if the kernel has one.
 */
#pragma once

#include "../activation/fused.h"

typedef struct {
  const float *bias;
  int64_t bias_row_stride, bias_column_stride;
  const float *residual;
  int64_t residual_row_stride;
  float low, high;
} Epilogue;

/* Some of the result: from row i and column j on. */
typedef struct {
  int64_t i, j, rows, columns;
} Tile;

/* Whether a vector of it is one load. */
INLINE int has_simple_bias(const Epilogue *e) {
  return !e->bias || e->bias_column_stride == 0 || e->bias_column_stride == 1;
}

INLINE vf load_bias(const Epilogue *e, int64_t i, int64_t j, int64_t count) {
  const float *bias = e->bias + i * e->bias_row_stride + j * e->bias_column_stride;
  if (e->bias_column_stride == 1) return vf_load_upto(bias, count);
  if (e->bias_column_stride == 0) return vf_splat(*bias);
  float gathered[LANES] = {0};
  ROLLED for (int64_t x = 0; x < count; x++) gathered[x] = bias[x * e->bias_column_stride];
  return vf_load(gathered);
}

/* Finishes a tile's sums, and writes them to `out`, which may be `sums`. */
static __attribute__((noinline)) void finish_rows(const Epilogue *epilogue, Tile t,
                                                  const float *sums, int64_t sums_stride,
                                                  float *out, int64_t out_stride) {
  const Epilogue e = *epilogue;
  ROLLED for (int64_t x = 0; x < t.columns; x += LANES) {
    const int64_t count = min_i64(t.columns - x, LANES);
    ROLLED for (int64_t y = 0; y < t.rows; y++) {
      vf v = vf_load_upto(sums + y * sums_stride + x, count);
      if (e.bias) v += load_bias(&e, t.i + y, t.j + x, count);
      if (e.residual)
        v += vf_load_upto(e.residual + (t.i + y) * e.residual_row_stride + t.j + x, count);
      vf_store_upto(out + y * out_stride + x, vf_clamp(v, e.low, e.high), count);
    }
  }
}

/* The same for n sums of a vector from j on, with the activation. */
INLINE void finish_vector(const Epilogue *e, int64_t j, int64_t n, const float *sums, float *out) {
  finish_rows(e, (Tile){0, j, 1, n}, sums, 0, out, 0);
  activate(out, 1, n, n);
}
