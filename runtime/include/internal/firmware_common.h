// What the firmware gives every hand-written kernel without its asking.
#pragma once

#include <array>
#include <cstring>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

#include "api/alignment.h"
#include "api/debug/kernel_profiler.hpp"
#include "api/kernel_thread_globals.h"
#include "dev_mem_map.h"
#include "hostdevcommon/common_values.hpp"
#include "internal/mod_div_lib.h"
#include "noc/noc_parameters.h"

#define KERNEL_BUILD

enum ProgrammableCoreType { TENSIX, ACTIVE_ETH, IDLE_ETH };

constexpr bool is_uint32_format(DataFormat format) { return format == DataFormat::UInt32; }
constexpr bool is_bfp8_b_format(DataFormat format) { return format == DataFormat::Bfp8_b; }
constexpr bool is_bfp4_b_format(DataFormat format) { return format == DataFormat::Bfp4_b; }

// There is one sub-device, and it starts at the first core.
TTC_INLINE uint8_t get_relative_logical_x() { return get_absolute_logical_x(); }
TTC_INLINE uint8_t get_relative_logical_y() { return get_absolute_logical_y(); }

uint64_t get_timestamp() TTC_NATIVE(get_timestamp);
void riscv_wait(uint32_t cycles) TTC_NATIVE(riscv_wait);

TTC_INLINE void zero_l1_buf(uint32_t* words, uint32_t bytes) {
    for (uint32_t i = 0; i < bytes / 4; i++) words[i] = 0;
}
