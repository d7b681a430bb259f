/* One head of attention, as problem.h defines it, with no matrix of scores in memory.
 *
 * `work` holds (KEYS + depth + width) * QUERIES floats.
 */
#include "single.h"
#include "tiles.h"

static KERNEL void whole_tile(const Attention *a, int64_t first, int64_t count, float *work) {
  attend_tile(VECTORS, a, first, count, work);
}

static KERNEL void half_tile(const Attention *a, int64_t first, int64_t count, float *work) {
  attend_tile(VECTORS / 2, a, first, count, work);
}

KERNEL void attention_f32(const Attention *a, float *work) {
  ROLLED for (int64_t i = 0; i < a->queries; i += QUERIES) {
    const int64_t count = min_i64(QUERIES, a->queries - i);
    if (count > QUERIES / 2) whole_tile(a, i, count, work);
    else if (count > LANES / 2) half_tile(a, i, count, work);
    else ROLLED for (int64_t y = 0; y < count; y++) attend_single(a, i + y, work);
  }
}
