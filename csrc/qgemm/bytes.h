/* x86's products of bytes and of 16-bit pairs.
 *
 * <immintrin.h> has one name for both compilers, but takes longer to read than all the rest.
 */
#pragma once

#include "words.h"

typedef char bytes __attribute__((vector_size(4 * LANES)));
typedef int16_t pairs __attribute__((vector_size(4 * LANES)));

#if LANES == 16 && defined(__clang__)
#define PMADDUBSW __builtin_ia32_pmaddubsw512
#define PMADDWD __builtin_ia32_pmaddwd512
#define VPDPBUSD __builtin_ia32_vpdpbusd512
#elif LANES == 16
#define PMADDUBSW(a, b) __builtin_ia32_pmaddubsw512_mask(a, b, (pairs){0}, -1)
#define PMADDWD(a, b) __builtin_ia32_pmaddwd512_mask(a, b, (vi){0}, -1)
#define VPDPBUSD __builtin_ia32_vpdpbusd_v16si
#elif LANES == 8
#define PMADDUBSW __builtin_ia32_pmaddubsw256
#define PMADDWD __builtin_ia32_pmaddwd256
#ifdef __clang__
#define VPDPBUSD __builtin_ia32_vpdpbusd256
#else
#define VPDPBUSD __builtin_ia32_vpdpbusd_v8si
#endif
#else
#define PMADDWD __builtin_ia32_pmaddwd128
#endif

#ifdef PMADDUBSW
INLINE pairs byte_pairs(words unsigned_bytes, words signed_bytes) {
  return PMADDUBSW((bytes)unsigned_bytes, (bytes)signed_bytes);
}

/* The sum of each word's two halves. */
INLINE words widened(pairs x) { return (words)PMADDWD(x, (pairs){0} + 1); }
#endif
