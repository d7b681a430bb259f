/* A vector of 32-bit words. They are unsigned because partial sums may wrap, and wrap back. */
#pragma once

#include "../vector.h"

typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef words words_unaligned __attribute__((aligned(1), may_alias));

INLINE words load_words(const void *p) { return *(const words_unaligned *)p; }
INLINE void store_words(void *p, words x) { *(words_unaligned *)p = x; }
INLINE words splat_word(uint32_t x) { return (words){0} + x; }
