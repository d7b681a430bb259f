/* exp, erf and tanh on vectors, and the activations that are made of them. A NaN stays a NaN.
 *
 * The coefficients are minimax fits of the relative error over the stated ranges.
 */
#pragma once

#include "../vector.h"

/* c[0] + c[1] x + ... + c[degree] x^degree */
INLINE vf vf_polynomial(vf x, int degree, const float *c) {
  vf value = vf_splat(c[degree]);
  UNROLL for (int i = degree - 1; i >= 0; i--) value = value * x + c[i];
  return value;
}

/* exp(x) = 2^(n-1) * 2 exp(r), with x = n ln 2 + r, for x from -87.3, where it is 0, to 89.
 * Unless `is_precise`, the relative error grows with |x|, to 5e-6. */
INLINE vf exp_in_range(vf x, int is_precise) {
  typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
  static const float twice_exp[] = {2,           1.99999941f,   0.999982985f,
                                    0.33335273f, 0.0837959344f, 0.0165806156f}; /* |r| <= 0.347 */
  /* Adding this rounds to an integer, and leaves the biased exponent of 2^(n-1) in the low bits. */
  const float rounder = 0x1.8p23f + 126;
  vf rounded = x * 1.44269504f + rounder;
  vf n = rounded - rounder;
  /* ln 2 in two parts, of which the first is exact */
  vf r = is_precise ? x - n * 0.693359375f + n * 2.12194440e-4f : x - n * 0.693147182f;
  return vf_polynomial(r, 5, twice_exp) * (vf)((vu)rounded << 23);
}

/* Below x = -87 it is 0, never subnormal. */
INLINE vf vf_exp(vf x) { return exp_in_range(vf_clamp(x, -87.3f, 89.0f), 1); }

/* For x <= 0, as a term of a sum that also holds a 1. */
INLINE vf vf_exp_negative(vf x) { return exp_in_range(vf_max(x, vf_splat(-87.3f)), 0); }

#define ERF_LIMIT 3.9f /* beyond it, erf rounds to 1 */

INLINE vf vf_erf(vf x) {
  static const float above[] = {1.12837915f,    0.189667332f,    0.0526681516f,
                                0.00373836823f, 0.000285062761f, 2.06647028e-6f};
  static const float below[] = {1,             0.501421078f,   0.113819169f,
                                0.0149143215f, 0.00115738165f, 3.82700191e-5f};
  x = vf_clamp(x, -ERF_LIMIT, ERF_LIMIT);
  return x * vf_polynomial(x * x, 5, above) / vf_polynomial(x * x, 5, below);
}

INLINE vf vf_tanh(vf x) {
  static const float above[] = {1, 0.13381028f, 0.00349559081f, 2.06091233e-5f, 1.3354712e-8f};
  static const float below[] = {1, 0.467143436f, 0.0258769926f, 0.000328563907f, 7.77658031e-7f};
  x = vf_clamp(x, -9, 9);
  return vf_clamp(x * vf_polynomial(x * x, 4, above) / vf_polynomial(x * x, 4, below), -1, 1);
}

/* After a sum, the quicker exp adds no more error than rounding that sum did. */
#ifdef ACTIVATION
enum { HAS_EXACT_INPUT = 0 };
#else
enum { HAS_EXACT_INPUT = 1 };
#endif

INLINE vf over_one_plus_exp(vf x, vf e) {
  return x / (1.0f + exp_in_range(vf_clamp(e, -87.3f, 89.0f), HAS_EXACT_INPUT));
}

INLINE vf vf_sigmoid(vf x) { return over_one_plus_exp(vf_splat(1), -x); }
INLINE vf vf_silu(vf x) { return over_one_plus_exp(x, -x); }

INLINE vf vf_hardswish(vf x) { return x * vf_clamp(x * (1.0f / 6) + 0.5f, 0, 1); }

/* The limit on x keeps the last bit of erf from being multiplied by a huge negative number. */
INLINE vf vf_gelu(vf x) {
  x = vf_max(x, vf_splat(-ERF_LIMIT * 1.41421356f));
  return x * (0.5f + 0.5f * vf_erf(x * 0.707106781f));
}

/* (1 + tanh(u)) / 2 is sigmoid(2u). */
INLINE vf vf_gelu_tanh(vf x) {
  return over_one_plus_exp(x, x * (-1.59576912f - 1.59576912f * 0.044715f * x * x));
}
