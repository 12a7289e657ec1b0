// What the SFPU's functions share.
#pragma once

#include <unordered_map>

#include "nans.h"

namespace ttc::sfpu {

using Call = const SfpuCall&;
using Problem = const char*;

INLINE float input(u32 bits) { return as_float(flushed(bits)); }
INLINE u32 output(float value) { return value != value && as_bits(value) != POISON ? QUIET_NAN : flushed(as_bits(value)); }
// Where the chip's result means nothing.
INLINE float garbage() { return as_float(POISON); }
// The order in which the chip compares floats: -NaN is the least and +NaN the greatest.
INLINE i32 rank(u32 bits) { return bits & SIGN ? ~bits ^ SIGN : bits; }

// The chip multiplies by adding a product to +0.
INLINE float times(float a, float b) { return input(as_bits(a * b)) + 0.0f; }
INLINE float reciprocal(float x) { return x != x ? as_float(as_bits(x) & SIGN) : input(as_bits(1 / x)); }

// The chip picks column 0 by multiplying the others by zero.
INLINE u32 first_of_row(const Tile& tile, int row) {
    u32 first = tile.at(row, 0);
    for (int column = 1; column < SIDE; column++)
        if ((tile.at(row, column) & INFINITE) == INFINITE) first = QUIET_NAN;
    return first;
}

inline bool is_narrow(Call call) { return !call.dst32 || call.options & NARROW; }

// Wormhole loads integers as a sign and a magnitude, which cannot be -2^31.
inline bool divides(Call call, u32 x, u32 y) { return y && !(call.options & WORMHOLE && (x == SIGN || y == SIGN)); }

Problem narrow(Call call, ShortTile& tile, bool truncate = false);
float power(float base, float exponent);

#define FUNCTION [](Call call) -> Problem
using Functions = std::unordered_map<std::string, SfpuFunction>;
extern const Functions WITHOUT_OPS;

}  // namespace ttc::sfpu
