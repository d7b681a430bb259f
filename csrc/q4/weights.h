/* Weights of 4 bits, in panels TILE_COLUMNS wide. The sum is cut into blocks of `block` steps, a
 * multiple of 8, and each column has a scale and a zero for each block:
 *
 *   weight = (code - zeros[panel, b, x]) * scales[panel, b, x]
 *
 * codes is [panels, blocks, block / 8, TILE_COLUMNS, 4]. So a 32-bit word holds eight steps of one
 * column: the first four in the low halves of its bytes, and the others in the high halves. All
 * three arrays are dense, and the last panel is whole.
 */
#pragma once

#include "../qgemm/words.h"

enum { WORD_STEPS = 8, WORD_ROW = 4 * TILE_COLUMNS /* bytes */ };

/* The weights from some block of some panel on. */
typedef struct {
  const uint8_t *codes, *zeros;
  const float *scales;
} Weights;

INLINE Weights panel_at(Weights w, int64_t column, int64_t blocks, int64_t block) {
  const int64_t count = column * blocks;
  return (Weights){w.codes + count * (block / 2), w.zeros + count, w.scales + count};
}

INLINE vf load_zeros(const uint8_t *zeros) {
  typedef uint8_t narrow __attribute__((vector_size(LANES), aligned(1), may_alias));
  return __builtin_convertvector(__builtin_convertvector(*(const narrow *)zeros, vi), vf);
}

/* code - zero, exactly, for one of a word's eight steps.
 *
 * In the mantissa of `base` a code counts in ones. With the other half of the word set to ones,
 * a single `and` picks both the code and the exponent of `base`. */
INLINE vf centred(words codes, int step, vf zeros) {
  const int first_bit = step % 4 * 8 + step / 4 * 4, place = first_bit % 16;
  const float base = 0x1p23f / (1 << place);
  uint32_t ones = 0xFFFF0000;
  OPAQUE(ones); /* or the compiler would make it an `and` and an `or` for each step */
  const words half = codes >> (first_bit - place) | ones;
  return (vf)(half & ((words)vf_splat(base) | 0xF << place)) - (zeros + base);
}

/* Weights are read once, from far away, and hardware prefetchers stop at the end of each page. */
INLINE void prefetch_stream(const void *at, int bytes, int ahead) {
  UNROLL for (int byte = 0; byte < bytes; byte += 64)
    __builtin_prefetch((const void *)((uintptr_t)at + ahead + byte));
}

INLINE void prefetch_block(const float *scales, const uint8_t *zeros) {
  prefetch_stream(scales, 4 * TILE_COLUMNS, 1024);
  prefetch_stream(zeros, TILE_COLUMNS, 256);
}

INLINE void prefetch_codes(const uint8_t *codes) { prefetch_stream(codes, WORD_ROW, 4096); }
