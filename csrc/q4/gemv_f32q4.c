/* c[j] = epilogue(sum over r of a[r] * weight[r, j]), with the weights of weights.h
 *
 * a and c are dense. Each weight is widened in a register, and never stored.
 */
#include "../gemm/epilogue.h"
#include "weights.h"

enum { VECTORS = TILE_COLUMNS / LANES, CHAINS = LANES == 16 ? 3 : VECTORS > 2 ? 1 : 2 };

#define EACH_VECTOR(v) UNROLL for (int v = 0; v < VECTORS; v++)

INLINE void panel(float *out, const float *a, Weights w, int64_t blocks, int64_t block) {
  vf totals[VECTORS] = {{0}};
  ROLLED for (int64_t b = 0; b < blocks; b++, w.zeros += TILE_COLUMNS, w.scales += TILE_COLUMNS) {
    prefetch_block(w.scales, w.zeros);
    vf zeros[VECTORS], sums[VECTORS][CHAINS] = {{{0}}};
    EACH_VECTOR(v) zeros[v] = load_zeros(w.zeros + v * LANES);
    ROLLED for (int64_t r = 0; r < block; r += WORD_STEPS, a += WORD_STEPS, w.codes += WORD_ROW) {
      prefetch_codes(w.codes);
      UNROLL for (int step = 0; step < WORD_STEPS; step++) {
        EACH_VECTOR(v) {
          const vf weight = centred(load_words(w.codes + 4 * v * LANES), step, zeros[v]);
          sums[v][step % CHAINS] += a[step] * weight;
        }
      }
    }
    EACH_VECTOR(v) {
      vf sum = sums[v][0];
      UNROLL for (int chain = 1; chain < CHAINS; chain++) sum += sums[v][chain];
      totals[v] += sum * vf_load(w.scales + v * LANES);
    }
  }
  EACH_VECTOR(v) vf_store(out + v * LANES, totals[v]);
}

KERNEL void gemv_f32q4(const float *a, const uint8_t *codes, const uint8_t *zeros,
                       const float *scales, const float *bias, const float *residual, float *c,
                       int64_t n, int64_t blocks, int64_t block, float low, float high) {
  const Weights weights = {codes, zeros, scales};
  const Epilogue epilogue = {bias, 0, 1, residual, 0, low, high};
  ROLLED for (int64_t j = 0; j < n; j += TILE_COLUMNS) {
    float sums[TILE_COLUMNS];
    panel(sums, a, panel_at(weights, j, blocks, block), blocks, block);
    finish_vector(&epilogue, j, min_i64(n - j, TILE_COLUMNS), sums, c + j);
  }
}
