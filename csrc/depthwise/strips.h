/* Depthwise convolution with small square filters, on images with channels last.
 *
 * A vector of channels walks down a strip a few pixels wide, with the sums of the output rows that
 * are still open in registers. Each input is then loaded about once. Going row by row loads it for
 * each row of taps, and from L2, as a few rows of a wide layer overflow L1.
 */
#pragma once

#include "square.h"

enum { WIDEST_STRIP = 7 }; /* which divides the widths of most networks' images */

/* As wide as leaves registers for the open sums, a row of input and one weight. */
INLINE int strip_width(Square taps) {
  const int spare = REGISTERS - 1 - (taps.size - taps.stride);
  return (int)min_i64(spare / (open_rows(taps) + taps.stride), WIDEST_STRIP);
}

/* Where one vector of channels of one strip lies. */
typedef struct {
  int64_t f, x;
  int64_t lanes, pixels; /* that are in the output */
  uint32_t inside;       /* bit j says whether the j-th column under the strip is in the image */
} Strip;

/* Adds a row of the input to the open rows of the output, the first of which is y. */
INLINE void add_row(Square taps, vf sums[][WIDEST_STRIP], const Convolution *c, Strip s, int64_t y,
                    int first_h) {
  const int width = strip_width(taps);
  const int64_t row = y * taps.stride + first_h - c->top;
  if (y * taps.stride + first_h < 0 || row < 0 || row >= c->in.height) return;
  const float *from = c->in.data + row * c->in.y + (s.x * taps.stride - c->left) * c->in.x + s.f;
  vf in[2 * WIDEST_STRIP + LARGEST_SQUARE];
  UNROLL for (int j = 0; j < (width - 1) * taps.stride + taps.size; j++, from += c->in.x) {
    in[j] = (vf){0};
    if (__builtin_expect(s.inside >> j & 1, 1)) in[j] = vf_load_partial(from, s.lanes);
    if (taps.stride == 1 && j < width) prefetch_at(from, LANES); /* for the next walk */
  }
  const float *weights = c->weights + s.f * taps.size * taps.size;
  UNROLL for (int j = 0; j < open_rows(taps); j++) {
    const int h = first_h - j * taps.stride;
    if (h < 0 || (uint64_t)(y + j) >= (uint64_t)c->height) continue;
    UNROLL for (int w = 0; w < taps.size; w++) {
      const vf weight = vf_load(weights + (h * taps.size + w) * LANES);
      UNROLL for (int p = 0; p < width; p++) sums[j][p] += in[p * taps.stride + w] * weight;
    }
  }
}

INLINE void walk_strip(Square taps, const Convolution *c, Strip s) {
  const int width = strip_width(taps), open = open_rows(taps);
  const vf bias = vf_load_partial(c->bias + s.f, s.lanes);
  vf sums[LARGEST_SQUARE][WIDEST_STRIP];
  UNROLL for (int j = 0; j < open; j++) UNROLL for (int p = 0; p < width; p++) sums[j][p] = bias;
  ROLLED for (int64_t y = 1 - open; y < c->height; y++) {
    UNROLL for (int h = taps.size - taps.stride; h < taps.size; h++)
      add_row(taps, sums, c, s, y, h);
    if (y >= 0) {
      float *to = output_at(&c->out, s.f, y, s.x);
      UNROLL for (int p = 0; p < width; p++, to += c->out.x) {
        if (p >= s.pixels) continue;
        vf_store_partial(to, finished(sums[0][p], c->out.low, c->out.high), s.lanes);
      }
    }
    UNROLL for (int j = 0; j < open; j++) {
      UNROLL for (int p = 0; p < width; p++) sums[j][p] = j + 1 < open ? sums[j + 1][p] : bias;
    }
  }
}

INLINE void strips(Square taps, const Convolution *c) {
  const int width = strip_width(taps);
  ROLLED for (int64_t x = 0; x < c->width; x += width) {
    const int64_t pixels = min_i64(width, c->width - x), in_x = x * taps.stride - c->left;
    const int64_t end = min_i64((pixels - 1) * taps.stride + taps.size, c->in.width - in_x);
    const uint32_t inside = low_bits(end) & ~low_bits(-in_x);
    ROLLED for (int64_t f = 0; f < c->filters; f += LANES)
      walk_strip(taps, c, (Strip){f, x, min_i64(LANES, c->filters - f), pixels, inside});
  }
}

/* Returns 0 if the convolution is not of this kind. On Zen 5, strips are up to twice as fast as rows
 * if a vector is a whole cache line. They gain nothing with AVX2's vectors, or if the pixels lie so
 * far apart that they crowd two sets of L1. */
static KERNEL int by_strips(const Convolution *restrict c) {
  if (LANES < 16 || c->in.c != 1 || c->out.c != 1 || c->out.residual) return 0;
  if (c->in.x % 512 == 0) return 0;
  if (is_square(c, 3, 1)) strips((Square){3, 1}, c);
  else if (is_square(c, 3, 2)) strips((Square){3, 2}, c);
  else if (is_square(c, 5, 1)) strips((Square){5, 1}, c);
  else if (is_square(c, 5, 2)) strips((Square){5, 2}, c);
  else return 0;
  return 1;
}
