/* What becomes of an 8-bit product's int32 sums. The declaration picks one with -DFINISH.
 *
 *   CLAMPED       c[i, j] = clamp(sum, low, high)
 *   DEQUANTIZED   c[i, j] = activation(sum * scale[j] + bias[j] + residual[i, j]), as float32
 *   REQUANTIZED   c[i, j] = round(sum * scale[j]) + zero, saturated to the type of a
 *
 * `bias` and `residual` may be null. Ties round to even.
 */
#pragma once

#include "../activation/fused.h"
#include "words.h"

#define CLAMPED 0
#define DEQUANTIZED 1
#define REQUANTIZED 2

#if A_IS_SIGNED
typedef int8_t a_value;
#else
typedef uint8_t a_value;
#endif

#if FINISH == CLAMPED
typedef int32_t c_value;
typedef struct {
  int32_t low, high;
} Finish;

INLINE void finish(const Finish *f, vi sums, int64_t i, int64_t j, int64_t count, c_value *c) {
  (void)i, (void)j;
  const vi below = sums < f->low;
  sums = (below & f->low) | (~below & sums);
  const vi above = sums > f->high;
  sums = (above & f->high) | (~above & sums);
  if (count >= LANES) store_words(c, (words)sums);
  else ROLLED for (int x = 0; x < count; x++) c[x] = sums[x];
}

#elif FINISH == DEQUANTIZED
typedef float c_value;
typedef struct {
  const float *scale, *bias, *residual;
  int64_t residual_row_stride;
} Finish;

/* The product is rounded before the bias is added, as quantised models define it. */
INLINE void finish(const Finish *f, vi sums, int64_t i, int64_t j, int64_t count, c_value *c) {
  vf v = __builtin_convertvector(sums, vf) * vf_load_upto(f->scale + j, count);
  if (f->bias) v += vf_load_upto(f->bias + j, count);
  if (f->residual) v += vf_load_upto(f->residual + i * f->residual_row_stride + j, count);
  vf_store_upto(c, v, count);
}

#else
typedef a_value c_value;
typedef struct {
  const float *scale;
  float zero;
} Finish;

INLINE void finish(const Finish *f, vi sums, int64_t i, int64_t j, int64_t count, c_value *c) {
  typedef c_value narrow __attribute__((vector_size(LANES), aligned(1), may_alias));
  (void)i;
  const float least = A_IS_SIGNED ? -128 : 0, rounder = 0x1.8p23f; /* which leaves no fraction */
  const vf steps = __builtin_convertvector(sums, vf) * vf_load_upto(f->scale + j, count);
  const vf rounded = steps + rounder - rounder; /* inexact only far beyond the limits */
  const vi values = __builtin_convertvector(vf_clamp(rounded + f->zero, least, least + 255), vi);
  if (count >= LANES) *(narrow *)c = __builtin_convertvector(values, narrow);
  else ROLLED for (int x = 0; x < count; x++) c[x] = (c_value)values[x];
}
#endif
