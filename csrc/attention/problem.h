/* One head of attention:
 *
 *   s[i, j] = scale * (sum over r of q[i, r] * k[j, r]) + mask[i, j], or -inf if j > i + reach
 *   o[i, c] = sum over j of softmax(s[i, :])[j] * v[j, c]
 *
 * q is [queries, depth], k is [keys, depth], v is [keys, width] and o is [queries, width]. Their
 * rows are dense, as are the mask's, and strides count floats. The mask may be null, and its stride
 * may be 0. Each softmax divides by at least `least_total`. That matters only where all scores are
 * -inf: the row is NaN if it is 0, and zeros if it is 1.
 */
#pragma once

#include "../activation/functions.h"

typedef struct {
  const float *data;
  int64_t stride;
} Matrix;

typedef struct {
  Matrix q, k, v, mask;
  float *o;
  int64_t o_stride;
  int64_t queries, keys, depth, width, reach;
  float scale, least_total;
} Attention;

/* Where a running maximum starts: finite, so that a score of -inf less it is not NaN. */
#define LOWEST (-__FLT_MAX__)

INLINE const float *row_of(Matrix matrix, int64_t i) { return matrix.data + i * matrix.stride; }

/* A mask of -1e30 or less may stand for a choice, and so it also hides a NaN or an infinity. */
INLINE vf masked(vf scores, vf mask) {
  const vf sum = scores + mask;
  return vf_select((mask <= -1e30f) & ~(sum < __builtin_inff()), mask, sum);
}

/* How many keys query i may see. */
INLINE int64_t visible_keys(const Attention *a, int64_t i) {
  return min_i64(a->keys, i + a->reach + 1);
}
