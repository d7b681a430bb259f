/* c[i, j] = epilogue(sum over r of a[i, r] * b[j / TILE_COLUMNS, r, j % TILE_COLUMNS])
 *
 * a is [m, k] and c is [m, n], with dense rows. b is [ceil(n / TILE_COLUMNS), k, TILE_COLUMNS]:
 * dense panels, the last of which is read to its full width. Strides count floats.
 *
 * A strip of a stays in L1 while it meets each panel. The caller picks n so that DEPTH rows of all
 * the panels stay in L2 from one strip to the next.
 */
#include "epilogue.h"
#include "strips.h"

enum {
  STEPS = LANES > 4 ? 4 : 1, /* in one turn of the inner loop; unrolled, NEON's tile spills */
  LINE = 16,                 /* floats in a cache line */
  SMALL_B = 8192,            /* floats; so small a b is taken to be the whole matrix */
};

/* One slice of the reduction, and the strip of it that is next. */
typedef struct {
  const float *a[TILE_ROWS]; /* given one stride instead, clang adds it up anew at each step */
  const float *b;
  float *c;
  int64_t n, depth, b_panel_stride, c_row_stride;
  int continues; /* c holds the sums of the earlier slices */
  int is_last;
  Epilogue epilogue; /* one that does nothing, unless it is the last */
} Slice;

/* A hint may name any address, but C allows no pointer far outside its array. */
INLINE void prefetch_to_l2(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

INLINE void multiply_add(int rows, int vectors, vf sums[][VECTORS], const float *const a[],
                         const float *b, int64_t r) {
  vf panel_row[VECTORS];
  EACH_VECTOR(v) panel_row[v] = vf_load(b + r * TILE_COLUMNS + v * LANES);
  EACH_ROW(y) {
    const vf factor = vf_splat(a[y][r]);
    EACH_VECTOR(v) sums[y][v] += factor * panel_row[v];
  }
}

/* With mask registers, a tile whose last vector is ragged costs no more to finish than another. */
INLINE int is_masked(int vectors, int v) { return LANES == 16 && v == vectors - 1; }

INLINE void add_tile(int rows, int vectors, int64_t width, vf sums[][VECTORS], const float *from,
                     int64_t row_stride) {
  EACH_ROW(y) EACH_VECTOR(v) {
    const float *at = from + y * row_stride + v * LANES;
    sums[y][v] += is_masked(vectors, v) ? vf_load_partial(at, width - v * LANES) : vf_load(at);
  }
}

INLINE void finish_in_registers(int rows, int vectors, vf sums[][VECTORS], const Slice *s,
                                int64_t i, int64_t j) {
  const Epilogue *e = &s->epilogue;
  const int64_t c_row_stride = s->c_row_stride, width = min_i64(s->n - j, TILE_COLUMNS);
  float *c = s->c + i * c_row_stride + j;
  if (s->continues) add_tile(rows, vectors, width, sums, c, c_row_stride);
  if (e->bias && e->bias_column_stride) {
    const float *bias = e->bias + i * e->bias_row_stride + j;
    add_tile(rows, vectors, width, sums, bias, e->bias_row_stride);
  } else if (e->bias) {
    EACH_ROW(y) EACH_VECTOR(v) sums[y][v] += e->bias[(i + y) * e->bias_row_stride];
  }
  if (e->residual) {
    const float *residual = e->residual + i * e->residual_row_stride + j;
    add_tile(rows, vectors, width, sums, residual, e->residual_row_stride);
  }
  if (e->low > -__builtin_inff()) {
    EACH_ROW(y) EACH_VECTOR(v) sums[y][v] = vf_max(sums[y][v], vf_splat(e->low));
  }
  if (e->high < __builtin_inff()) {
    EACH_ROW(y) EACH_VECTOR(v) sums[y][v] = vf_min(sums[y][v], vf_splat(e->high));
  }
  EACH_ROW(y) EACH_VECTOR(v) {
    float *to = c + y * c_row_stride + v * LANES;
    if (is_masked(vectors, v)) vf_store_partial(to, sums[y][v], width - v * LANES);
    else vf_store(to, sums[y][v]);
  }
}

static __attribute__((noinline)) void finish_in_memory(int rows, float sums[][TILE_COLUMNS],
                                                       const Slice *s, int64_t i, int64_t j) {
  const int64_t width = min_i64(s->n - j, TILE_COLUMNS), c_row_stride = s->c_row_stride;
  float *c = s->c + i * c_row_stride + j;
  const int64_t begun = s->continues ? width : 0;
  ROLLED for (int64_t x = 0; x < begun; x += LANES) {
    ROLLED for (int y = 0; y < rows; y++) {
      const vf earlier = vf_load_upto(c + y * c_row_stride + x, width - x);
      vf_store(&sums[y][x], vf_load(&sums[y][x]) + earlier);
    }
  }
  finish_rows(&s->epilogue, (Tile){i, j, rows, width}, sums[0], TILE_COLUMNS, c, c_row_stride);
}

/* What the tile will read or write when its sums are done. */
INLINE void prefetch_tile(int rows, int vectors, const float *tile, int64_t row_stride) {
  EACH_ROW(y) UNROLL for (int x = vectors * LANES - 1; x >= 0; x -= LINE)
    prefetch_at(tile, y * row_stride + x);
}

/* Rows i to i + rows against the first `vectors` of the panel that starts at column j. It also
 * fetches the memory `ahead` floats after the panel, a line for each four steps. */
INLINE void tile(int rows, int vectors, const Slice *s, int64_t i, int64_t j, int64_t ahead) {
  const int64_t depth = s->depth, width = min_i64(s->n - j, TILE_COLUMNS);
  const float *b = s->b + j / TILE_COLUMNS * s->b_panel_stride;
  float *c = s->c + i * s->c_row_stride + j;
  prefetch_tile(rows, vectors, c, s->c_row_stride);
  const Epilogue *e = &s->epilogue;
  if (e->residual) {
    const int64_t stride = e->residual_row_stride;
    prefetch_tile(rows, vectors, e->residual + i * stride + j, stride);
  }

  vf sums[TILE_ROWS][VECTORS];
  EACH_ROW(y) EACH_VECTOR(v) sums[y][v] = (vf){0};
  int64_t r = 0;
  if (rows == TILE_ROWS) { /* short strips are rare, and not worth the time to compile this */
    const uintptr_t next = (uintptr_t)b + ahead * sizeof(float);
    ROLLED for (; r + STEPS <= depth; r += STEPS) {
      prefetch_to_l2(next + r * (LINE / 4 * sizeof(float)));
      UNROLL for (int step = 0; step < STEPS; step++)
        multiply_add(rows, vectors, sums, s->a, b, r + step);
    }
  }
  ROLLED for (; r < depth; r++) multiply_add(rows, vectors, sums, s->a, b, r);

  const int64_t spare = is_masked(vectors, vectors - 1) ? LANES - 1 : 0;
  if (width + spare >= vectors * LANES && has_simple_bias(&s->epilogue)) {
    finish_in_registers(rows, vectors, sums, s, i, j);
  } else {
    float spilled[TILE_ROWS][TILE_COLUMNS];
    EACH_ROW(y) EACH_VECTOR(v) vf_store(&spilled[y][v * LANES], sums[y][v]);
    finish_in_memory(rows, spilled, s, i, j);
  }
  if (s->is_last) activate(c, rows, s->c_row_stride, width);
}

/* Rows i to i + rows against every panel. A last one that is half empty takes half the work. */
INLINE void strip(int rows, const Slice *s, int64_t i, int64_t ahead) {
  const int64_t end = rows == TILE_ROWS ? s->n - TILE_COLUMNS / 2 : s->n;
  int64_t j = 0;
  ROLLED for (; j < end; j += TILE_COLUMNS) tile(rows, VECTORS, s, i, j, ahead);
  if (rows == TILE_ROWS && j < s->n) tile(rows, VECTORS / 2, s, i, j, ahead);
}

/* Out of line, so that what the strips share is read from `s` and leaves them the registers. */
static __attribute__((noinline)) void any_strip(int rows, const Slice *s, int64_t i,
                                                int64_t ahead) {
  WITH_HEIGHT(rows, strip, s, i, ahead);
}

/* `more_follows` is a hint that the next call will read the panels that lie after these. */
KERNEL void gemm_f32(const float *a, const float *b, const float *bias, const float *residual,
                     float *c, int64_t m, int64_t n, int64_t k, int64_t a_row_stride,
                     int64_t b_panel_stride, int64_t bias_row_stride, int64_t bias_column_stride,
                     int64_t residual_row_stride, int64_t c_row_stride, float low, float high,
                     int more_follows) {
  const Epilogue whole = {bias,     bias_row_stride,     bias_column_stride,
                          residual, residual_row_stride, low, high};
  const Epilogue partial = {.low = -__builtin_inff(), .high = __builtin_inff()};
  const int64_t panels = (n + TILE_COLUMNS - 1) / TILE_COLUMNS;
  int64_t slices = max_i64((k + DEPTH - 1) / DEPTH, 1);
  for (int64_t r = 0; slices > 0; slices--) {
    const int64_t depth = slices == 1 ? k - r : (k - r) / slices / STEPS * STEPS;
    Slice slice = {{0}, b + r * TILE_COLUMNS, c, n, depth, b_panel_stride, c_row_stride, r > 0,
                   slices == 1, slices == 1 ? whole : partial};
    /* The first strips fetch the next slice of b between them, so that none waits for memory. */
    const int64_t size = depth * TILE_COLUMNS, share = depth * LINE / 4;
    const int64_t next = slices > 1 ? size : panels * b_panel_stride - r * TILE_COLUMNS;
    int64_t fetched = slices > 1 || (more_follows && n * k > SMALL_B) ? 0 : size;
    for (int64_t i = 0; i < m; fetched += share) {
      const int rows = strip_height(m - i);
      ROLLED for (int y = 0; y < rows; y++) slice.a[y] = a + (i + y) * a_row_stride + r;
      any_strip(rows, &slice, i, fetched < size ? next + fetched : 0);
      i += rows;
    }
    r += depth;
  }
}
