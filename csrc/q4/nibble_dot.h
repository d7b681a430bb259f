/* Sums of products of 4-bit codes, one in each byte, with int8. -DINSTRUCTION picks the way.
 *
 *   dot(sums, codes, a)   adds the four products in each word, at most eight times in a row
 *   whole(sums)           gives one int32 for each word
 */
#pragma once

#include "../qgemm/words.h"

#define PLAIN 0
#define BYTES 1
#define VNNI 2
#define DOTPROD 3

#if INSTRUCTION == BYTES
#include "../qgemm/bytes.h"

typedef pairs partial; /* eight times two products, of at most 15 * 128, fit in 16 bits */
INLINE partial dot(partial sums, words codes, words a) { return sums + byte_pairs(codes, a); }
INLINE vi whole(partial sums) { return (vi)widened(sums); }

#else
typedef vi partial;
INLINE vi whole(partial sums) { return sums; }

#if INSTRUCTION == VNNI
#include "../qgemm/bytes.h"

INLINE partial dot(partial sums, words codes, words a) { return VPDPBUSD(sums, (vi)codes, (vi)a); }

#elif INSTRUCTION == DOTPROD
#include <arm_neon.h>

INLINE partial dot(partial sums, words codes, words a) {
  return (vi)vdotq_s32((int32x4_t)sums, (int8x16_t)codes, (int8x16_t)a);
}

#else
INLINE partial dot(partial sums, words codes, words a) {
  typedef int16_t pairs __attribute__((vector_size(4 * LANES)));
  typedef uint16_t unsigned_pairs __attribute__((vector_size(4 * LANES)));
  const pairs even = ((pairs)codes & 0xFF) * ((pairs)((unsigned_pairs)a << 8) >> 8);
  const words both = (words)(even + ((pairs)codes >> 8) * ((pairs)a >> 8));
  return sums + ((vi)(both << 16) >> 16) + ((vi)both >> 16);
}
#endif
#endif
