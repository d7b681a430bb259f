/* c[j] = epilogue(sum over r of a[r] * b[j / TILE_COLUMNS, r, j % TILE_COLUMNS])
 *
 * a and c are dense; b is packed as for gemm_f32. Strides count floats.
 */
#include "../gemm/epilogue.h"

enum {
  VECTORS = TILE_COLUMNS / LANES,
  STREAMS = 4,          /* panels read at once: one alone keeps too few loads in flight */
  AHEAD_BYTES = 1024,   /* hardware prefetchers stop at the end of each page */
};

KERNEL void gemv_f32_packed(const float *a, const float *b, const float *bias,
                            const float *residual, float *c, int64_t n, int64_t k,
                            int64_t b_panel_stride, int64_t bias_stride, float low, float high) {
  const Epilogue epilogue = {bias, 0, bias_stride, residual, 0, low, high};
  const int64_t last_panel = (n - 1) / TILE_COLUMNS;
  ROLLED for (int64_t j = 0; j < n; j += STREAMS * TILE_COLUMNS) {
    const float *panels[STREAMS];
    vf sums[STREAMS][VECTORS];
    UNROLL for (int p = 0; p < STREAMS; p++) {
      /* Spare streams repeat the last panel, which is then in L1. */
      panels[p] = b + min_i64(j / TILE_COLUMNS + p, last_panel) * b_panel_stride;
      UNROLL for (int v = 0; v < VECTORS; v++) sums[p][v] = (vf){0};
    }
    ROLLED for (int64_t r = 0; r < k; r++) {
      const vf factor = vf_splat(a[r]);
      UNROLL for (int p = 0; p < STREAMS; p++) {
        const float *row = panels[p] + r * TILE_COLUMNS;
        __builtin_prefetch((const void *)((uintptr_t)row + AHEAD_BYTES));
        UNROLL for (int v = 0; v < VECTORS; v++) sums[p][v] += factor * vf_load(row + v * LANES);
      }
    }
    float spilled[STREAMS * TILE_COLUMNS];
    UNROLL for (int p = 0; p < STREAMS; p++) {
      UNROLL for (int v = 0; v < VECTORS; v++) {
        vf_store(spilled + p * TILE_COLUMNS + v * LANES, sums[p][v]);
      }
    }
    finish_vector(&epilogue, j, min_i64(n - j, STREAMS * TILE_COLUMNS), spilled, c + j);
  }
}
