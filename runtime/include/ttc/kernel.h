// What every kernel sees. A function marked TTC_NATIVE is a routine of the engine.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

// With no debug information of its own, a wrapper's code belongs to the line that calls it.
#define TTC_INLINE inline __attribute__((always_inline, nodebug))
#define TTC_NATIVE(name) __asm__(#name) __attribute__((nomerge))

#define FORCE_INLINE inline __attribute__((always_inline))
#define ALWI FORCE_INLINE
#define tt_l1_ptr
#define tt_reg_ptr
#define WAYPOINT(name)
#define DeviceZoneScopedN(name)
#define ASSERT(condition, ...) ((condition) ? void() : ttc::assertion_failed())

using uint = unsigned int;

namespace ttc {
[[noreturn]] void assertion_failed() TTC_NATIVE(assertion_failed);
[[noreturn]] void unsupported(const char* what) TTC_NATIVE(unsupported);
uint32_t arg(int index) TTC_NATIVE(get_arg_val);
uint32_t common_arg(int index) TTC_NATIVE(get_common_arg_val);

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

#ifdef TTC_NAMED_ARGS
struct NamedArg {
    const char* name;
    uint32_t value;
};
constexpr NamedArg named_args[] = {TTC_NAMED_ARGS{"", 0}};
constexpr uint32_t named_arg(const char* name) {
    for (const NamedArg& arg : named_args)
        if (__builtin_strcmp(arg.name, name) == 0) return arg.value;
    unsupported("a compile-time argument that the kernel was not given");
}
#define get_named_compile_time_arg_val(name) ([] { constexpr uint32_t value = ttc::named_arg(name); return value; }())
#endif
}  // namespace ttc

#define get_compile_time_arg_val(index) (ttc::CompileTimeArgs::at<(index)>)

enum class DataFormat : uint8_t {
    Float32 = 0, Float16 = 1, Bfp8 = 2, Bfp4 = 3, Tf32 = 4, Float16_b = 5, Bfp8_b = 6, Bfp4_b = 7,
    Int32 = 8, UInt16 = 9, Int8 = 14, UInt32 = 24, UInt8 = 30, Invalid = 255,
};

namespace tt {
#define TTC_TEN(tens) c_##tens##0, c_##tens##1, c_##tens##2, c_##tens##3, c_##tens##4, \
                      c_##tens##5, c_##tens##6, c_##tens##7, c_##tens##8, c_##tens##9
enum CBIndex : uint8_t { TTC_TEN(), TTC_TEN(1), TTC_TEN(2), TTC_TEN(3), TTC_TEN(4), TTC_TEN(5), c_60, c_61, c_62, c_63 };
#undef TTC_TEN
}  // namespace tt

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
