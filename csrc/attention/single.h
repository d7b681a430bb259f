/* Attention for one query, as a decoder has at each step. Vectors run along the rows of k and v. */
#pragma once

#include "../layout/transpose.h"
#include "../norm/across.h"
#include "problem.h"

enum { RUN = KEYS * LANES /* keys at a time */, CHAINS = 4 };

/* The scores of `count` keys from `key` on, and -inf in the lanes that are left. */
INLINE vf some_scores(const Attention *a, int64_t i, int64_t key, int64_t count) {
  vf sums[LANES] = {{0}};
  ROLLED for (int64_t r = 0; r < a->depth; r += LANES) {
    const vf q = vf_load_upto(row_of(a->q, i) + r, a->depth - r);
    UNROLL for (int j = 0; j < LANES; j++)
      sums[j] += q * vf_load_upto(row_of(a->k, key + min_i64(j, count - 1)) + r, a->depth - r);
  }
  transpose(sums);
  UNROLL for (int j = 1; j < LANES; j++) sums[0] += sums[j];
  vf scores = sums[0] * a->scale;
  if (a->mask.data) scores = masked(scores, vf_load_upto(row_of(a->mask, i) + key, count));
  return vf_select(vi_first(count), scores, vf_splat(-__builtin_inff()));
}

/* out = decay * out + weights times the rows of v from `key` on. `out` is whole vectors long. */
INLINE void add_values(const Attention *a, float *out, vf decay, const float *weights, int64_t key,
                       int64_t keys) {
  int64_t c = 0;
  ROLLED for (; c + CHAINS * LANES <= a->width; c += CHAINS * LANES) {
    vf sums[CHAINS];
    UNROLL for (int v = 0; v < CHAINS; v++) sums[v] = decay * vf_load(out + c + v * LANES);
    ROLLED for (int64_t j = 0; j < keys; j++) {
      const float *row = row_of(a->v, key + j) + c;
      UNROLL for (int v = 0; v < CHAINS; v++) sums[v] += weights[j] * vf_load(row + v * LANES);
    }
    UNROLL for (int v = 0; v < CHAINS; v++) vf_store(out + c + v * LANES, sums[v]);
  }
  ROLLED for (; c < a->width; c += LANES) {
    vf sum = decay * vf_load(out + c);
    ROLLED for (int64_t j = 0; j < keys; j++)
      sum += weights[j] * vf_load_upto(row_of(a->v, key + j) + c, a->width - c);
    vf_store(out + c, sum);
  }
}

static KERNEL void attend_single(const Attention *a, int64_t i, float *work) {
  float *weights = work, *out = work + RUN;
  vf top = vf_splat(LOWEST), total = {0};
  ROLLED for (int64_t c = 0; c < a->width; c += LANES) vf_store(out + c, (vf){0});
  const int64_t end = visible_keys(a, i);
  ROLLED for (int64_t key = 0; key < end; key += RUN) {
    const int64_t keys = min_i64(RUN, end - key);
    const vf earlier_top = top;
    ROLLED for (int64_t j = 0; j < keys; j += LANES) {
      const vf scores = some_scores(a, i, key + j, min_i64(LANES, keys - j));
      vf_store(weights + j, scores);
      top = vf_max(top, scores);
    }
    top = vf_max_across(top);
    const vf decay = vf_exp_negative(earlier_top - top);
    total *= decay;
    ROLLED for (int64_t j = 0; j < keys; j += LANES) {
      const vf weight = vf_exp_negative(vf_load(weights + j) - top);
      vf_store(weights + j, weight);
      total += weight;
    }
    add_values(a, out, decay, weights, key, keys);
  }
  total = vf_max(vf_sum_across(total), vf_splat(a->least_total));
  ROLLED for (int64_t c = 0; c < a->width; c += LANES)
    vf_store_upto(a->o + i * a->o_stride + c, vf_load(out + c) / total, a->width - c);
}
