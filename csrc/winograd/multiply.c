/* m[p, q, ty, tx, f] = sum(v[p, q, ty, tx, c] * u[p, q, f / TILE_COLUMNS, c, f % TILE_COLUMNS])
 *
 * One GEMM for each of Winograd's points (p, q). `m` and `v` have channels last. The panels of one
 * point are dense, and the last is whole. Strides count floats.
 */
#include "../conv2d/tile.h"

/* Rows past `valid` repeat the last one, and are not stored. */
INLINE void tile(Shape shape, int64_t valid, const float *v, int64_t v_x, const float *panel,
                 int64_t channels, float *m, int64_t m_x, int64_t filters, Prefetcher *ahead) {
  const float *rows[TILE_PIXELS];
  vf sums[TILE_PIXELS][VECTORS] = {0};
  EACH_PIXEL(p) rows[p] = v + min_i64(p, valid - 1) * v_x;
  EACH_PIXEL(p) __builtin_prefetch(m + min_i64(p, valid - 1) * m_x, 1);
  accumulate(shape, sums, rows, 0, panel, channels, ahead);
  if (valid == shape.pixels && filters >= TILE_COLUMNS) {
    EACH_PIXEL(p) EACH_VECTOR(f) vf_store(m + p * m_x + f * LANES, sums[p][f]);
    return;
  }
  vf spilled[TILE_PIXELS][VECTORS];
  EACH_PIXEL(p) EACH_VECTOR(f) spilled[p][f] = sums[p][f];
  ROLLED for (int64_t p = 0; p < valid; p++) {
    ROLLED for (int64_t f = 0; f < min_i64(filters, TILE_COLUMNS); f += LANES)
      vf_store_upto(m + p * m_x + f, spilled[p][f / LANES], filters - f);
  }
}

/* The panel that follows this product's last lies `next` floats from `u`. */
static KERNEL void product(const float *v, int64_t v_x, const float *u, int64_t next,
                           int64_t pace, float *m, int64_t m_x, int64_t rows, int64_t filters,
                           int64_t channels) {
  ROLLED for (int64_t f = 0; f < filters; f += TILE_COLUMNS) {
    const float *panel = u + f * channels;
    int is_last = f + TILE_COLUMNS >= filters;
    Prefetcher ahead = {u, (is_last ? next : (f + TILE_COLUMNS) * channels) * sizeof(float), pace};
    ROLLED for (int64_t row = 0, valid; row < rows; row += valid) {
      const float *from = v + row * v_x;
      float *to = m + row * m_x + f;
      valid = next_tile(rows - row);
      if (valid > FEW_PIXELS)
        tile(WHOLE, valid, from, v_x, panel, channels, to, m_x, filters - f, &ahead);
      else tile(SHORT, valid, from, v_x, panel, channels, to, m_x, filters - f, &ahead);
    }
  }
}

KERNEL void winograd_multiply_f32(const float *v, int64_t v_p, int64_t v_q, int64_t v_y,
                                  int64_t v_x, const float *u, int64_t u_p, int64_t u_q,
                                  float *m, int64_t m_p, int64_t m_q, int64_t m_y, int64_t m_x,
                                  int64_t points, int64_t tiles_y, int64_t tiles_x, int64_t filters,
                                  int64_t channels) {
  if (v_y == tiles_x * v_x && m_y == tiles_x * m_x) tiles_x *= tiles_y, tiles_y = 1;
  const int64_t pace = prefetch_step(tiles_x);
  ROLLED for (int64_t p = 0; p < points; p++) {
    ROLLED for (int64_t q = 0; q < points; q++) {
      const int64_t own = p * u_p + q * u_q;
      /* After the last point, the next call most likely starts on the filters that follow. */
      int64_t next = q + 1 < points   ? p * u_p + (q + 1) * u_q
                     : p + 1 < points ? (p + 1) * u_p
                                      : filters * channels;
      ROLLED for (int64_t y = 0; y < tiles_y; y++)
        product(v + p * v_p + q * v_q + y * v_y, v_x, u + own, next - own, pace,
                m + p * m_p + q * m_q + y * m_y, m_x, tiles_x, filters, channels);
    }
  }
}
