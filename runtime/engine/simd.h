// Tile routines are built twice on x86-64, with AVX2 and without, and chosen at run time.
#pragma once

#include "base.h"

namespace ttc {

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2,fma")))
inline bool has_avx2() { return __builtin_cpu_init(), __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
#else
#define AVX2
inline bool has_avx2() { return false; }
#endif

inline bool use_avx2 = has_avx2();

template <auto portable, auto wide> struct Builds;
template <class R, class... Args, R (*portable)(Args...), R (*wide)(Args...)> struct Builds<portable, wide> {
    AVX2 __attribute__((flatten, noinline)) static R with_avx2(Args... args) { return wide(args...); }
    __attribute__((flatten, noinline)) static R without(Args... args) { return portable(args...); }
    static R choose(Args... args) { return use_avx2 ? with_avx2(args...) : without(args...); }
};

// `simd<f>(...)` calls the build of `f` that suits the CPU. Both builds must give the same bits.
template <auto portable, auto wide = portable> constexpr auto simd = Builds<portable, wide>::choose;

}  // namespace ttc
