#pragma once

#include "ttc/kernel.h"

constexpr TTC_INLINE bool is_power_of_2(uint32_t n) { return n && !(n & (n - 1)); }
constexpr TTC_INLINE uint32_t align_power_of_2(uint32_t address, uint32_t alignment) { return (address + alignment - 1) & -alignment; }
constexpr TTC_INLINE uint32_t align(uint32_t address, uint32_t alignment) { return (address + alignment - 1) / alignment * alignment; }
