/* The small square filters that have code of their own. */
#pragma once

#include "../conv2d/problem.h"

enum { LARGEST_SQUARE = 5 };

/* A constant wherever it is used, so that each gets its own code. */
typedef struct {
  int size, stride;
} Square;

INLINE int is_square(const Convolution *c, int size, int stride) {
  const Taps *t = &c->taps;
  return t->height == size && t->width == size && t->stride_y == stride && t->stride_x == stride &&
         t->dilation_y == 1 && t->dilation_x == 1;
}

/* How many rows of the output one row of the input can reach. */
INLINE int open_rows(Square taps) { return (taps.size + taps.stride - 1) / taps.stride; }

INLINE uint32_t low_bits(int64_t count) { return (1u << min_i64(max_i64(count, 0), 31)) - 1; }
