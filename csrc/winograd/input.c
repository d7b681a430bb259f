/* v[p, q, ty, tx, c] = sum(B[p, i] * B[q, j]
 *                          * a[c, ty * STEP + i - top, tx * STEP + j - left])
 *
 * B is the matrix of `to_points`. `a` is zero outside the image and may have any strides;
 * `v` has channels last. Strides count floats. `window` holds LINE channels of all the tiles.
 */
#include "../layout/gather.h"
#include "transforms.h"

static KERNEL void transform(float *restrict v, int64_t v_p, int64_t v_q, const float *restrict d,
                             int64_t d_y) {
  vf half[POINTS][POINTS];
  UNROLL for (int j = 0; j < POINTS; j++) {
    vf column[POINTS], points[POINTS];
    UNROLL for (int i = 0; i < POINTS; i++) column[i] = vf_load(d + i * d_y + j * LINE);
    to_points(points, column);
    UNROLL for (int p = 0; p < POINTS; p++) half[p][j] = points[p];
  }
  ROLLED for (int p = 0; p < POINTS; p++, v += v_p) {
    vf points[POINTS];
    to_points(points, half[p]);
    UNROLL for (int q = 0; q < POINTS; q++) vf_store(v + q * v_q, points[q]);
  }
}

KERNEL void winograd_input_f32(const Image *a, int64_t top, int64_t left, float *v, int64_t v_p,
                               int64_t v_q, int64_t v_y, int64_t v_x, int64_t tiles_y,
                               int64_t tiles_x, int64_t channels, float *window) {
  int64_t rows = (tiles_y - 1) * STEP + POINTS, columns = (tiles_x - 1) * STEP + POINTS;
  ROLLED for (int64_t first = 0; first < channels; first += LINE) {
    int64_t count = min_i64(LINE, channels - first);
    gather(window, rows, columns, LINE, a, first, count, -top, -left);
    ROLLED for (int64_t ty = 0; ty < tiles_y; ty++) {
      ROLLED for (int64_t tx = 0; tx < tiles_x; tx++) {
        const float *d = window + (ty * columns + tx) * STEP * LINE;
        float *to = v + ty * v_y + tx * v_x + first;
        int64_t c = 0;
        ROLLED for (; c + LANES <= count; c += LANES)
          transform(to + c, v_p, v_q, d + c, columns * LINE);
        if (c == count) continue;
        vf edge[POINTS * POINTS];
        transform((float *)edge, POINTS * LANES, LANES, d + c, columns * LINE);
        ROLLED for (int i = 0; i < POINTS * POINTS; i++)
          vf_store_partial(to + i / POINTS * v_p + i % POINTS * v_q + c, edge[i], count - c);
      }
    }
  }
}
