#pragma once

#include "ttc/kernel.h"

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define HUGE_VAL __builtin_inf()
#define M_E 2.718281828459045
#define M_LN2 0.6931471805599453
#define M_PI 3.141592653589793
#define M_SQRT2 1.4142135623730951

#define TTC_ONE(name)                                               \
    extern "C" float name##f(float);                                \
    extern "C" double name(double);                                 \
    TTC_INLINE float name(float x) { return name##f(x); }           \
    namespace std { using ::name, ::name##f; }
#define TTC_TWO(name)                                                    \
    extern "C" float name##f(float, float);                              \
    extern "C" double name(double, double);                              \
    TTC_INLINE float name(float x, float y) { return name##f(x, y); }    \
    namespace std { using ::name, ::name##f; }
#define TTC_TEST(name)                                                   \
    TTC_INLINE bool name(float x) { return __builtin_##name(x); }        \
    TTC_INLINE bool name(double x) { return __builtin_##name(x); }       \
    namespace std { using ::name; }

TTC_ONE(exp) TTC_ONE(exp2) TTC_ONE(expm1) TTC_ONE(log) TTC_ONE(log2) TTC_ONE(log10) TTC_ONE(log1p)
TTC_ONE(sqrt) TTC_ONE(cbrt) TTC_ONE(sin) TTC_ONE(cos) TTC_ONE(tan) TTC_ONE(asin) TTC_ONE(acos) TTC_ONE(atan)
TTC_ONE(sinh) TTC_ONE(cosh) TTC_ONE(tanh) TTC_ONE(asinh) TTC_ONE(acosh) TTC_ONE(atanh) TTC_ONE(erf) TTC_ONE(erfc)
TTC_ONE(lgamma) TTC_ONE(tgamma) TTC_ONE(floor) TTC_ONE(ceil) TTC_ONE(trunc) TTC_ONE(round) TTC_ONE(rint)
TTC_ONE(nearbyint) TTC_ONE(fabs)
TTC_TWO(pow) TTC_TWO(atan2) TTC_TWO(fmod) TTC_TWO(remainder) TTC_TWO(hypot) TTC_TWO(fmin) TTC_TWO(fmax)
TTC_TWO(nextafter) TTC_TWO(copysign)
TTC_TEST(isnan) TTC_TEST(isinf) TTC_TEST(isfinite) TTC_TEST(signbit)
#undef TTC_ONE
#undef TTC_TWO
#undef TTC_TEST

extern "C" float fmaf(float, float, float), ldexpf(float, int);
extern "C" double fma(double, double, double), ldexp(double, int);
TTC_INLINE float fma(float x, float y, float z) { return fmaf(x, y, z); }
TTC_INLINE float ldexp(float x, int power) { return ldexpf(x, power); }
template <class T> constexpr TTC_INLINE T abs(T x) {
    if constexpr (__is_floating_point(T)) return fabs(x);
    else return x < 0 ? -x : x;
}
namespace std { using ::fma, ::fmaf, ::ldexp, ::ldexpf, ::abs; }
