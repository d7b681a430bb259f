/* c[i, j] = finish(sum over r of a[i, r] * b[r, j] + offsets[j]), with the sum in int32
 *
 * a is [m, k] with dense rows, of uint8, or of int8 if A_IS_SIGNED. c is [m, n] with dense rows.
 * b is packed as [ceil(n / TILE_COLUMNS), ceil(k / GROUP), TILE_COLUMNS, GROUP], each panel dense,
 * so that a 32-bit word holds GROUP steps of one column's sum. Its padding is read but cancels.
 * `offsets` may be null. Strides count elements. No step saturates.
 *
 * The including file supplies the instruction:
 *   a_item, b_item    the types that it multiplies
 *   A_SHIFT           what must be added to a value of a to fit a_item
 *   dot(sums, a, b)   sums, plus in each lane the products of the items in that word of a and of b
 */
#pragma once

#include "../gemm/strips.h"
#include "finish.h"

enum { GROUP = 4 / sizeof(b_item), PANEL_ROW = TILE_COLUMNS * GROUP, vectors = VECTORS };

typedef uint32_t word __attribute__((aligned(1), may_alias));

typedef struct {
  const word *a[TILE_ROWS]; /* the rows of one strip, converted */
  const b_item *b;
  const word *starts; /* of each column's sum */
  c_value *c;
  int64_t n, depth, b_panel_stride, c_row_stride;
  Finish finish;
} Product;

/* The offsets, less what shifting a adds to each column: the product of a row of zeros. */
INLINE void fill_starts(const Product *p, const int32_t *offsets, word *starts) {
  const words shifted_zeros = splat_word((uint8_t)A_SHIFT * 0x01010101u);
  const int64_t shifted_depth = A_SHIFT == 0 ? 0 : p->depth;
  ROLLED for (int64_t j = 0; j < p->n; j += TILE_COLUMNS) {
    const b_item *b = p->b + j / TILE_COLUMNS * p->b_panel_stride;
    words excess[VECTORS];
    EACH_VECTOR(v) excess[v] = (words){0};
    ROLLED for (int64_t r = 0; r < shifted_depth; r++) {
      EACH_VECTOR(v) {
        const words panel_row = load_words(b + r * PANEL_ROW + v * LANES * GROUP);
        excess[v] = dot(excess[v], shifted_zeros, panel_row);
      }
    }
    EACH_VECTOR(v) store_words(starts + j + v * LANES, -excess[v]);
  }
  if (offsets) for (int64_t j = 0; j < p->n; j++) starts[j] += (uint32_t)offsets[j];
}

INLINE void convert_row(const a_value *restrict from, a_item *restrict to, int64_t k) {
  ROLLED for (int64_t r = 0; r < k; r++) to[r] = (a_item)(from[r] + A_SHIFT);
  ROLLED for (int64_t r = k; r % GROUP; r++) to[r] = (a_item)A_SHIFT;
}

static KERNEL void finish_tile(int rows, vi sums[][VECTORS], const Product *p, int64_t i,
                               int64_t j) {
  const Finish f = p->finish;
  const int64_t width = min_i64(p->n - j, TILE_COLUMNS), stride = p->c_row_stride;
  c_value *c = p->c + i * stride + j;
  ROLLED for (int64_t x = 0; x < width; x += LANES) {
    ROLLED for (int y = 0; y < rows; y++)
      finish(&f, sums[y][x / LANES], i + y, j + x, width - x, c + y * stride + x);
  }
#if FINISH == DEQUANTIZED
  activate(c, rows, stride, width);
#endif
}

/* Straight from the registers, as a convolution's sums are short. */
INLINE void finish_whole_tile(words sums[][VECTORS], const Product *p, int64_t i, int64_t j) {
  const Finish f = p->finish;
  const int64_t stride = p->c_row_stride;
  c_value *c = p->c + i * stride + j;
  UNROLL for (int y = 0; y < TILE_ROWS; y++, c += stride) {
    EACH_VECTOR(v) finish(&f, (vi)sums[y][v], i + y, j + v * LANES, LANES, c + v * LANES);
  }
}

/* It also fetches a quarter of a panel from `ahead` bytes after each of its own. */
INLINE void strip(int rows, const Product *p, int64_t i, int64_t ahead) {
  const int64_t depth = p->depth;
  ROLLED for (int64_t j = 0; j < p->n; j += TILE_COLUMNS) {
    const b_item *b = p->b + j / TILE_COLUMNS * p->b_panel_stride;
    const int64_t width = min_i64(p->n - j, TILE_COLUMNS);
    const c_value *c = p->c + i * p->c_row_stride + j;
    EACH_ROW(y) __builtin_prefetch(c + y * p->c_row_stride + width - 1, 1);

    words sums[TILE_ROWS][VECTORS];
    EACH_ROW(y) EACH_VECTOR(v) sums[y][v] = load_words(p->starts + j + v * LANES);
    ROLLED for (int64_t r = 0; r < depth; r++) {
      __builtin_prefetch((const void *)((uintptr_t)b + ahead + r * TILE_COLUMNS), 0, 2);
      words panel_row[VECTORS];
      EACH_VECTOR(v) panel_row[v] = load_words(b + r * PANEL_ROW + v * LANES * GROUP);
      EACH_ROW(y) {
        const words factors = splat_word(p->a[y][r]);
        EACH_VECTOR(v) sums[y][v] = dot(sums[y][v], factors, panel_row[v]);
      }
    }

    if (FINISH == REQUANTIZED && rows == TILE_ROWS && width == TILE_COLUMNS) {
      finish_whole_tile(sums, p, i, j);
      continue;
    }
    vi spilled[TILE_ROWS][VECTORS];
    EACH_ROW(y) EACH_VECTOR(v) spilled[y][v] = (vi)sums[y][v];
    finish_tile(rows, spilled, p, i, j);
  }
}

static __attribute__((noinline)) void any_strip(int rows, const Product *p, int64_t i,
                                                int64_t ahead) {
  WITH_HEIGHT(rows, strip, p, i, ahead);
}

/* `work` holds a word for each column of the panels, then min(m, TILE_ROWS) * ceil(k / GROUP). */
KERNEL void qgemm(const a_value *a, const b_item *b, const int32_t *offsets, c_value *c,
                  uint32_t *work, int64_t m, int64_t n, int64_t k, int64_t a_row_stride,
                  int64_t b_panel_stride, int64_t c_row_stride, const Finish *finish) {
  const int64_t depth = (k + GROUP - 1) / GROUP;
  word *converted = work + (n + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;
  Product product = {{0}, b, work, c, n, depth, b_panel_stride, c_row_stride, *finish};
  /* Rows are read in place, unless at a stride that crowds a set of L1. */
  const int is_ready = GROUP == 4 && A_SHIFT == 0 && k % GROUP == 0 && a_row_stride % 4096 != 0;
  fill_starts(&product, offsets, work);
  /* The first four strips fetch the panels that lie after these, which the next call may read. */
  const int64_t panels = (n + TILE_COLUMNS - 1) / TILE_COLUMNS, quarter = depth * TILE_COLUMNS;
  const int64_t next = panels * b_panel_stride * (int64_t)sizeof(b_item);
  for (int64_t i = 0, strips = 0; i < m; strips++) {
    const int rows = strip_height(m - i);
    ROLLED for (int y = 0; y < rows; y++) {
      const a_value *row = a + (i + y) * a_row_stride;
      product.a[y] = is_ready ? (const word *)row : converted + y * depth;
      if (!is_ready) convert_row(row, (a_item *)(converted + y * depth), k);
    }
    any_strip(rows, &product, i, strips < 4 ? next + strips * quarter : 0);
    i += rows;
  }
}
