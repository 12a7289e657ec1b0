// The coarse forms whose error is large enough to show in bf16, and so must have the chip's shape.
// The figures are those that ttnn 0.81.1 loads into the SFPU.
#pragma once

#include <cmath>

#include "sfpu.h"

namespace ttc::sfpu {

// Schraudolph's: a line in x, read as the exponent and 8 bits of a float.
// Unclamped it is signed, so it goes negative below -88 and stops growing at 0.72.
INLINE u32 coarse_exp(float x, float scale, bool clamps) {
    float slope = 256 * 1.4426950408889634f * scale;
    float y = double(clamps ? std::max(x, -88.5f / scale) : x) * slope + 32500.818359375f;
    u32 steps = std::min(clamps ? 65535.0f : 32767.0f, std::fabs(y) + 0.5f);
    return y != y || steps >= 0xFF00 ? POISON : flushed(steps << 15 | (clamps ? 0 : as_bits(y) & SIGN));
}

// The form for bf16: a parabola for 2 to the power of the fraction, under the whole part as exponent.
INLINE float short_exp(float x, float intercept) {
    float y = double(x) * 1.442695f + 127;
    u32 fixed = i32((y > 0 ? std::min(y, 255.0f) : 0) * 0x1p23f);
    double fraction = fixed & 0x7FFFFF;
    float parabola = float(fraction * 4.79175014e-15f + 7.83963549e-8f) * fraction + intercept;
    return x != x ? x : as_float(bf16_ties_away(plain((fixed & INFINITE) | (as_bits(parabola) & 0x7FFFFF))));
}

// Blackhole's SFPARECIP: the reciprocal of the middle of one of 128 intervals, to 8 bits.
INLINE float coarse_reciprocal(float x) {
    u32 bits = as_bits(x), exponent = bits >> 23 & 255, mantissa = u32(32768 / (128.5f + (bits >> 16 & 127)) + 0.5f) & 127;
    return as_float((bits & SIGN) | (exponent == 0 ? INFINITE : exponent >= 253 ? 0 : (253 - exponent) << 23 | mantissa << 16));
}

// Wormhole's: a parabola in the mantissa, and one step of Newton's method.
INLINE float refined_reciprocal(float x) {
    double mantissa = as_float((as_bits(x) & 0x7FFFFF) | as_bits(1.0f));
    float guess = 2.1212125f - mantissa * float(1.4545460f - mantissa * 0.3232325f), rest = 1 - mantissa * guess;
    return float(guess + double(guess) * rest) * reciprocal(as_float(as_bits(x) & (SIGN | INFINITE)));
}

// A guess from the bits, and one step of Newton's kind.
INLINE float coarse_root(float x, bool inverse) {
    float guess = as_float(0x5F0B3892 - (as_bits(x) >> 1)), root = x * guess, step = 1.89099014875f - double(guess) * root;
    return !(x > 0 && x < INFINITY) ? (inverse ? 1 / std::sqrt(std::fabs(x) == 0 ? 0 : x) : std::sqrt(x)) : (inverse ? guess : root) * step;
}

struct Line {
    float from, slope, intercept;
};

template <size_t count> INLINE float piecewise(float x, const Line (&lines)[count]) {
    float size = std::fabs(x), slope = 0, intercept = 0;
    for (const Line& line : lines) slope = size < line.from ? slope : line.slope, intercept = size < line.from ? intercept : line.intercept;
    return double(slope) * size + intercept;
}

INLINE float coarse_tanh(float x) {
    constexpr Line LINES[] = {{0, 0.96191406f, 0}, {0.5f, 0.57617188f, 0.19287109f}, {1, 0.28710938f, 0.48193359f},
                              {1.5f, 0.09643555f, 0.76806641f}, {2, 0.0390625f, 0.8828125f}, {3, 0, 1}};
    return std::copysign(piecewise(x, LINES), x);
}

INLINE float coarse_sigmoid(float x) {
    constexpr Line LINES[] = {{0, 0.2265625f, 0}, {1, 0.265625f, -0.046875f}, {2, 0, 0.5f}};
    return std::copysign(piecewise(x, LINES), x) + 0.5f;
}

INLINE float coarse_gelu(float x) {
    constexpr Line LINES[] = {{0, 0.1928f, -0.00010443f}, {0.5f, 0.4939f, -0.1604f}, {1, 0.6188f, -0.2795f},
                              {1.5f, 0.6099f, -0.2635f}, {2, 0.5402f, -0.1194f}, {3, 0.5f, 0}};
    return piecewise(x, LINES) + x / 2;
}

}  // namespace ttc::sfpu
