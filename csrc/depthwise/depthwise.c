/* Depthwise convolution, as conv2d/problem.h defines it. The sum of channel c runs over its taps:
 *
 *   in[c, ...] * weights[c / LANES, h, w, c % LANES]
 *
 * The weights are dense, and their last panel is whole. The images may have any strides.
 *
 * Vectors run along channels. Images with channels last are read and written in place. Others pass,
 * LANES channels at a time, through `window` (the rows and columns that the taps span) and `hot`
 * (one row of output). planes.h and strips.h have faster ways for small square filters.
 */
#include "planes.h"
#include "strips.h"

enum { PIXELS = 8, MOST_ADJACENT = 7 }; /* accumulators, along one row; and taps */

/* Filters whose taps are adjacent, and whose width and stride have code of their own; or zeros. */
typedef struct {
  int width, stride;
} Adjacent;

/* One row of taps: each input is loaded once, for all the outputs that it reaches. Bit j of
 * `inside` says whether the j-th column is in the image. */
INLINE void adjacent_taps(Adjacent taps, vf sums[PIXELS], const float *a, int64_t a_x,
                          const float *k, uint32_t inside) {
  vf weights[MOST_ADJACENT];
  UNROLL for (int w = 0; w < taps.width; w++) weights[w] = vf_load(k + w * LANES);
  UNROLL for (int j = 0; j < (PIXELS - 1) * taps.stride + taps.width; j++, a += a_x) {
    if (__builtin_expect(!(inside >> j & 1), 0)) continue;
    const vf v = vf_load(a);
    UNROLL for (int p = 0; p < PIXELS; p++) {
      const int w = j - p * taps.stride;
      if (w >= 0 && w < taps.width) sums[p] += v * weights[w];
    }
  }
}

INLINE void any_taps(const Convolution *c, vf sums[PIXELS], const float *a, const float *k,
                     int64_t x, int64_t end) {
  ROLLED for (int64_t w = 0; w < c->taps.width; w++, x += c->taps.dilation_x) {
    const vf weight = vf_load(k + w * LANES);
    UNROLL for (int p = 0; p < PIXELS; p++) {
      const int64_t column = x + p * c->taps.stride_x;
      if ((uint64_t)column < (uint64_t)end) sums[p] += vf_load(a + column * c->in.x) * weight;
    }
  }
}

/* Stepping through channels reads a little of many pixels, which hardware does not predict. So each
 * step fetches its share of the input that the next PIXELS outputs are the first to need. */
INLINE void prefetch_share(const Image *in, int64_t last_y, int64_t next_x, int64_t f, int stride) {
  enum { LINE = 16 };
  UNROLL for (int up = 0; up < stride; up++) {
    const int64_t share = (last_y - up) * in->y + next_x * in->x + f * PIXELS * stride;
    UNROLL for (int i = 0; i < PIXELS * stride * LANES; i += LINE) prefetch_at(in->data, share + i);
  }
}

/* One row of the output. Both images have channels last, in whole vectors. */
INLINE void row(Adjacent adjacent, const Convolution *c, int64_t y) {
  const Image *in = &c->in;
  const Taps *taps = &c->taps;
  const int64_t in_y = y * taps->stride_y - c->top;
  int64_t h_begin = 0, h_end = taps->height;
  while (h_begin < h_end && in_y + h_begin * taps->dilation_y < 0) h_begin++;
  while (h_begin < h_end && in_y + (h_end - 1) * taps->dilation_y >= in->height) h_end--;
  const int64_t last_y = in_y + (taps->height - 1) * taps->dilation_y;
  ROLLED for (int64_t x = 0; x < c->width; x += PIXELS) {
    const int64_t count = min_i64(PIXELS, c->width - x), in_x = x * taps->stride_x - c->left;
    const int64_t span = (count - 1) * taps->stride_x + (taps->width - 1) * taps->dilation_x + 1;
    const int64_t end = max_i64(min_i64(in_x + span, in->width), 0);
    const uint32_t inside = low_bits(end - in_x) & ~low_bits(-in_x);
    ROLLED for (int64_t f = 0; f < c->filters; f += LANES) {
      if (c->filters > LANES) prefetch_share(in, last_y, in_x + span, f, adjacent.stride);
      vf sums[PIXELS];
      UNROLL for (int p = 0; p < PIXELS; p++) sums[p] = vf_load(c->bias + f);
      ROLLED for (int64_t h = h_begin; h < h_end; h++) {
        const float *a = in->data + (in_y + h * taps->dilation_y) * in->y + f;
        const float *k = c->weights + (f * taps->height + h * LANES) * taps->width;
        if (adjacent.width) adjacent_taps(adjacent, sums, a + in_x * in->x, in->x, k, inside);
        else any_taps(c, sums, a, k, in_x, end);
      }
      float *out = output_at(&c->out, f, y, x);
      UNROLL for (int p = 0; p < PIXELS; p++, out += c->out.x) {
        if (p < count) vf_store(out, vf_clamp(sums[p], c->out.low, c->out.high));
      }
    }
    activate(output_at(&c->out, 0, y, x), count, c->out.x, c->filters);
  }
}

static KERNEL void any_row(const Convolution *restrict c, int64_t y) {
  const int64_t width = c->taps.dilation_x == 1 ? c->taps.width : 0, stride = c->taps.stride_x;
  if (width == 3 && stride == 1) row((Adjacent){3, 1}, c, y);
  else if (width == 3 && stride == 2) row((Adjacent){3, 2}, c, y);
  else if (width == 5 && stride == 1) row((Adjacent){5, 1}, c, y);
  else if (width == 5 && stride == 2) row((Adjacent){5, 2}, c, y);
  else if (width == 7 && stride == 1) row((Adjacent){7, 1}, c, y);
  else row((Adjacent){0, 0}, c, y);
}

/* The channels from `first` on. `row` skips the padding, so the window holds none. */
INLINE void through_window(const Convolution *c, int64_t first, float *window, float *hot) {
  const int64_t y0 = max_i64(-c->top, 0), x0 = max_i64(-c->left, 0);
  const int64_t rows = max_i64(min_i64(spanned_rows(c) - c->top, c->in.height) - y0, 0);
  const int64_t columns = max_i64(min_i64(spanned_columns(c) - c->left, c->in.width) - x0, 0);
  vf bias;
  Convolution part = {
      .in = {window, rows, columns, .c = 1, .y = columns * LANES, .x = LANES},
      .top = c->top + y0,
      .left = c->left + x0,
      .bias = (const float *)&bias,
      .taps = c->taps,
      .out = {.data = hot, .c = 1, .x = LANES, .low = -__builtin_inff(), .high = __builtin_inff()},
      .filters = LANES,
      .width = c->width,
  };
  ROLLED for (int64_t f = first; f < c->filters; f += LANES) {
    const int64_t count = min_i64(LANES, c->filters - f);
    bias = vf_load_upto(c->bias + f, count);
    part.weights = c->weights + f * c->taps.height * c->taps.width;
    gather(window, rows, columns, LANES, &c->in, f, count, y0, x0);
    ROLLED for (int64_t y = 0; y < c->height; y++) {
      any_row(&part, y);
      scatter(&c->out, f, count, y, 0, c->width, hot, LANES);
    }
  }
}

KERNEL void depthwise_f32(const Convolution *c, float *window, float *hot) {
  if (by_planes(c, window) || by_strips(c)) return;
  Convolution in_place = *c;
  const int has_vectors = c->in.c == 1 && c->out.c == 1 && !c->out.residual;
  in_place.filters = has_vectors ? c->filters / LANES * LANES : 0;
  if (in_place.filters) {
    ROLLED for (int64_t y = 0; y < c->height; y++) any_row(&in_place, y);
  }
  through_window(c, in_place.filters, window, hot);
}
