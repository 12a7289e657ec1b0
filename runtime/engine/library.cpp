// What the vendor links into a kernel from libgcc, libc and libm, and printing. Each routine runs
// natively, and costs the cycles that hardware/costs.py gives.
#include <cmath>
#include <limits>

#include "machine.h"

namespace ttc {
namespace {

void spend(Processor& p, double cycles) {
    p.cycles += cycles;
    p.core->counters[ESTIMATED_CYCLES] += cycles;
}

// Under the soft-float ABI a 64-bit value takes the next two registers.
template <class T> T take(Processor& p, int& next) {
    next += sizeof(T) / 4;
    if constexpr (sizeof(T) == 8) return bit_cast<T>(p.wide_arg(next - 2));
    else return bit_cast<T>(p.arg(next - 1));
}

template <class T> bool give(Processor& p, T value) {
    // Soft float gives a positive NaN, whatever the host does.
    if constexpr (std::is_floating_point_v<T>)
        if (value != value) value = std::numeric_limits<T>::quiet_NaN();
    if constexpr (sizeof(T) == 8) return p.give(bit_cast<u64>(value));
    else return p.give(bit_cast<u32>(value));
}

template <class A, class F> bool apply1(Processor& p, const Import& call, F f) {
    int next = 0;
    spend(p, call.issue);
    return give(p, f(take<A>(p, next)));
}

template <class A, class B, class F> bool apply2(Processor& p, const Import& call, F f) {
    int next = 0;
    A a = take<A>(p, next);
    spend(p, call.issue);
    return give(p, f(a, take<B>(p, next)));
}

template <class T> bool fused(Processor& p, const Import& call) {
    int next = 0;
    T a = take<T>(p, next), b = take<T>(p, next), c = take<T>(p, next);
    spend(p, call.issue);
    return give(p, std::fma(a, b, c));
}

template <class To> To saturate(double value) {
    using Limits = std::numeric_limits<To>;
    if (value != value) return std::signbit(value) ? Limits::min() : Limits::max();
    return value <= double(Limits::min()) ? Limits::min() : value >= double(Limits::max()) ? Limits::max() : To(value);
}

// The call returns its first argument, which is still in its register.
bool move_bytes(Processor& p, const Import& call, bool fill) {
    u32 size = p.arg(2);
    spend(p, call.issue + size * call.cycles[0]);
    if (!size) return true;
    const u8* from = fill ? nullptr : p.bytes(p.arg(1), size, false, call.name.c_str());
    u8* to = p.bytes(p.arg(0), size, true, call.name.c_str());
    if (fill) std::memset(to, p.arg(1), size);
    else std::memmove(to, from, size);
    p.machine->spend(size / 8);
    p.quiet += size / 8;
    return true;
}

// A kernel's text goes to the user's terminal.
char printable(u8 letter) { return (letter >= ' ' && letter <= '~') || letter == '\n' || letter == '\t' ? letter : '?'; }

std::string string_at(Processor& p, u32 address) {
    constexpr size_t MOST_LETTERS = 1024;
    std::string value;
    for (u8 letter; value.size() < MOST_LETTERS && (letter = *p.bytes(address++, 1, false, "a string"));) value += printable(letter);
    p.machine->spend(64 * value.size());
    p.quiet += 64 * value.size();
    return value;
}

void add_value(Processor& p, Printed::Value value) {
    constexpr size_t MOST_VALUES = 256;
    if (p.machine->print_values.size() == MOST_VALUES) p.fault("DPRINT is given too many values");
    p.machine->print_values.push_back(std::move(value));
}

bool print_value(Processor& p, const Import&) {
    switch (u64 bits = p.wide_arg(0); p.arg(2)) {
    case 'i': add_value(p, i64(bits)); break;
    case 'f': add_value(p, bit_cast<double>(bits)); break;
    case 's': add_value(p, string_at(p, bits)); break;
    case 'c': add_value(p, std::string(1, printable(bits))); break;
    default: add_value(p, bits);
    }
    return true;
}

// Element `index` of a tile, in the order in which it is stored.
double element_of(Processor& p, u32 tile, Format format, u32 index) {
    constexpr u32 EXPONENTS = 64;  // which come first in block float, one for each 16 elements
    auto load = [&](u32 offset, u32 size) {
        u32 value = 0;
        std::memcpy(&value, p.bytes(tile + offset, size, false, "a TileSlice"), size);
        return value;
    };
    auto block_float = [&](u32 byte) { return std::ldexp(byte & 128 ? -double(byte & 127) : byte, int(load(index / 16, 1)) - 127 - 6); };
    switch (format) {
    case Format::Float32: return as_float(load(4 * index, 4));
    case Format::Bf16: return as_float(load(2 * index, 2) << 16);
    case Format::Bfp8: return block_float(load(EXPONENTS + index, 1));
    case Format::Bfp4: return block_float(load(EXPONENTS + index / 2, 1) >> 4 * (index % 2) << 4 & 255);
    case Format::Int32: return i32(load(4 * index, 4));
    case Format::UInt32: return load(4 * index, 4);
    case Format::UInt8: return load(index, 1);
    case Format::UInt16: return load(2 * index, 2);
    default: p.fault("a TileSlice cannot show the data format ", u32(format));
    }
}

bool print_slice(Processor& p, const Import&) {
    struct {
        u8 h0, h1, hs, w0, w1, ws;
    } range;
    std::memcpy(&range, p.bytes(p.arg(2), sizeof range, false, "a SliceRange"), sizeof range);
    if (range.h1 > 32 || range.w1 > 32 || !range.hs || !range.ws) p.fault("a SliceRange must lie within 32 x 32, with steps above 0");
    Format format = Format(p.arg(1));
    std::ostringstream out;
    out.precision(is_integer(format) ? 10 : 6);
    for (u32 row = range.h0; row < range.h1; row += range.hs) {
        for (u32 column = range.w0; column < range.w1; column += range.ws) {
            u32 in_faces = (row / 16 * 2 + column / 16) * 256 + row % 16 * 16 + column % 16;
            out << element_of(p, p.arg(0), format, p.arg(4) & 1 ? in_faces : row * 32 + column) << (column + range.ws < range.w1 ? " " : "");
        }
        out << (p.arg(3) & 1 ? "\n" : row + range.hs < range.h1 ? " " : "");
    }
    p.machine->spend(1 << 16);
    p.quiet += 1 << 16;
    add_value(p, out.str());
    return true;
}

bool print(Processor& p, const Import&) {
    constexpr size_t MOST_BYTES = 1 << 24;  // of the host's memory, in a launch
    Machine& machine = *p.machine;
    p.quiet += 256;
    if (machine.printed_bytes < MOST_BYTES) {
        machine.printed.push_back({p.core->x, p.core->y, p.kernel_index, string_at(p, p.arg(0)), machine.print_values});
        machine.printed_bytes += sizeof(Printed) + machine.printed.back().format.size();
        for (const Printed::Value& value : machine.print_values)
            machine.printed_bytes += sizeof value + (std::holds_alternative<std::string>(value) ? std::get<std::string>(value).size() : 0);
    }
    machine.print_values.clear();
    return true;
}

#define ONE(name, A, expression) {name, ROUTINE { return apply1<A>(p, call, [](A a) { return expression; }); }}
#define TWO(name, A, B, expression) {name, ROUTINE { return apply2<A, B>(p, call, [](A a, B b) { return expression; }); }}
// `mode` is libgcc's name for the type.
#define SOFT_FLOAT(T, mode)                                                                         \
    TWO("__add" mode "3", T, T, a + b), TWO("__sub" mode "3", T, T, a - b),                         \
    TWO("__mul" mode "3", T, T, a * b), TWO("__div" mode "3", T, T, a / b),                         \
    TWO("__eq" mode "2", T, T, i32(a != b)), TWO("__ne" mode "2", T, T, i32(a != b)),               \
    TWO("__lt" mode "2", T, T, a < b ? -1 : i32(a != b)), TWO("__le" mode "2", T, T, a < b ? -1 : i32(a != b)), \
    TWO("__gt" mode "2", T, T, a > b ? 1 : -i32(a != b)), TWO("__ge" mode "2", T, T, a > b ? 1 : -i32(a != b)), \
    TWO("__unord" mode "2", T, T, i32(a != a || b != b)),                                           \
    ONE("__fix" mode "si", T, saturate<i32>(a)), ONE("__fixuns" mode "si", T, saturate<u32>(a)),    \
    ONE("__fix" mode "di", T, saturate<i64>(a)), ONE("__fixuns" mode "di", T, saturate<u64>(a)),    \
    ONE("__floatsi" mode, i32, T(a)), ONE("__floatunsi" mode, u32, T(a)),                           \
    ONE("__floatdi" mode, i64, T(a)), ONE("__floatundi" mode, u64, T(a))
#define MATH1(name) ONE(#name "f", float, std::name(a)), ONE(#name, double, std::name(a))
#define MATH2(name) TWO(#name "f", float, float, std::name(a, b)), TWO(#name, double, double, std::name(a, b))

const Routines routines{
    SOFT_FLOAT(float, "sf"), SOFT_FLOAT(double, "df"),
    ONE("__extendsfdf2", float, double(a)), ONE("__truncdfsf2", double, float(a)),
    TWO("__udivdi3", u64, u64, b ? a / b : ~u64(0)), TWO("__umoddi3", u64, u64, b ? a % b : a),
    TWO("__divdi3", i64, i64, b == -1 ? i64(-u64(a)) : b ? a / b : -1),
    TWO("__moddi3", i64, i64, b == -1 ? 0 : b ? a % b : a),
    TWO("__ashldi3", u64, u32, a << b % 64), TWO("__lshrdi3", u64, u32, a >> b % 64), TWO("__ashrdi3", i64, u32, a >> b % 64),
    MATH1(exp), MATH1(exp2), MATH1(expm1), MATH1(log), MATH1(log2), MATH1(log10), MATH1(log1p), MATH1(sqrt), MATH1(cbrt),
    MATH1(sin), MATH1(cos), MATH1(tan), MATH1(asin), MATH1(acos), MATH1(atan), MATH1(sinh), MATH1(cosh), MATH1(tanh),
    MATH1(asinh), MATH1(acosh), MATH1(atanh), MATH1(erf), MATH1(erfc), MATH1(lgamma), MATH1(tgamma), MATH1(floor),
    MATH1(ceil), MATH1(trunc), MATH1(round), MATH1(rint), MATH1(nearbyint),
    MATH2(pow), MATH2(atan2), MATH2(fmod), MATH2(remainder), MATH2(hypot), MATH2(fmin), MATH2(fmax), MATH2(nextafter),
    TWO("ldexpf", float, i32, std::ldexp(a, b)), TWO("ldexp", double, i32, std::ldexp(a, b)),
    {"fmaf", fused<float>}, {"fma", fused<double>},
    {"memcpy", ROUTINE { return move_bytes(p, call, false); }},
    {"memmove", ROUTINE { return move_bytes(p, call, false); }},
    {"memset", ROUTINE { return move_bytes(p, call, true); }},
    {"print_value", print_value},
    {"print_slice", print_slice},
    {"print", print},
    {"assertion_failed", ROUTINE { p.fault("an ASSERT fails"); }},
    {"unsupported", ROUTINE { p.fault("the simulator does not model ", string_at(p, p.arg(0))); }},
};

}  // namespace
}  // namespace ttc
