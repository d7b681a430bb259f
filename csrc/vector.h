/* `vf`, a vector of LANES floats, and the few operations that the kernels need on it.
 *
 * LANES is the target's widest, unless the declaration passes -DLANES. No pointer has to be
 * aligned to more than one float, and nothing here touches memory beyond the lanes it is asked for.
 */
#pragma once

#include <stdint.h>

#ifndef LANES
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#endif

/* Register tiles are arrays, which stay in registers only if every loop over them disappears. */
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")
#else /* exported models may be built with gcc, which warns if such a loop's test has `&&` */
#define UNROLL _Pragma("GCC unroll 64")
#define ROLLED _Pragma("GCC unroll 1")
#endif
/* An entry point that is not inlined reaches TVM as clang's machine code, not as IR to optimise. */
#define KERNEL __attribute__((noinline))
/* Keeps one index for all the rows of a tile; the compiler would step a pointer for each. */
#define OPAQUE(index) __asm__("" : "+r"(index))

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef vf vf_unaligned __attribute__((aligned(4), may_alias));

#if LANES == 16
#define EACH_LANE(f) \
  f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#elif LANES == 8
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#else
#define EACH_LANE(f) f(0), f(1), f(2), f(3)
#endif

INLINE int64_t min_i64(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max_i64(int64_t a, int64_t b) { return a > b ? a : b; }

/* A hint may name any address, but C allows no pointer far outside its array. */
INLINE void prefetch_at(const float *base, int64_t offset) {
  __builtin_prefetch((const void *)((uintptr_t)base + offset * sizeof(float)));
}

INLINE vf vf_load(const float *p) { return *(const vf_unaligned *)p; }
INLINE void vf_store(float *p, vf v) { *(vf_unaligned *)p = v; }

#define LANE_ZERO(lane) 0
INLINE vf vf_splat(float x) {
  return __builtin_shufflevector((vf){x}, (vf){x}, EACH_LANE(LANE_ZERO));
}

INLINE vf vf_select(vi mask, vf yes, vf no) { return (vf)((mask & (vi)yes) | (~mask & (vi)no)); }

/* Both keep a NaN in `v`, and are one instruction on x86. */
INLINE vf vf_min(vf v, vf limit) { return vf_select(limit < v, limit, v); }
INLINE vf vf_max(vf v, vf limit) { return vf_select(limit > v, limit, v); }
INLINE vf vf_clamp(vf v, float low, float high) {
  return vf_min(vf_max(v, vf_splat(low)), vf_splat(high));
}

/* All ones in the first n lanes. */
#define LANE_NUMBER(lane) lane
INLINE vi vi_first(int64_t n) { return (vi){EACH_LANE(LANE_NUMBER)} < (int32_t)n; }

/* The partial forms take any n that fits an int32: none if n <= 0, all lanes if n >= LANES.
 * Lanes that are not loaded are zero. */
#if LANES == 16 && defined(__AVX512F__)
INLINE uint16_t first_bits(int64_t n) { return (1u << min_i64(max_i64(n, 0), LANES)) - 1; }
INLINE vf vf_load_partial(const float *p, int64_t n) {
  return __builtin_ia32_loadups512_mask(p, (vf){0}, first_bits(n));
}
INLINE void vf_store_partial(float *p, vf v, int64_t n) {
  __builtin_ia32_storeups512_mask(p, v, first_bits(n));
}
#elif LANES == 8 && defined(__AVX__)
INLINE vf vf_load_partial(const float *p, int64_t n) {
  return __builtin_ia32_maskloadps256((const vf *)p, vi_first(n));
}
INLINE void vf_store_partial(float *p, vf v, int64_t n) {
  __builtin_ia32_maskstoreps256((vf *)p, vi_first(n), v);
}
#else
INLINE vf vf_load_partial(const float *p, int64_t n) {
  if (n >= LANES) return vf_load(p);
  vf v = {0};
  UNROLL for (int lane = 0; lane < LANES - 1; lane++) if (lane < n) v[lane] = p[lane];
  return v;
}
INLINE void vf_store_partial(float *p, vf v, int64_t n) {
  if (n >= LANES) return vf_store(p, v);
  UNROLL for (int lane = 0; lane < LANES - 1; lane++) if (lane < n) p[lane] = v[lane];
}
#endif

/* For an n that is usually LANES or more: some CPUs take many cycles over a masked move. */
INLINE vf vf_load_upto(const float *p, int64_t n) {
  return __builtin_expect(n >= LANES, 1) ? vf_load(p) : vf_load_partial(p, n);
}
INLINE void vf_store_upto(float *p, vf v, int64_t n) {
  if (__builtin_expect(n >= LANES, 1)) vf_store(p, v);
  else if (n > 0) vf_store_partial(p, v, n);
}
