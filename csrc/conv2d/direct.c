/* Direct convolution, as problem.h defines it. The sum of filter f runs over its taps and channels:
 *
 *   in[c, ...] * weights[f / TILE_COLUMNS, h, w, c, f % TILE_COLUMNS]
 *
 * The weights are dense, and their last panel is whole. The images may have any strides.
 *
 * An input that needs no padding is read in place, if it has channels last, or small planes and a
 * few 1x1 filters. Any other is first gathered into `window`, which has room for all channels of the
 * rows and columns that the taps span.
 */
#include "problem.h"
#include "tile.h"

enum {
  HOT_PIXELS = 48,   /* whole tiles and whole vectors on every target */
  COLOUR_ROW = 9,    /* three taps of three colours, with which mobile networks start */
  SMALL_PLANE = 256, /* floats */
  FEW_FILTERS = 128,
  SHORT_RUN = 4 * TILE_PIXELS,
  HAS_LEAN = TILE_PIXELS == 8, /* 49 pixels are then 7 tiles; smaller tiles waste less as it is */
};

/* The input as the tiles read it: for each tap, `depth` floats that lie `next_c` floats apart. */
typedef struct {
  const float *data;
  int64_t width;          /* of the output */
  int64_t next_x, next_y; /* from one output pixel to the next */
  int64_t taps_y, taps_x;
  int64_t tap_y, tap_x; /* from one tap to the next */
  int64_t depth, next_c;
} Patches;

/* The next output pixel: where its row starts in the input, and its column. */
typedef struct {
  int64_t offset, x;
} Cursor;

/* One panel of filters, and where the sums of its first pixel go. */
typedef struct {
  const float *weights, *residual;
  float *out;
  int64_t filters, out_x, residual_x;
  float low, high;
  vf bias[VECTORS];
} Panel;

/* Where each of the next `valid` pixels starts in the input. The others repeat the last. */
INLINE void take_pixels(Shape shape, const float *pixels[], int64_t valid, const Patches *in,
                        Cursor *cursor) {
  const float *first = in->data + cursor->offset + cursor->x * in->next_x;
  if (valid == shape.pixels && cursor->x + shape.pixels < in->width) {
    EACH_PIXEL(p) pixels[p] = first + p * in->next_x;
    cursor->x += shape.pixels;
    return;
  }
  EACH_PIXEL(p) {
    if (p > 0 && p >= valid) {
      pixels[p] = pixels[p - 1];
      continue;
    }
    pixels[p] = in->data + cursor->offset + cursor->x * in->next_x;
    if (++cursor->x == in->width) *cursor = (Cursor){cursor->offset + in->next_y, 0};
  }
}

INLINE void finish_in_registers(Shape shape, vf sums[][VECTORS], const Panel *panel, float *out,
                                const float *residual) {
  const int64_t out_x = panel->out_x, residual_x = panel->residual_x;
  if (residual) {
    EACH_PIXEL(p) EACH_VECTOR(v) sums[p][v] += vf_load(residual + p * residual_x + v * LANES);
  }
  if (panel->low > -__builtin_inff()) {
    EACH_PIXEL(p) EACH_VECTOR(v) sums[p][v] = vf_max(sums[p][v], vf_splat(panel->low));
  }
  if (panel->high < __builtin_inff()) {
    EACH_PIXEL(p) EACH_VECTOR(v) sums[p][v] = vf_min(sums[p][v], vf_splat(panel->high));
  }
  EACH_PIXEL(p) EACH_VECTOR(v) vf_store(out + p * out_x + v * LANES, sums[p][v]);
}

static KERNEL void finish_in_memory(vf sums[][VECTORS], int64_t pixels, const Panel *restrict panel,
                                    float *out, const float *residual) {
  ROLLED for (int64_t f = 0; f < panel->filters; f += LANES) {
    const int64_t count = panel->filters - f;
    ROLLED for (int64_t p = 0; p < pixels; p++) {
      vf sum = sums[p][f / LANES];
      if (residual) sum += vf_load_upto(residual + p * panel->residual_x + f, count);
      vf_store_upto(out + p * panel->out_x + f, vf_clamp(sum, panel->low, panel->high), count);
    }
  }
}

/* What a later tile will write or add. One with few channels is over before memory can answer. */
INLINE void prefetch_pixels(Shape shape, const float *tile, int64_t stride) {
  EACH_PIXEL(p) UNROLL for (int f = shape.vectors * LANES - 1; f >= 0; f -= 16)
    prefetch_at(tile, (SHORT_RUN + p) * stride + f);
}

INLINE void accumulate_taps(Shape shape, vf sums[][VECTORS], const float *const *pixels,
                            const Patches *in, const float *weights, Prefetcher *ahead) {
  if (shape.pixels == TILE_PIXELS && in->depth == COLOUR_ROW && in->taps_x == 1) {
    ROLLED for (int64_t h = 0; h < in->taps_y; h++, weights += COLOUR_ROW * TILE_COLUMNS) {
      int64_t tap = h * in->tap_y;
      OPAQUE(tap);
      UNROLL for (int i = 0; i < COLOUR_ROW; i++)
        step(shape, sums, pixels, tap + i, weights + i * TILE_COLUMNS);
    }
    return;
  }
  ROLLED for (int64_t h = 0; h < in->taps_y; h++) {
    int64_t taps_left = in->taps_x, tap = h * in->tap_y;
    do {
      accumulate(shape, sums, pixels, tap, weights, in->depth, ahead);
      weights += in->depth * TILE_COLUMNS;
      tap += in->tap_x;
    } while (--taps_left);
  }
}

/* The `valid` pixels from `first` on, against one panel. */
INLINE void tile(Shape shape, int by_planes, int64_t first, int64_t valid, const Patches *in,
                 Cursor *cursor, const Panel *panel, Prefetcher *ahead) {
  float *out = panel->out + first * panel->out_x;
  const float *residual = panel->residual ? panel->residual + first * panel->residual_x : NULL;
  const float *pixels[TILE_PIXELS];
  take_pixels(shape, pixels, valid, in, cursor);
  prefetch_pixels(shape, out, panel->out_x);
  if (residual) prefetch_pixels(shape, residual, panel->residual_x);

  vf sums[TILE_PIXELS][VECTORS];
  EACH_PIXEL(p) EACH_VECTOR(v) sums[p][v] = panel->bias[v];
  if (by_planes) accumulate_apart(shape, sums, pixels, in->next_c, panel->weights, in->depth, ahead);
  else accumulate_taps(shape, sums, pixels, in, panel->weights, ahead);

  if (!by_planes && valid == shape.pixels && panel->filters == shape.vectors * LANES) {
    finish_in_registers(shape, sums, panel, out, residual);
  } else {
    vf spilled[TILE_PIXELS][VECTORS];
    EACH_PIXEL(p) EACH_VECTOR(v) spilled[p][v] = sums[p][v];
    finish_in_memory(spilled, valid, panel, out, residual);
  }
  activate(out, valid, panel->out_x, panel->filters);
}

INLINE void each_tile(int by_planes, const Patches *in, Cursor *cursor, int64_t pixels,
                      const Panel *panel, Prefetcher *ahead) {
  if (panel->filters <= TILE_COLUMNS / 2) {
    ROLLED for (int64_t p = 0; p < pixels; p += TILE_PIXELS)
      tile(NARROW, by_planes, p, min_i64(pixels - p, TILE_PIXELS), in, cursor, panel, ahead);
    return;
  }
  ROLLED for (int64_t p = 0, valid; p < pixels; p += valid) {
    const int64_t left = pixels - p, lean_tiles = (uint64_t)-left % TILE_PIXELS;
    const int is_lean = HAS_LEAN && left == lean_tiles * LEAN.pixels;
    valid = is_lean ? LEAN.pixels : next_tile(left);
    if (is_lean) tile(LEAN, by_planes, p, valid, in, cursor, panel, ahead);
    else if (valid > FEW_PIXELS) tile(WHOLE, by_planes, p, valid, in, cursor, panel, ahead);
    else tile(SHORT, by_planes, p, valid, in, cursor, panel, ahead);
  }
}

/* Two functions, since in one the pixels' addresses would not stay in registers. */
static KERNEL void tiles_of_pixels(const Patches *restrict in, Cursor *restrict cursor,
                                   int64_t pixels, const Panel *restrict panel,
                                   Prefetcher *restrict ahead) {
  each_tile(0, in, cursor, pixels, panel, ahead);
}

static KERNEL void tiles_of_planes(const Patches *restrict in, Cursor *restrict cursor,
                                   int64_t pixels, const Panel *restrict panel,
                                   Prefetcher *restrict ahead) {
  each_tile(1, in, cursor, pixels, panel, ahead);
}

INLINE void tiles(const Patches *in, Cursor *cursor, int64_t pixels, const Panel *panel,
                  Prefetcher *ahead) {
  if (in->next_c == 1) tiles_of_pixels(in, cursor, pixels, panel, ahead);
  else tiles_of_planes(in, cursor, pixels, panel, ahead);
}

/* Some pixels of the output, which lie at even steps from the start of row `y`. */
typedef struct {
  int64_t y, begin, end;
} Run;

/* A run against the panel that starts with filter f. Moves the cursor to the end of the run. */
INLINE void run_panel(const Convolution *c, const Patches *in, Run run, Cursor *cursor, int64_t f) {
  const Output *o = &c->out;
  const int64_t count = min_i64(TILE_COLUMNS, c->filters - f);
  const int64_t filter_size = in->taps_y * in->taps_x * in->depth;
  Panel panel = {
      .weights = c->weights + f * filter_size,
      .residual = residual_at(o, f, run.y, run.begin),
      .out = output_at(o, f, run.y, run.begin),
      .filters = count,
      .out_x = o->x,
      .residual_x = o->residual_x,
      .low = o->low,
      .high = o->high,
  };
  UNROLL for (int v = 0; v < VECTORS; v++)
    panel.bias[v] = vf_load_upto(c->bias + f + v * LANES, count - v * LANES);
  Prefetcher ahead = {panel.weights, TILE_COLUMNS * filter_size * sizeof(float),
                      prefetch_step(run.end - run.begin)};
  if (has_channels_last(o)) {
    tiles(in, cursor, run.end - run.begin, &panel, &ahead);
    return;
  }
  /* Any other layout takes plain sums through `hot`, and `scatter` finishes them. */
  vf hot[(HOT_PIXELS + TILE_PIXELS) * VECTORS];
  panel.out = (float *)hot;
  panel.residual = NULL;
  panel.filters = panel.out_x = count > TILE_COLUMNS / 2 ? TILE_COLUMNS : TILE_COLUMNS / 2;
  panel.low = -__builtin_inff();
  panel.high = __builtin_inff();
  ROLLED for (int64_t p = run.begin, pixels; p < run.end; p += pixels) {
    pixels = run.end - p < HOT_PIXELS + TILE_PIXELS ? run.end - p : HOT_PIXELS;
    tiles(in, cursor, pixels, &panel, &ahead);
    scatter(o, f, count, run.y, p, pixels, (float *)hot, panel.out_x);
  }
}

/* For a few panels those are quicker to step through than to transpose, unless they lie in few sets
 * of L1. On Zen 5 a step is 7% slower, which costs as much as transposing at about 150 filters. */
INLINE int has_small_planes(const Convolution *c) {
  const int is_small = c->in.c < SMALL_PLANE && c->in.c % 64 != 0;
  return is_small && c->taps.height * c->taps.width == 1 && c->filters <= FEW_FILTERS;
}

INLINE Patches patches_of(const Convolution *c, float *window) {
  const int64_t rows = spanned_rows(c), columns = spanned_columns(c);
  Image in = c->in;
  const int needs_padding =
      c->top > 0 || c->left > 0 || rows - c->top > in.height || columns - c->left > in.width;
  if ((in.c == 1 || has_small_planes(c)) && !needs_padding) {
    in.data -= c->top * in.y + c->left * in.x;
  } else {
    gather(window, rows, columns, c->channels, &c->in, 0, c->channels, -c->top, -c->left);
    in = (Image){.data = window, .c = 1, .y = columns * c->channels, .x = c->channels};
  }
  const Taps *taps = &c->taps;
  /* A row of taps is then one. */
  const int taps_adjoin = taps->dilation_x * in.x == c->channels * in.c;
  return (Patches){
      .data = in.data,
      .width = c->width,
      .next_x = taps->stride_x * in.x,
      .next_y = taps->stride_y * in.y,
      .taps_y = taps->height,
      .taps_x = taps_adjoin ? 1 : taps->width,
      .tap_y = taps->dilation_y * in.y,
      .tap_x = taps->dilation_x * in.x,
      .depth = taps_adjoin ? taps->width * c->channels : c->channels,
      .next_c = in.c,
  };
}

/* Of the pixels and the weights, the smaller are read again and again, and so stay in the cache. */
INLINE int64_t longest_run(const Convolution *c, int64_t pixels) {
  const int64_t taps = c->taps.height * c->taps.width;
  const int64_t inputs = min_i64(spanned_rows(c) * spanned_columns(c), pixels * taps);
  if (inputs <= c->filters * taps) return pixels;
  return has_channels_last(&c->out) ? SHORT_RUN : 2 * HOT_PIXELS;
}

KERNEL void conv2d_f32(const Convolution *c, float *window) {
  const Patches in = patches_of(c, window);
  const Output *o = &c->out;
  const int rows_adjoin =
      o->y == c->width * o->x && (!o->residual || o->residual_y == c->width * o->residual_x);
  const int64_t rows = rows_adjoin ? c->height : 1, pixels = rows * c->width;
  const int64_t longest = longest_run(c, pixels);
  ROLLED for (int64_t y = 0; y < c->height; y += rows) {
    Cursor cursor = {y * in.next_y, 0};
    ROLLED for (int64_t begin = 0; begin < pixels; begin += longest) {
      const Run run = {y, begin, min_i64(begin + longest, pixels)};
      const Cursor start = cursor;
      ROLLED for (int64_t f = 0; f < c->filters; f += TILE_COLUMNS) {
        cursor = start;
        run_panel(c, &in, run, &cursor, f);
      }
    }
  }
}
