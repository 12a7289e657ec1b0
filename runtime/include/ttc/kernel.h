// What every kernel sees. A function marked TTC_NATIVE is a routine of the engine.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "hostdevcommon/kernel_structs.h"

// With no debug information of its own, a wrapper's code belongs to the line that calls it.
#define TTC_INLINE inline __attribute__((always_inline, nodebug))
#define TTC_NATIVE(name) __asm__(#name) __attribute__((nomerge))
// A routine that stands for a load. The vendor's compiler would drop it where its value is unused.
#ifdef TTC_HOSTED
#define TTC_LOAD(name) TTC_NATIVE(name) __attribute__((pure))
#else
#define TTC_LOAD TTC_NATIVE
#endif

#define FORCE_INLINE inline __attribute__((always_inline))
#define ALWI FORCE_INLINE
#define tt_l1_ptr
#define tt_reg_ptr
#define WAYPOINT(name)
#define DeviceZoneScopedN(name)
#ifdef FORCE_WATCHER_OFF
#define ASSERT_ENABLED 0
#define ASSERT(condition, ...) void(sizeof(!(condition)))
#else
#define ASSERT_ENABLED 1
#define ASSERT(condition, ...) ((condition) ? void() : ttc::assertion_failed())
#endif

using uint = unsigned int;

namespace ttc {
[[noreturn]] void assertion_failed() TTC_NATIVE(assertion_failed);
[[noreturn]] void unsupported(const char* what) TTC_NATIVE(unsupported);
uint32_t arg(int index) TTC_LOAD(get_arg_val);
uint32_t common_arg(int index) TTC_LOAD(get_common_arg_val);

#ifndef KERNEL_COMPILE_TIME_ARGS
#define KERNEL_COMPILE_TIME_ARGS
#endif
template <uint32_t index, uint32_t... values> constexpr uint32_t compile_time_arg() {
    static_assert(index < sizeof...(values), "the kernel was not given this compile-time argument");
    constexpr uint32_t all[] = {values..., 0};
    return all[index];
}
template <uint32_t... values> struct Arguments {
    template <uint32_t index> static constexpr uint32_t at = compile_time_arg<index, values...>();
};
using CompileTimeArgs = Arguments<KERNEL_COMPILE_TIME_ARGS>;
}  // namespace ttc

#define get_compile_time_arg_val(index) (ttc::CompileTimeArgs::at<(index)>)

enum class DataFormat : uint8_t {
    Float32 = 0, Float16 = 1, Bfp8 = 2, Bfp4 = 3, Tf32 = 4, Float16_b = 5, Bfp8_b = 6, Bfp4_b = 7,
    Int32 = 8, UInt16 = 9, Lf8 = 10, Bfp2 = 11, Int8 = 14, Bfp2_b = 15, UInt32 = 24, Fp8_e4m3 = 26,
    UInt8 = 30, Invalid = 255,
};

void kernel_main() __asm__("kernel_main");

template <class T> TTC_INLINE T get_arg_val(int index) { return __builtin_bit_cast(T, ttc::arg(index)); }
template <class T> TTC_INLINE T get_common_arg_val(int index) { return __builtin_bit_cast(T, ttc::common_arg(index)); }
uint32_t get_arg_addr(int index) TTC_NATIVE(get_arg_addr);
uint32_t get_common_arg_addr(int index) TTC_NATIVE(get_common_arg_addr);
uint8_t get_absolute_logical_x() TTC_NATIVE(get_absolute_logical_x);
uint8_t get_absolute_logical_y() TTC_NATIVE(get_absolute_logical_y);
uint32_t get_timestamp_32b() TTC_NATIVE(get_timestamp_32b);

void cb_reserve_back(uint32_t cb, uint32_t pages) TTC_NATIVE(cb_reserve_back);
void cb_push_back(uint32_t cb, uint32_t pages) TTC_NATIVE(cb_push_back);
void cb_wait_front(uint32_t cb, uint32_t pages) TTC_NATIVE(cb_wait_front);
void cb_pop_front(uint32_t cb, uint32_t pages) TTC_NATIVE(cb_pop_front);

TTC_INLINE void invalidate_l1_cache() { __asm__ volatile("" ::: "memory"); }

#ifdef TTC_HOSTED
#include "api/compile_time_args.h"
#include "internal/firmware_common.h"
#ifdef COMPILE_FOR_TRISC
// One build stands for the three that the vendor makes, one for each thread.
#define TRISC_UNPACK
#define TRISC_MATH
#define TRISC_PACK
#define UCK_CHLKC_UNPACK
#define UCK_CHLKC_MATH
#define UCK_CHLKC_PACK
#endif
#endif
