/* o[f, y, x] = clamp(sum(A[y % OUTPUTS, p] * A[x % OUTPUTS, q]
 *                        * m[p, q, y / OUTPUTS, x / OUTPUTS, f])
 *                    + bias[f] + residual[f, y, x], low, high)
 *
 * A is the matrix of `from_points`. `m` has filters last; `o` and `residual`, which may be null,
 * have any strides. Strides count floats. An activation may take the place of the residual and
 * the limits.
 */
#include "../activation/fused.h"
#include "../layout/scatter.h"
#include "transforms.h"

enum { HOT_WIDTH = 32, HOT_ROW = HOT_WIDTH * LINE };

static KERNEL void transform(float *restrict hot, const float *restrict m, int64_t m_p, int64_t m_q,
                             vf bias) {
  vf half[POINTS][OUTPUTS];
  UNROLL for (int p = 0; p < POINTS; p++, m += m_p) {
    vf points[POINTS];
    UNROLL for (int q = 0; q < POINTS; q++) points[q] = vf_load(m + q * m_q);
    if (p == 1) points[1] += bias; /* the point (1, 1) reaches every output with a factor of 1 */
    from_points(half[p], points);
  }
  UNROLL for (int x = 0; x < OUTPUTS; x++) {
    vf points[POINTS], column[OUTPUTS];
    UNROLL for (int p = 0; p < POINTS; p++) points[p] = half[p][x];
    from_points(column, points);
    UNROLL for (int y = 0; y < OUTPUTS; y++) vf_store(hot + y * HOT_ROW + x * LINE, column[y]);
  }
}

/* Up to LINE filters of one tile. */
INLINE void tile(float *hot, const float *m, int64_t m_p, int64_t m_q, const float *bias,
                 int64_t count) {
  int64_t f = 0;
  ROLLED for (; f + LANES <= count; f += LANES)
    transform(hot + f, m + f, m_p, m_q, vf_load(bias + f));
  if (f == count) return;
  vf edge[POINTS * POINTS];
  ROLLED for (int i = 0; i < POINTS * POINTS; i++)
    edge[i] = vf_load_partial(m + i / POINTS * m_p + i % POINTS * m_q + f, count - f);
  transform(hot + f, (float *)edge, POINTS * LANES, LANES, vf_load_partial(bias + f, count - f));
}

KERNEL void winograd_output_f32(const float *m, int64_t m_p, int64_t m_q, int64_t m_y, int64_t m_x,
                                const float *bias, const Output *out, int64_t filters,
                                int64_t height, int64_t width) {
  _Alignas(64) float hot[OUTPUTS * HOT_ROW];
  ROLLED for (int64_t f = 0; f < filters; f += LINE) {
    int64_t count = min_i64(LINE, filters - f);
    ROLLED for (int64_t y = 0; y < height; y += OUTPUTS) {
      ROLLED for (int64_t x = 0; x < width; x += HOT_WIDTH) {
        int64_t pixels = min_i64(HOT_WIDTH, width - x);
        const float *from = m + y / OUTPUTS * m_y + x / OUTPUTS * m_x + f;
        ROLLED for (int64_t p = 0; p < pixels; p += OUTPUTS, from += m_x)
          tile(hot + p * LINE, from, m_p, m_q, bias + f, count);
        ROLLED for (int64_t row = 0; row < min_i64(OUTPUTS, height - y); row++) {
          activate(hot + row * HOT_ROW, pixels, LINE, count);
          scatter(out, f, count, y + row, x, pixels, hot + row * HOT_ROW, LINE);
        }
      }
    }
  }
}
