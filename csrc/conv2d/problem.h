/* What the direct and the depthwise kernel are given. Strides count floats.
 *
 * The tap (h, w) of the output pixel (y, x) reads `in` at
 *
 *   (y * stride_y + h * dilation_y - top, x * stride_x + w * dilation_x - left),
 *
 * which is zero outside the image. A sum is finished as
 *
 *   out[f, y, x] = activation(clamp(sum + bias[f] + residual[f, y, x], low, high))
 *
 * A kernel that has an activation is given no residual and no limits.
 */
#pragma once

#include "../activation/fused.h"
#include "../layout/gather.h"
#include "../layout/scatter.h"

typedef struct {
  int64_t height, width, stride_y, stride_x, dilation_y, dilation_x;
} Taps;

typedef struct {
  Image in;
  int64_t top, left;
  const float *weights, *bias;
  Taps taps;
  Output out;
  int64_t filters, height, width; /* of the output */
  int64_t channels;               /* that one filter sums over */
} Convolution;

/* How many rows of the padded input lie under the output, and how many columns. */
INLINE int64_t spanned_rows(const Convolution *c) {
  return (c->height - 1) * c->taps.stride_y + (c->taps.height - 1) * c->taps.dilation_y + 1;
}

INLINE int64_t spanned_columns(const Convolution *c) {
  return (c->width - 1) * c->taps.stride_x + (c->taps.width - 1) * c->taps.dilation_x + 1;
}
