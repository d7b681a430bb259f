/* The first n columns of weights.h, as the dense float32 panels that gemm_f32 reads. */
#include "weights.h"

KERNEL void unpack_q4(const uint8_t *codes, const uint8_t *zeros, const float *scales,
                      float *panels, int64_t n, int64_t blocks, int64_t block) {
  const int64_t all_blocks = (n + TILE_COLUMNS - 1) / TILE_COLUMNS * blocks;
  ROLLED for (int64_t b = 0; b < all_blocks; b++, zeros += TILE_COLUMNS, scales += TILE_COLUMNS) {
    prefetch_block(scales, zeros);
    ROLLED for (int64_t r = 0; r < block; r += WORD_STEPS) {
      prefetch_codes(codes);
      UNROLL for (int x = 0; x < TILE_COLUMNS; x += LANES) {
        const words word = load_words(codes + 4 * x);
        const vf zero = load_zeros(zeros + x), scale = vf_load(scales + x);
        UNROLL for (int step = 0; step < WORD_STEPS; step++)
          vf_store(panels + step * TILE_COLUMNS + x, centred(word, step, zero) * scale);
      }
      codes += WORD_ROW;
      panels += WORD_STEPS * TILE_COLUMNS;
    }
  }
}
