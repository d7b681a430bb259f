/* c[j] = epilogue(sum over r of a[r] * b[r, j])
 *
 * a and c are dense. b is [k, n] with any strides, in floats, and is read once, in place: packing
 * would cost as much as the product.
 */
#include "../gemm/epilogue.h"

enum {
  STREAMS = 8,   /* rows or columns of b read at once */
  CHUNK = 2048,  /* columns whose sums stay in L1 */
};

/* c += a[0] * b[0, :] + ... for `count` rows that are dense. */
INLINE void add_rows(int count, const float *a, const float *b, float *c, int64_t n,
                     int64_t stride) {
  float factors[STREAMS];
  UNROLL for (int r = 0; r < count; r++) factors[r] = a[r];
  int64_t j = 0;
  ROLLED for (; j + LANES <= n; j += LANES) {
    vf sum = vf_load(c + j);
    UNROLL for (int r = 0; r < count; r++) sum += factors[r] * vf_load(b + r * stride + j);
    vf_store(c + j, sum);
  }
  ROLLED for (; j < n; j++) {
    float sum = c[j];
    UNROLL for (int r = 0; r < count; r++) sum += factors[r] * b[r * stride + j];
    c[j] = sum;
  }
}

/* c[0] = a . b[:, 0], and so on for `count` columns that are dense. */
INLINE void dot_columns(int count, const float *a, const float *b, float *c, int64_t k,
                        int64_t stride) {
  vf sums[STREAMS];
  UNROLL for (int j = 0; j < count; j++) sums[j] = (vf){0};
  const int64_t whole = k / LANES * LANES;
  ROLLED for (int64_t r = 0; r < whole; r += LANES) {
    UNROLL for (int j = 0; j < count; j++) sums[j] += vf_load(a + r) * vf_load(b + j * stride + r);
  }
  float lanes[STREAMS][LANES];
  UNROLL for (int j = 0; j < count; j++) vf_store(lanes[j], sums[j]);
  ROLLED for (int j = 0; j < count; j++) {
    float sum = 0;
    UNROLL for (int lane = 0; lane < LANES; lane++) sum += lanes[j][lane];
    ROLLED for (int64_t r = whole; r < k; r++) sum += a[r] * b[j * stride + r];
    c[j] = sum;
  }
}

INLINE void sum_chunk(const float *a, const float *b, float *c, int64_t n, int64_t k,
                      int64_t row_stride, int64_t column_stride) {
  int64_t j = 0, r = 0;
  if (row_stride == 1) {
    ROLLED for (; j + STREAMS <= n; j += STREAMS) {
      dot_columns(STREAMS, a, b + j * column_stride, c + j, k, column_stride);
    }
    ROLLED for (; j < n; j++) dot_columns(1, a, b + j * column_stride, c + j, k, column_stride);
    return;
  }
  for (j = 0; j < n; j++) c[j] = 0;
  if (column_stride == 1) {
    ROLLED for (; r + STREAMS <= k; r += STREAMS) {
      add_rows(STREAMS, a + r, b + r * row_stride, c, n, row_stride);
    }
    ROLLED for (; r < k; r++) add_rows(1, a + r, b + r * row_stride, c, n, row_stride);
  }
  ROLLED for (; r < k; r++) {
    ROLLED for (j = 0; j < n; j++) c[j] += a[r] * b[r * row_stride + j * column_stride];
  }
}

KERNEL void gemv_f32(const float *a, const float *b, const float *bias, const float *residual,
                     float *c, int64_t n, int64_t k, int64_t b_row_stride, int64_t b_column_stride,
                     int64_t bias_stride, float low, float high) {
  const Epilogue epilogue = {bias, 0, bias_stride, residual, 0, low, high};
  ROLLED for (int64_t j = 0; j < n; j += CHUNK) {
    const int64_t width = min_i64(n - j, CHUNK);
    sum_chunk(a, b + j * b_column_stride, c + j, width, k, b_row_stride, b_column_stride);
    finish_vector(&epilogue, j, width, c + j, c + j);
  }
}
