// What every part of the engine shares.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#define INLINE inline __attribute__((always_inline))

namespace ttc {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i32 = int32_t;
using i64 = int64_t;
using Time = double;  // cycles since the kernels started

// What unwritten memory holds: a NaN as f32 and as bf16, and a huge integer.
constexpr u32 POISON = 0x7FC57FC5;

template <class To, class From> INLINE To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}
INLINE float as_float(u32 bits) { return bit_cast<float>(bits); }
INLINE u32 as_bits(float value) { return bit_cast<u32>(value); }

template <class... Parts> std::string text(const Parts&... parts) {
    std::ostringstream out;
    (out << ... << parts);
    return out.str();
}
inline std::string hex(u64 value) { return text("0x", std::hex, value); }

// Where a processor is, and what is wrong there.
struct Site {
    int x, y, kernel;
    u32 pc;
    std::string message;
    int chip;
};

struct Fault {
    std::string title;
    std::vector<Site> sites;
};

}  // namespace ttc
