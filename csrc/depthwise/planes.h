/* Depthwise convolution with small square filters, on images whose rows are dense, as in NCHW.
 *
 * Vectors run along x, so nothing is transposed. Each plane is copied into a window with a border
 * of zeros; a vector of columns then walks down it, and loads each input row once for all the
 * output rows that it reaches. At stride 2 a row of the window holds its even columns and then its
 * odd ones, so that a tap is still one load.
 */
#pragma once

#include "square.h"

/* `lanes` columns of one output plane. `pitch` is the length of one phase of a window's row. */
INLINE void walk_down(Square taps, const float *window, int64_t pitch, const vf *weights, vf bias,
                      float *to, const Output *o, int64_t height, int64_t lanes) {
  const int size = taps.size, stride = taps.stride, open = open_rows(taps);
  const float low = o->low, high = o->high;
  const int64_t o_y = o->y;
  vf sums[LARGEST_SQUARE]; /* of the output rows from y on */
  UNROLL for (int j = 0; j < open; j++) sums[j] = bias;
  ROLLED for (int64_t y = 1 - open; y < height; y++) {
    UNROLL for (int last_h = size - stride; last_h < size; last_h++) {
      const int64_t row = y * stride + last_h;
      if (stride > 1 && row < 0) continue;
      UNROLL for (int w = 0; w < size; w++) {
        const vf in = vf_load(window + (row * stride + w % stride) * pitch + w / stride);
        UNROLL for (int j = 0; j < open; j++) {
          const int h = last_h - j * stride;
          if (h >= 0) sums[j] += in * weights[h * size + w];
        }
      }
    }
    if (y >= 0) vf_store_upto(to + y * o_y, vf_clamp(sums[0], low, high), lanes);
    UNROLL for (int j = 0; j < open; j++) sums[j] = j + 1 < open ? sums[j + 1] : bias;
  }
}

INLINE void copy_row(float *to, const float *from, int64_t columns) {
  if (columns < LANES) return vf_store_partial(to, vf_load_partial(from, columns), columns);
  ROLLED for (int64_t x = 0; x < columns - LANES; x += LANES) vf_store(to + x, vf_load(from + x));
  vf_store(to + columns - LANES, vf_load(from + columns - LANES));
}

#define EVEN(lane) (2 * (lane))
#define ODD(lane) (2 * (lane) + 1)

INLINE void split_row(float *even, float *odd, const float *from, int64_t columns) {
  const int64_t pairs = columns / 2;
  if (pairs < LANES) {
    const vf a = vf_load_upto(from, columns), b = vf_load_partial(from + LANES, columns - LANES);
    vf_store_partial(even, __builtin_shufflevector(a, b, EACH_LANE(EVEN)), columns - pairs);
    return vf_store_partial(odd, __builtin_shufflevector(a, b, EACH_LANE(ODD)), pairs);
  }
  ROLLED for (int64_t next = 0; next < pairs; next += LANES) {
    const int64_t x = min_i64(next, pairs - LANES);
    const vf a = vf_load(from + 2 * x), b = vf_load(from + 2 * x + LANES);
    vf_store(even + x, __builtin_shufflevector(a, b, EACH_LANE(EVEN)));
    vf_store(odd + x, __builtin_shufflevector(a, b, EACH_LANE(ODD)));
  }
  if (columns % 2) even[pairs] = from[columns - 1];
}

/* The part of channel c that lies in the image. */
INLINE void copy_plane(int stride, const Convolution *conv, int64_t c, float *window, int64_t pitch) {
  const Image in = conv->in;
  const int64_t top = conv->top, left = conv->left;
  const int64_t y0 = max_i64(top, 0), y1 = min_i64(spanned_rows(conv), in.height + top);
  const int64_t x0 = max_i64(left, 0), columns = min_i64(spanned_columns(conv), in.width + left) - x0;
  const int64_t first = x0 % 2 * pitch + x0 / 2, second = (x0 + 1) % 2 * pitch + (x0 + 1) / 2;
  if (columns <= 0) return;
  ROLLED for (int64_t y = y0; y < y1; y++) {
    const float *from = in.data + c * in.c + (y - top) * in.y + x0 - left;
    float *to = window + y * stride * pitch;
    if (stride == 1) copy_row(to + x0, from, columns);
    else split_row(to + first, to + second, from, columns);
  }
}

/* `window` holds two planes: while one is read, the stores to the other drain. */
INLINE void planes(Square taps, const Convolution *conv, float *window) {
  const Output *o = &conv->out;
  const int count = taps.size * taps.size;
  const int64_t channels = conv->filters, height = conv->height, width = conv->width;
  const int64_t pitch = max_i64(width, LANES) + (taps.size - 1) / taps.stride;
  const int64_t size = spanned_rows(conv) * taps.stride * pitch;
  clear(window, 2 * size);
  ROLLED for (int64_t c = -1; c < channels; c++) {
    if (c + 1 < channels) copy_plane(taps.stride, conv, c + 1, window + (c + 1) % 2 * size, pitch);
    if (c < 0) continue;
    vf weights[LARGEST_SQUARE * LARGEST_SQUARE];
    UNROLL for (int i = 0; i < count; i++)
      weights[i] = vf_splat(conv->weights[(c / LANES * count + i) * LANES + c % LANES]);
    const float *plane = window + c % 2 * size;
    const vf bias = vf_splat(conv->bias[c]);
    const int64_t lanes = min_i64(width, LANES);
    ROLLED for (int64_t next = 0; next < width; next += LANES) {
      const int64_t x = min_i64(next, width - lanes); /* the last vector overlaps the one before */
      walk_down(taps, plane + x, pitch, weights, bias, output_at(o, c, 0, x), o, height, lanes);
    }
    activate(output_at(o, c, 0, 0), height, o->y, width);
  }
}

/* Returns 0 if the convolution is not of this kind. */
static KERNEL int by_planes(const Convolution *restrict c, float *window) {
  if (c->in.x != 1 || c->out.x != 1 || c->out.residual) return 0;
  if (is_square(c, 3, 1)) planes((Square){3, 1}, c, window);
  else if (4 * c->width < 3 * LANES) return 0; /* too many lanes would idle */
  else if (is_square(c, 3, 2)) planes((Square){3, 2}, c, window);
  else if (is_square(c, 5, 2)) planes((Square){5, 2}, c, window);
  else return 0;
  return 1;
}
