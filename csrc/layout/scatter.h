/* Finishing a run of results while it is in L1, and writing it out in any layout:
 *
 *   out[channel + c, y, x + p] = clamp(hot[p][c] + residual[channel + c, y, x + p], low, high)
 *
 * `hot` is dense, with `pitch` floats to a pixel, in whole vectors. Strides count floats. The
 * residual may be null, and must not overlap the output.
 */
#pragma once

#include <stddef.h>

#include "transpose.h"

typedef struct {
  float *data;
  int64_t c, y, x; /* strides */
  const float *residual;
  int64_t residual_c, residual_y, residual_x;
  float low, high;
} Output;

INLINE float *output_at(const Output *o, int64_t channel, int64_t y, int64_t x) {
  return o->data + channel * o->c + y * o->y + x * o->x;
}

INLINE const float *residual_at(const Output *o, int64_t channel, int64_t y, int64_t x) {
  if (!o->residual) return NULL;
  return o->residual + channel * o->residual_c + y * o->residual_y + x * o->residual_x;
}

/* Whether a vector of channels can be written as it is. */
INLINE int has_channels_last(const Output *o) {
  return o->c == 1 && (!o->residual || o->residual_c == 1);
}

/* Up to LANES channels of up to LANES pixels, into planes. */
INLINE void scatter_square(const Output *o, float *to, const float *residual, const float *hot,
                           int64_t pitch, int64_t channels, int64_t pixels) {
  vf v[LANES];
  UNROLL for (int p = 0; p < LANES; p++) v[p] = vf_load(hot + min_i64(p, pixels - 1) * pitch);
  transpose(v);
  UNROLL for (int c = 0; c < LANES; c++) {
    if (c >= channels) continue;
    prefetch_at(to, c * o->c + 64); /* hardware does not follow so many planes */
    if (residual) v[c] += vf_load_upto(residual + c * o->residual_c, pixels);
    vf_store_upto(to + c * o->c, vf_clamp(v[c], o->low, o->high), pixels);
  }
}

static KERNEL void scatter(const Output *restrict o, int64_t channel, int64_t channels, int64_t y,
                           int64_t x, int64_t pixels, const float *hot, int64_t pitch) {
  float *to = output_at(o, channel, y, x);
  const float *residual = residual_at(o, channel, y, x);
  int64_t done = channels / LANES * LANES;
  if (has_channels_last(o)) {
    ROLLED for (int64_t p = 0; p < pixels; p++) {
      ROLLED for (int64_t c = 0; c < done; c += LANES) {
        vf v = vf_load(hot + p * pitch + c);
        if (residual) v += vf_load(residual + p * o->residual_x + c);
        vf_store(to + p * o->x + c, vf_clamp(v, o->low, o->high));
      }
    }
  } else if (o->x == 1 && (!residual || o->residual_x == 1)) {
    done = channels;
    ROLLED for (int64_t c = 0; c < channels; c += LANES) {
      const int is_whole = channels - c >= LANES && pixels >= LANES;
      ROLLED for (int64_t next = 0; next < pixels; next += LANES) {
        const int64_t p = max_i64(min_i64(next, pixels - LANES), 0); /* the last square overlaps */
        const float *added = residual ? residual + c * o->residual_c + p : NULL;
        const float *from = hot + p * pitch + c;
        if (is_whole) scatter_square(o, to + c * o->c + p, added, from, pitch, LANES, LANES);
        else scatter_square(o, to + c * o->c + p, added, from, pitch, channels - c, pixels - p);
      }
    }
  } else {
    done = 0;
  }
  ROLLED for (int64_t c = done; c < channels; c++) {
    ROLLED for (int64_t p = 0; p < pixels; p++) {
      float v = hot[p * pitch + c];
      if (residual) v += residual[c * o->residual_c + p * o->residual_x];
      v = o->low > v ? o->low : v;
      to[c * o->c + p * o->x] = o->high < v ? o->high : v;
    }
  }
}
