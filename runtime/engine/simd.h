// Tile routines are built twice on x86-64, with AVX2 and without, and chosen at run time.
#pragma once

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base.h"

namespace ttc {

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2,fma")))
// Zig's runtime answers no to __builtin_cpu_supports. The system must also save the wide registers.
__attribute__((target("xsave"))) inline bool has_avx2() {
    unsigned a, b, c, d, wanted = bit_OSXSAVE | bit_AVX | bit_FMA;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & wanted) != wanted || (__builtin_ia32_xgetbv(0) & 6) != 6) return false;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && b & bit_AVX2;
}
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
