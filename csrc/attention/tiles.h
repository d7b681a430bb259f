/* Attention for a tile of queries, with one query in each lane.
 *
 * Both products then broadcast the elements of k and v, which are read where they lie, and the
 * softmax needs no sum across lanes. Only the tile's q and o are transposed. Keys come KEYS at a
 * time; when a block raises a query's greatest score, what has been summed so far is scaled down.
 */
#pragma once

#include "../layout/transpose.h"
#include "problem.h"

enum { VECTORS = QUERIES / LANES, ROWS = 6, FEW_ROWS = 4, LINE = 16 };

#define EACH_VECTOR(v) UNROLL for (int v = 0; v < vectors; v++)

/* Its matrices have a column for each query, and QUERIES floats to a row. */
typedef struct {
  int64_t first, count;    /* of the queries */
  float *q, *scores, *out; /* with `depth`, KEYS and `width` rows */
  vf top[VECTORS], total[VECTORS], decay[VECTORS];
} Tile;

/* to[c, i] = factor * from[i, c], or masked by that, for i < count; and 0 for the spare lanes. */
static KERNEL void transpose_in(float *to, const float *from, int64_t stride, int64_t count,
                                int64_t columns, int vectors, float factor, int masks) {
  ROLLED for (int64_t i = 0; i < vectors * LANES; i += LANES) {
    ROLLED for (int64_t c = 0; c < columns; c += LANES) {
      vf square[LANES];
      UNROLL for (int y = 0; y < LANES; y++)
        square[y] = i + y < count ? vf_load_upto(from + (i + y) * stride + c, columns - c) : (vf){0};
      transpose(square);
      UNROLL for (int x = 0; x < LANES; x++) {
        if (c + x >= columns) continue;
        float *at = to + (c + x) * QUERIES + i;
        vf_store(at, masks ? masked(vf_load(at), square[x]) : square[x] * factor);
      }
    }
  }
}

static KERNEL void write_output(const Attention *a, const Tile *t) {
  ROLLED for (int64_t i = 0; i < t->count; i += LANES) {
    const vf share = 1.0f / vf_max(t->total[i / LANES], vf_splat(a->least_total));
    ROLLED for (int64_t c = 0; c < a->width; c += LANES) {
      vf square[LANES];
      UNROLL for (int x = 0; x < LANES; x++)
        square[x] = share * vf_load(t->out + min_i64(c + x, a->width - 1) * QUERIES + i);
      transpose(square);
      UNROLL for (int y = 0; y < LANES; y++) {
        if (i + y >= t->count) continue;
        vf_store_upto(a->o + (t->first + i + y) * a->o_stride + c, square[y], a->width - c);
      }
    }
  }
}

/* to[y, :] = decay * to[y, :] + sum over r of x[y * row_step + r * step] * panel[r, :]
 *
 * With no `decay`, `to` is not read. */
INLINE void multiply_rows(int rows, int vectors, float *to, const vf *decay, const float *x,
                          int64_t row_step, int64_t step, const float *panel, int64_t depth) {
  vf sums[ROWS][VECTORS];
  UNROLL for (int y = 0; y < rows; y++) {
    EACH_VECTOR(v) sums[y][v] = decay ? decay[v] * vf_load(to + y * QUERIES + v * LANES) : (vf){0};
  }
  const float *starts[ROWS];
  UNROLL for (int y = 0; y < rows; y++) starts[y] = x + y * row_step;
  const float *const end = panel + depth * QUERIES;
  ROLLED for (int64_t at = 0; panel < end; panel += QUERIES, at += step) {
    OPAQUE(at);
    vf panel_row[VECTORS];
    EACH_VECTOR(v) panel_row[v] = vf_load(panel + v * LANES);
    UNROLL for (int y = 0; y < rows; y++) {
      const vf factor = vf_splat(starts[y][at]);
      EACH_VECTOR(v) sums[y][v] += factor * panel_row[v];
    }
  }
  UNROLL for (int y = 0; y < rows; y++) {
    EACH_VECTOR(v) vf_store(to + y * QUERIES + v * LANES, sums[y][v]);
  }
}

/* The same for the next few of `left` rows; returns how many. 8 become 4 + 4, not 6 + 1 + 1. */
INLINE int multiply(int64_t left, int vectors, float *to, const vf *decay, const float *x,
                    int64_t row_step, int64_t step, const float *panel, int64_t depth) {
  if (left >= ROWS && left != 2 * FEW_ROWS) {
    multiply_rows(ROWS, vectors, to, decay, x, row_step, step, panel, depth);
    return ROWS;
  }
  if (left >= FEW_ROWS) {
    multiply_rows(FEW_ROWS, vectors, to, decay, x, row_step, step, panel, depth);
    return FEW_ROWS;
  }
  multiply_rows(1, vectors, to, decay, x, row_step, step, panel, depth);
  return 1;
}

/* Heads that are read in place have short rows far apart, which hardware does not predict. */
INLINE void prefetch_rows(Matrix matrix, int64_t first, int64_t length) {
  ROLLED for (int64_t c = 0; c < length; c += LINE) {
    UNROLL for (int y = 0; y < ROWS; y++) {
      const int64_t offset = (first + y) * matrix.stride + c;
      __builtin_prefetch((const void *)((uintptr_t)matrix.data + offset * sizeof(float)), 0, 2);
    }
  }
}

INLINE void mask_scores(int vectors, const Attention *a, Tile *t, int64_t key, int64_t keys) {
  if (a->mask.data && a->mask.stride) {
    const float *mask = row_of(a->mask, t->first) + key;
    transpose_in(t->scores, mask, a->mask.stride, t->count, keys, vectors, 1, 1);
  } else if (a->mask.data) {
    ROLLED for (int64_t j = 0; j < keys; j++) {
      const float added = a->mask.data[key + j];
      float *row = t->scores + j * QUERIES;
      if (added == 0) continue;
      EACH_VECTOR(v) vf_store(row + v * LANES, masked(vf_load(row + v * LANES), vf_splat(added)));
    }
  }
  const int64_t seen_by_all = t->first + a->reach + 1 - key;
  ROLLED for (int64_t j = max_i64(seen_by_all, 0); j < keys; j++) {
    EACH_VECTOR(v) {
      float *at = t->scores + j * QUERIES + v * LANES;
      const vi is_early = vi_first(j - seen_by_all + 1 - v * LANES);
      vf_store(at, vf_select(is_early, vf_splat(-__builtin_inff()), vf_load(at)));
    }
  }
}

/* Turns the scores into weights, relative to the greatest score so far. */
INLINE void exponentiate(int vectors, Tile *t, int64_t keys) {
  float *const scores = t->scores;
  vf top[VECTORS], total[VECTORS];
  EACH_VECTOR(v) top[v] = t->top[v], total[v] = (vf){0};
  ROLLED for (int64_t j = 0; j < keys; j++) {
    EACH_VECTOR(v) top[v] = vf_max(top[v], vf_load(scores + j * QUERIES + v * LANES));
  }
  ROLLED for (int64_t j = 0; j < keys; j++) {
    EACH_VECTOR(v) {
      const vf weight = vf_exp_negative(vf_load(scores + j * QUERIES + v * LANES) - top[v]);
      vf_store(scores + j * QUERIES + v * LANES, weight);
      total[v] += weight;
    }
  }
  EACH_VECTOR(v) {
    t->decay[v] = vf_exp_negative(t->top[v] - top[v]);
    t->total[v] = t->total[v] * t->decay[v] + total[v];
    t->top[v] = top[v];
  }
}

/* The next block of keys, from `key` on. */
INLINE void attend_block(int vectors, const Attention *a, Tile *t, int64_t key, int is_cached) {
  const int64_t depth = a->depth, width = a->width;
  const int64_t keys = min_i64(KEYS, visible_keys(a, t->first + t->count - 1) - key);
  if (keys <= 0) return;
  ROLLED for (int64_t j = 0; j < keys;) {
    if (!is_cached) {
      prefetch_rows(a->k, key + j + 2 * ROWS, depth);
      prefetch_rows(a->v, key + j, width);
    }
    j += multiply(keys - j, vectors, t->scores + j * QUERIES, 0, row_of(a->k, key + j), a->k.stride,
                  1, t->q, depth);
  }
  mask_scores(vectors, a, t, key, keys);
  exponentiate(vectors, t, keys);
  ROLLED for (int64_t c = 0; c < width;) {
    c += multiply(width - c, vectors, t->out + c * QUERIES, t->decay, row_of(a->v, key) + c, 1,
                  a->v.stride, t->scores, keys);
  }
}

static KERNEL void whole_block(const Attention *restrict a, Tile *t, int64_t key, int is_cached) {
  attend_block(VECTORS, a, t, key, is_cached);
}

static KERNEL void half_block(const Attention *restrict a, Tile *t, int64_t key, int is_cached) {
  attend_block(VECTORS / 2, a, t, key, is_cached);
}

INLINE int is_whole(const Tile *t) { return t->count > QUERIES / 2; }

/* `own` has room for its q and its sums. */
INLINE void start_tile(const Attention *a, Tile *t, float *own) {
  const int vectors = is_whole(t) ? VECTORS : VECTORS / 2;
  t->q = own;
  t->out = own + a->depth * QUERIES;
  UNROLL for (int v = 0; v < VECTORS; v++) t->top[v] = vf_splat(LOWEST), t->total[v] = (vf){0};
  ROLLED for (int64_t i = 0; i < a->width * QUERIES; i += LANES) vf_store(t->out + i, (vf){0});
  transpose_in(t->q, row_of(a->q, t->first), a->q.stride, t->count, a->depth, vectors, a->scale, 0);
}

/* Up to TEAM queries. Their tiles take each block of keys in turn, while it is in the cache. */
INLINE void attend_team(const Attention *a, int64_t first, int64_t count, float *work) {
  Tile tiles[TEAM / QUERIES];
  const int64_t used = (count + QUERIES - 1) / QUERIES, end = visible_keys(a, first + count - 1);
  ROLLED for (int64_t n = 0; n < used; n++) {
    tiles[n].first = first + n * QUERIES;
    tiles[n].count = min_i64(QUERIES, count - n * QUERIES);
    tiles[n].scores = work;
    start_tile(a, &tiles[n], work + (KEYS + n * (a->depth + a->width)) * QUERIES);
  }
  ROLLED for (int64_t key = 0; key < end; key += KEYS) {
    ROLLED for (int64_t n = 0; n < used; n++) {
      if (is_whole(&tiles[n])) whole_block(a, &tiles[n], key, n > 0);
      else half_block(a, &tiles[n], key, n > 0);
    }
  }
  ROLLED for (int64_t n = 0; n < used; n++) write_output(a, &tiles[n]);
}
