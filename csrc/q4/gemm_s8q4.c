/* c[i, j] = epilogue(sum over b of a_scales[i, b] * (sum over r in b of a[i, r] * weight[r, j]))
 *
 * a is int8, in the same blocks as the weights of weights.h, so each block's sum is an exact
 * integer, which a float holds too. Rows are dense, and strides count elements. `work` holds TILE_ROWS * blocks floats.
 */
#include "../gemm/epilogue.h"
#include "../gemm/strips.h"
#include "nibble_dot.h"
#include "weights.h"

enum { RUN = 32 }; /* steps that `dot` may sum */

typedef uint32_t four_bytes __attribute__((aligned(1), may_alias));

/* Some rows of a, and what they all meet. */
typedef struct {
  const int8_t *a;
  const float *a_scales, *a_sums; /* of each block; the sums take the weights' zeros out */
  Weights weights;
  float *c;
  int64_t i, n, blocks, block, a_stride, a_scales_stride, c_stride;
  Epilogue epilogue;
} Strip;

INLINE void sum_run(int rows, partial sums[][VECTORS], const int8_t *a, int64_t a_stride,
                    const uint8_t *codes, int64_t steps) {
  enum { vectors = VECTORS };
  EACH_ROW(y) EACH_VECTOR(v) sums[y][v] = (partial){0};
  ROLLED for (int64_t r = 0; r < steps; r += WORD_STEPS, codes += WORD_ROW) {
    if (rows == 1) prefetch_codes(codes);
    UNROLL for (int half = 0; half < 2; half++) {
      words nibbles[VECTORS];
      EACH_VECTOR(v) nibbles[v] = (load_words(codes + 4 * v * LANES) >> 4 * half) & 0x0F0F0F0F;
      EACH_ROW(y) {
        const words factors = splat_word(*(const four_bytes *)(a + y * a_stride + r + 4 * half));
        EACH_VECTOR(v) sums[y][v] = dot(sums[y][v], nibbles[v], factors);
      }
    }
  }
}

INLINE void tile(int rows, float totals[][TILE_COLUMNS], const Strip *s, Weights w) {
  enum { vectors = VECTORS };
  const int64_t block = s->block, blocks = s->blocks;
  vf sums[TILE_ROWS][VECTORS];
  EACH_ROW(y) EACH_VECTOR(v) sums[y][v] = (vf){0};
  ROLLED for (int64_t b = 0; b < blocks; b++, w.zeros += TILE_COLUMNS, w.scales += TILE_COLUMNS) {
    if (rows == 1) prefetch_block(w.scales, w.zeros);
    const int8_t *a = s->a + b * block;
    partial run[TILE_ROWS][VECTORS];
    vi whole_sums[TILE_ROWS][VECTORS];
    sum_run(rows, run, a, s->a_stride, w.codes, min_i64(block, RUN));
    EACH_ROW(y) EACH_VECTOR(v) whole_sums[y][v] = whole(run[y][v]);
    ROLLED for (int64_t r = RUN; __builtin_expect(r < block, 0); r += RUN) {
      const uint8_t *codes = w.codes + r / WORD_STEPS * WORD_ROW;
      sum_run(rows, run, a + r, s->a_stride, codes, min_i64(block - r, RUN));
      EACH_ROW(y) EACH_VECTOR(v) whole_sums[y][v] += whole(run[y][v]);
    }
    w.codes += block / WORD_STEPS * WORD_ROW;
    EACH_VECTOR(v) {
      const vf zeros = load_zeros(w.zeros + v * LANES), scales = vf_load(w.scales + v * LANES);
      EACH_ROW(y) {
        const vf excess = zeros * s->a_sums[b * TILE_ROWS + y];
        const vf exact = __builtin_convertvector(whole_sums[y][v], vf) - excess;
        sums[y][v] += exact * s->a_scales[y * s->a_scales_stride + b] * scales;
      }
    }
  }
  EACH_ROW(y) EACH_VECTOR(v) vf_store(&totals[y][v * LANES], sums[y][v]);
}

INLINE void strip(int rows, const Strip *s) {
  ROLLED for (int64_t j = 0; j < s->n; j += TILE_COLUMNS) {
    const Tile part = {s->i, j, rows, min_i64(s->n - j, TILE_COLUMNS)};
    float totals[TILE_ROWS][TILE_COLUMNS];
    tile(rows, totals, s, panel_at(s->weights, j, s->blocks, s->block));
    finish_rows(&s->epilogue, part, totals[0], TILE_COLUMNS, s->c + j, s->c_stride);
    activate(s->c + j, rows, s->c_stride, part.columns);
  }
}

static KERNEL void any_strip(int rows, const Strip *s) { WITH_HEIGHT(rows, strip, s); }

/* The sum of each block of a row, TILE_ROWS floats apart. */
INLINE void sum_blocks(float *sums, const int8_t *a, int64_t blocks, int64_t block) {
  ROLLED for (int64_t b = 0; b < blocks; b++, a += block) {
    int sum = 0;
    int64_t r = 0;
    ROLLED for (; r + RUN <= block; r += RUN) UNROLL for (int i = 0; i < RUN; i++) sum += a[r + i];
    ROLLED for (; r < block; r++) sum += a[r];
    sums[b * TILE_ROWS] = sum;
  }
}

KERNEL void gemm_s8q4(const int8_t *a, const float *a_scales, const uint8_t *codes,
                      const uint8_t *zeros, const float *scales, const float *bias,
                      const float *residual, float *c, float *work, int64_t m, int64_t n,
                      int64_t blocks, int64_t block, int64_t a_stride, int64_t a_scales_stride,
                      int64_t residual_stride, int64_t c_stride, float low, float high) {
  Strip s = {
      .a_sums = work,
      .weights = {codes, zeros, scales},
      .n = n,
      .blocks = blocks,
      .block = block,
      .a_stride = a_stride,
      .a_scales_stride = a_scales_stride,
      .c_stride = c_stride,
      .epilogue = {bias, 0, 1, residual, residual_stride, low, high},
  };
  while (s.i < m) {
    const int rows = strip_height(m - s.i);
    s.a = a + s.i * a_stride;
    s.a_scales = a_scales + s.i * a_scales_stride;
    s.c = c + s.i * c_stride;
    ROLLED for (int y = 0; y < rows; y++) sum_blocks(work + y, s.a + y * a_stride, blocks, block);
    any_strip(rows, &s);
    s.i += rows;
  }
}
