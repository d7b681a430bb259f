/* Copying a window of an image, in any layout, into the one that the kernels compute in:
 *
 *   window[row][column][c] = image[channel + c, y + row, x + column], or 0 outside the image
 *
 * The window is dense, with `pitch` floats to a pixel. Strides count floats.
 */
#pragma once

#include "transpose.h"

typedef struct {
  const float *data;
  int64_t height, width;
  int64_t c, y, x; /* strides */
} Image;

/* Up to LANES channels of up to LANES pixels, from planes `plane` floats apart. */
INLINE void gather_square(float *to, int64_t pitch, const float *from, int64_t plane,
                          int64_t channels, int64_t pixels) {
  vf v[LANES];
  UNROLL for (int c = 0; c < LANES; c++)
    v[c] = vf_load_upto(from + min_i64(c, channels - 1) * plane, pixels);
  transpose(v);
  UNROLL for (int p = 0; p < LANES; p++) {
    if (p < pixels) vf_store_upto(to + p * pitch, v[p], channels);
  }
}

/* Float number n of LANES interleaved pixels: first from red and green, then from those and blue. */
#define RED_GREEN(n) ((n) / 3 + ((n) % 3 == 1) * LANES)
#define WITH_BLUE(n) ((n) % 3 == 2 ? LANES + (n) / 3 : (n) % LANES)
#define RED_GREEN_1(lane) RED_GREEN(LANES + (lane))
#define WITH_BLUE_1(lane) WITH_BLUE(LANES + (lane))
#define RED_GREEN_2(lane) RED_GREEN(2 * LANES + (lane))
#define WITH_BLUE_2(lane) WITH_BLUE(2 * LANES + (lane))
#define MIXED(first, second) \
  __builtin_shufflevector(__builtin_shufflevector(r, g, EACH_LANE(first)), b, EACH_LANE(second))

/* LANES pixels of the three planes that a network starts from. */
INLINE void gather_colours(float *to, const float *from, int64_t plane) {
  const vf r = vf_load(from), g = vf_load(from + plane), b = vf_load(from + 2 * plane);
  vf_store(to, MIXED(RED_GREEN, WITH_BLUE));
  vf_store(to + LANES, MIXED(RED_GREEN_1, WITH_BLUE_1));
  vf_store(to + 2 * LANES, MIXED(RED_GREEN_2, WITH_BLUE_2));
}

static KERNEL void gather_row(float *restrict to, int64_t pitch, const float *restrict from,
                              int64_t from_c, int64_t from_x, int64_t channels, int64_t pixels) {
  if (channels == 3 && pitch == 3 && from_x == 1 && pixels >= LANES) {
    ROLLED for (int64_t next = 0; next < pixels; next += LANES) {
      const int64_t p = min_i64(next, pixels - LANES);
      gather_colours(to + 3 * p, from + p, from_c);
    }
    return;
  }
  int64_t done = 0;
  if (from_c == 1) {
    done = channels / LANES * LANES;
    ROLLED for (int64_t p = 0; p < pixels; p++) {
      ROLLED for (int64_t c = 0; c < done; c += LANES)
        vf_store(to + p * pitch + c, vf_load(from + p * from_x + c));
    }
  }
  /* A square with under four channels is slower than copying them one by one. */
  const int64_t in_squares = from_c != 1 && from_x == 1 ? channels - 3 : 0;
  ROLLED for (; done < in_squares; done += LANES) {
    const int is_whole = channels - done >= LANES && pixels >= LANES;
    ROLLED for (int64_t next = 0; next < pixels; next += LANES) {
      const int64_t p = max_i64(min_i64(next, pixels - LANES), 0); /* the last square overlaps */
      float *square = to + p * pitch + done;
      const float *planes = from + done * from_c + p;
      if (is_whole) gather_square(square, pitch, planes, from_c, LANES, LANES);
      else gather_square(square, pitch, planes, from_c, channels - done, pixels - p);
    }
  }
  ROLLED for (int64_t c = done; c < channels; c++) {
    for (int64_t p = 0; p < pixels; p++) to[p * pitch + c] = from[c * from_c + p * from_x];
  }
}

INLINE void clear(float *p, int64_t count) {
  if (count > 0) __builtin_memset(p, 0, count * sizeof(float));
}

/* Channels from `channels` up to `pitch` are zero. */
INLINE void gather(float *window, int64_t rows, int64_t columns, int64_t pitch, const Image *image,
                   int64_t channel, int64_t channels, int64_t y, int64_t x) {
  int64_t begin = max_i64(-x, 0), end = min_i64(image->width - x, columns);
  ROLLED for (int64_t row = y; row < y + rows; row++, window += columns * pitch) {
    int is_outside = row < 0 || row >= image->height || begin >= end;
    if (is_outside || channels < pitch) clear(window, columns * pitch);
    if (is_outside) continue;
    clear(window, begin * pitch);
    clear(window + end * pitch, (columns - end) * pitch);
    const float *from = image->data + channel * image->c + row * image->y + (x + begin) * image->x;
    gather_row(window + begin * pitch, pitch, from, image->c, image->x, channels, end - begin);
  }
}
