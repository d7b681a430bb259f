/* The register tile of direct and Winograd convolution:
 *
 *   sums[p][f] += pixels[p][offset + i] * panel[i][f]      i < depth, f < TILE_COLUMNS
 *
 * Each pixel has its own pointer, so a tile runs on from the end of one row into the next.
 */
#pragma once

#include "../vector.h"

enum {
  VECTORS = TILE_COLUMNS / LANES,
  STEPS = 4,                  /* of the reduction, in one turn of the inner loop */
  FETCHES = TILE_COLUMNS / 8, /* in a turn: enough for two tiles to fetch every line of a panel */
};

/* A constant wherever it is used, so that each shape gets its own code. */
typedef struct {
  int pixels, vectors;
} Shape;

#define WHOLE ((Shape){TILE_PIXELS, VECTORS})
#define SHORT ((Shape){FEW_PIXELS, VECTORS})      /* ends a run of pixels */
#define LEAN ((Shape){TILE_PIXELS - 1, VECTORS})  /* several may spare it that */
#define NARROW ((Shape){TILE_PIXELS, VECTORS / 2}) /* for a last panel that is half empty */
#define EACH_PIXEL(p) UNROLL for (int p = 0; p < shape.pixels; p++)
#define EACH_VECTOR(v) UNROLL for (int v = 0; v < shape.vectors; v++)

/* How many of the `left` pixels the next tile takes. Of 8, that is 4 and 4 rather than 6 and 2. */
INLINE int64_t next_tile(int64_t left) {
  return left > TILE_PIXELS && left <= 2 * FEW_PIXELS ? FEW_PIXELS : min_i64(left, TILE_PIXELS);
}

/* Fetches the next panel into L2 at an even pace, while all tiles work through the present one.
 * Its place is a number of bytes from `weights`, because it may run past their end. */
typedef struct {
  const float *weights;
  int64_t place, step;
} Prefetcher;

INLINE int64_t prefetch_step(int64_t pixels) {
  int64_t tiles = (pixels + TILE_PIXELS - 1) / TILE_PIXELS;
  return (STEPS * TILE_COLUMNS * (int64_t)sizeof(float) / FETCHES + tiles - 1) / tiles;
}

INLINE void step(Shape shape, vf sums[][VECTORS], const float *const *pixels, int64_t offset,
                 const float *panel) {
  vf weights[VECTORS];
  EACH_VECTOR(v) weights[v] = vf_load(panel + v * LANES);
  EACH_PIXEL(p) EACH_VECTOR(v) sums[p][v] += weights[v] * pixels[p][offset];
}

INLINE void accumulate(Shape shape, vf sums[][VECTORS], const float *const *pixels, int64_t offset,
                       const float *panel, int64_t depth, Prefetcher *ahead) {
  uintptr_t address = (uintptr_t)ahead->weights + ahead->place, pace = ahead->step;
  ahead->place += depth / STEPS * FETCHES * pace;
  const int64_t end = offset + depth;
  ROLLED for (; offset + STEPS <= end; offset += STEPS, panel += STEPS * TILE_COLUMNS) {
    OPAQUE(offset);
    UNROLL for (int j = 0; j < STEPS; j++) {
      if (shape.vectors == VECTORS && j % (STEPS / FETCHES) == 0) { /* a narrow panel is the last */
        __builtin_prefetch((const void *)address, 0, 2);
        address += pace;
      }
      step(shape, sums, pixels, offset + j, panel + j * TILE_COLUMNS);
    }
  }
  ROLLED for (; offset < end; offset++, panel += TILE_COLUMNS) {
    OPAQUE(offset);
    step(shape, sums, pixels, offset, panel);
  }
}

/* The same, where the floats of a pixel lie `stride` apart. */
INLINE void accumulate_apart(Shape shape, vf sums[][VECTORS], const float *const *pixels,
                             int64_t stride, const float *panel, int64_t depth, Prefetcher *ahead) {
  uintptr_t address = (uintptr_t)ahead->weights + ahead->place;
  const int64_t pace = ahead->step * FETCHES / STEPS;
  ahead->place += depth * pace;
  const float *const end = panel + depth * TILE_COLUMNS;
  ROLLED for (int64_t offset = 0; panel < end; offset += stride, panel += TILE_COLUMNS) {
    OPAQUE(offset);
    __builtin_prefetch((const void *)address, 0, 2);
    address += pace;
    step(shape, sums, pixels, offset, panel);
  }
}
