/* One dimension of Winograd's F(OUTPUTS, 3), for OUTPUTS of 2 or 4, on vectors of channels.
 *
 * The polynomials are evaluated at 0, 1, -1 and infinity, and for F(4, 3) also at 2 and -2.
 * At STRIDE 2 the even inputs meet two taps, by F(4, 2) at 0, 1, -1, 2 and infinity, and the odd
 * inputs meet the middle tap as they are: 9 products in place of 12.
 * library/winograd.py has the same matrices as tables, which the validator holds these to.
 */
#pragma once

#include "../vector.h"

enum {
  STEP = OUTPUTS * STRIDE, /* from one tile's input to the next one's */
  POINTS = STEP + 3 - STRIDE,
  LINE = 16, /* channels that are transformed together: a cache line of them */
};

INLINE void to_points(vf v[POINTS], const vf d[POINTS]) {
#if STRIDE == 2
  v[3] = d[6] - d[2];
  v[0] = 2 * (d[0] - d[4]) + v[3];
  v[1] = v[3] - (d[2] + d[4]);
  v[2] = v[3] + 3 * (d[2] - d[4]);
  v[4] = (d[8] - d[4]) - 2 * v[3];
  UNROLL for (int i = 0; i < OUTPUTS; i++) v[5 + i] = d[2 * i + 1];
#elif OUTPUTS == 2
  v[0] = d[0] - d[2];
  v[1] = d[1] + d[2];
  v[2] = d[2] - d[1];
  v[3] = d[3] - d[1];
#else
  vf even_1 = d[4] - 4 * d[2], odd_1 = d[3] - 4 * d[1];
  vf even_2 = d[4] - d[2], odd_2 = d[3] - d[1];
  v[0] = 4 * (d[0] - d[2]) + even_2;
  v[1] = even_1 + odd_1;
  v[2] = even_1 - odd_1;
  v[3] = even_2 + 2 * odd_2;
  v[4] = even_2 - 2 * odd_2;
  v[5] = (d[5] - d[3]) - 4 * odd_2;
#endif
}

INLINE void from_points(vf o[OUTPUTS], const vf m[POINTS]) {
  vf even_1 = m[1] + m[2], odd_1 = m[1] - m[2];
#if STRIDE == 2
  o[0] = m[0] + even_1 + m[3] + m[5];
  o[1] = odd_1 + 2 * m[3] + m[6];
  o[2] = even_1 + 4 * m[3] + m[7];
  o[3] = odd_1 + 8 * m[3] + m[4] + m[8];
#elif OUTPUTS == 2
  o[0] = m[0] + even_1;
  o[1] = odd_1 + m[3];
#else
  vf even_2 = m[3] + m[4], odd_2 = m[3] - m[4];
  o[0] = m[0] + even_1 + even_2;
  o[1] = odd_1 + 2 * odd_2;
  o[2] = even_1 + 4 * even_2;
  o[3] = odd_1 + 8 * odd_2 + m[5];
#endif
}
