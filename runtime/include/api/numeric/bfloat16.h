// bf16 on a RISC-V, as its bits.
#pragma once

#include "ttc/kernel.h"

inline constexpr uint16_t NEG_INF_BFLOAT16 = 0xFF80, POS_INF_BFLOAT16 = 0x7F80, NAN_BFLOAT16 = 0x7FFF;
inline constexpr uint16_t BFLOAT16_SIGN_MASK = 0x8000, BFLOAT16_EXPONENT_MASK = 0x7F80, BFLOAT16_MANTISSA_MASK = 0x7F;
inline constexpr uint16_t BFLOAT16_MAGNITUDE_MASK = 0x7FFF;

TTC_INLINE float bf16_to_fp32(uint16_t bits) { return __builtin_bit_cast(float, uint32_t(bits) << 16); }
TTC_INLINE uint16_t fp32_to_bf16_truncate(float value) { return __builtin_bit_cast(uint32_t, value) >> 16; }
// To the nearest, and a tie to the even one.
TTC_INLINE uint16_t fp32_to_bf16(float value) {
    uint32_t bits = __builtin_bit_cast(uint32_t, value);
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

struct FloatBits {
    TTC_INLINE explicit FloatBits(float value) : high16(fp32_to_bf16_truncate(value)), low16(__builtin_bit_cast(uint32_t, value)) {}
    uint16_t high16, low16;
};

// By sign and magnitude, so 0 is above -0, and a NaN is beyond the infinity of its sign.
TTC_INLINE bool bfloat16_greater(uint16_t a, uint16_t b) { return (a | b) & BFLOAT16_SIGN_MASK ? a < b : a > b; }
