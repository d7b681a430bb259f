/* qgemm.h on pairs of int16, for CPUs with no byte dot product. */
#include "words.h"

typedef int16_t a_item;
typedef int16_t b_item;
#define A_SHIFT 0

#ifdef __SSE2__
#include "bytes.h"

INLINE words dot(words sums, words a, words b) { return sums + (words)PMADDWD((pairs)a, (pairs)b); }
#else
INLINE words dot(words sums, words a, words b) {
  const vi even = ((vi)(a << 16) >> 16) * ((vi)(b << 16) >> 16);
  const vi odd = ((vi)a >> 16) * ((vi)b >> 16);
  return sums + (words)even + (words)odd;
}
#endif

#include "qgemm.h"
