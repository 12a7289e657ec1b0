// clang turns a division by a constant into a product by itself.
#pragma once

#include "ttc/kernel.h"

TTC_INLINE uint32_t mulsi3(uint32_t a, uint32_t b) { return a * b; }
template <uint32_t divisor> TTC_INLINE uint32_t udivsi3_const_divisor(uint32_t n) { return n / divisor; }
template <uint32_t divisor> TTC_INLINE uint32_t umodsi3_const_divisor(uint32_t n) { return n % divisor; }
