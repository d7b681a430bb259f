/* One head of attention, as problem.h defines it, with no matrix of scores in memory.
 *
 * `work` holds KEYS * QUERIES + (depth + width) * TEAM floats.
 */
#include "single.h"
#include "tiles.h"

KERNEL void attention_f32(const Attention *a, float *work) {
  const int64_t rest = a->queries % QUERIES;
  const int64_t in_tiles = rest > LANES / 2 ? a->queries : a->queries - rest;
  ROLLED for (int64_t i = 0; i < in_tiles; i += TEAM)
    attend_team(a, i, min_i64(TEAM, in_tiles - i), work);
  ROLLED for (int64_t i = in_tiles; i < a->queries; i++) attend_single(a, i, work);
}
