/* qgemm.h on vpdpbusd, of AVX-VNNI or AVX-512 VNNI. It multiplies uint8 by int8. */
#include "bytes.h"

typedef uint8_t a_item;
typedef int8_t b_item;
#define A_SHIFT (A_IS_SIGNED ? 128 : 0)

INLINE words dot(words sums, words a, words b) {
  return (words)VPDPBUSD((vi)sums, (vi)a, (vi)b);
}

#include "qgemm.h"
