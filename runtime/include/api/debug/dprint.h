// DPRINT("x is {}\n", x) prints on the host when the launch ends.
#pragma once

#include "ttc/kernel.h"

namespace ttc {
void print_value(uint64_t bits, char kind) TTC_NATIVE(print_value);
void print(const char* format) TTC_NATIVE(print);

template <class T> TTC_INLINE void print_one(T value) {
    if constexpr (__is_floating_point(T)) print_value(__builtin_bit_cast(uint64_t, double(value)), 'f');
    else if constexpr (__is_same(T, const char*) || __is_same(T, char*)) print_value(uintptr_t(value), 's');
    else if constexpr (__is_same(T, char)) print_value(value, 'c');
    else if constexpr (__is_class(T)) value.print();
    else if constexpr (__is_pointer(T)) print_value(uintptr_t(value), 'u');
    else print_value(uint64_t(value), __is_signed(T) ? 'i' : 'u');
}
template <class... T> TTC_INLINE void print_all(const char* format, T... values) {
    (print_one(values), ...);
    print(format);
}
}  // namespace ttc

struct bf16_t {
    TTC_INLINE explicit bf16_t(uint16_t bits) : bits(bits) {}
    TTC_INLINE void print() const { ttc::print_one(__builtin_bit_cast(float, uint32_t(bits) << 16)); }
    uint16_t bits;
};

#ifdef FORCE_DPRINT_OFF
#define DPRINT(...) void()
#else
// As on the chip, formats take none of the kernel's static data.
#define DPRINT(format, ...)                                                          \
    do {                                                                             \
        __attribute__((section(".formats"))) static const char ttc_format[] = format; \
        ttc::print_all(ttc_format, ##__VA_ARGS__);                                   \
    } while (0)
#endif
#define DEVICE_PRINT DPRINT

#ifdef COMPILE_FOR_TRISC
#define DPRINT_UNPACK DPRINT
#define DPRINT_MATH DPRINT
#define DPRINT_PACK DPRINT
#else
#define DPRINT_UNPACK(...)
#define DPRINT_MATH(...)
#define DPRINT_PACK(...)
#endif

#ifdef COMPILE_FOR_BRISC
#define DPRINT_DATA0 DPRINT
#else
#define DPRINT_DATA0(...)
#endif
#ifdef COMPILE_FOR_NCRISC
#define DPRINT_DATA1 DPRINT
#else
#define DPRINT_DATA1(...)
#endif

#ifdef TTC_HOSTED
#include "api/debug/dprint_tile.h"
#endif
