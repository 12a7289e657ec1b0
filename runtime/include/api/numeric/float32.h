// f32 on a RISC-V, as its bits.
#pragma once

#include "ttc/kernel.h"

inline constexpr uint32_t NEG_INF_FLOAT32 = 0xFF800000, POS_INF_FLOAT32 = 0x7F800000, NAN_FLOAT32 = 0x7FFFFFFF;
inline constexpr uint32_t FLOAT32_SIGN_MASK = 0x80000000, FLOAT32_EXPONENT_MASK = 0x7F800000, FLOAT32_MANTISSA_MASK = 0x7FFFFF;
inline constexpr uint32_t FLOAT32_MAGNITUDE_MASK = 0x7FFFFFFF;

// As IEEE 754 compares: a NaN is in no order, and the zeros are equal.
TTC_INLINE bool float32_greater(uint32_t a, uint32_t b) {
    uint32_t larger = std::max(a & FLOAT32_MAGNITUDE_MASK, b & FLOAT32_MAGNITUDE_MASK);
    if (larger == 0 || larger > POS_INF_FLOAT32) return false;
    return (a | b) & FLOAT32_SIGN_MASK ? a < b : a > b;
}
