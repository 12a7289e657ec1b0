// The vector unit. Its functions are computed to f32 accuracy, not by the chip's polynomials, but
// they lose NaN, flush denormals and fail outside their range where the chip's do.
#include <cmath>

#include "sfpu_coarse.h"
#include "simd.h"

namespace ttc::sfpu {
namespace {

template <int arity, class F> void apply(Call call, F f) {
    const u32 *a = call.slots[0]->bits, *b = call.slots[1]->bits, *c = call.slots[2]->bits;
    Tile result;
    for (int i = 0; i < ELEMENTS; i++) {
        if constexpr (arity == 1) result.bits[i] = f(a[i]);
        else if constexpr (arity == 2) result.bits[i] = f(a[i], b[i]);
        else result.bits[i] = f(a[i], b[i], c[i]);
    }
    std::copy_n(result.bits, ELEMENTS, call.slots[arity == 1 ? 0 : arity]->bits);
}

// Unary calls work in place. The others write to their last slot.
template <int arity, class F> Problem raw(Call call, F f) {
    if (arity == 2) call.slots[2]->undefined = call.slots[0]->undefined | call.slots[1]->undefined;
    return simd<apply<arity, F>>(call, f), nullptr;
}

// For a function that should give NaN wherever it is given one, and does not always.
template <int arity, class F> Problem lossy(Call call, F run) {
    if (!*call.watch) return run();
    Lanes given = arity == 1 ? nans_of(*call.slots[0]) : nans_of(*call.slots[0]) | nans_of(*call.slots[1]);
    Problem problem = run();
    ShortTile& result = *call.slots[arity == 1 ? 0 : arity];
    if (given) call.watch->lose(given.without(nans_of(result)), result);
    return problem;
}

// Rounding to bf16 turns NaN into infinity.
void to_bf16(Tile& tile, bool truncate) {
    for (u32& bits : tile.bits) bits = truncate ? bits & 0xFFFF0000 : bf16_ties_even(plain(bits));
}

template <class F> void apply_to_rows(ShortTile& tile, F f) {
    tile.shorten();
    tile.each_index([&](size_t i) { tile.bits[i] = output(f(input(tile.bits[i]))); });
    tile.lengthen(SIDE);
}

// These are the costly ones, so rows of padding are worked out once.
template <class F> Problem unary(Call call, F f) {
    simd<apply_to_rows<F>>(*call.slots[0], f);
    return narrow(call, *call.slots[0]);
}

// Wormhole's arithmetic keeps the sign of a NaN, which then steers the routines for bf16.
template <class F> Problem by_sign_of_nan(Call call, F f, float positive, float negative) {
    if (!(call.options & WORMHOLE) || !is_narrow(call)) return unary(call, f);
    auto steered = [=](float x) { return x == x ? f(x) : std::signbit(x) ? negative : positive; };
    return lossy<1>(call, [&] { return unary(call, steered); });
}

template <class F> Problem binary(Call call, F f, bool truncate = false) {
    raw<2>(call, [f](u32 a, u32 b) { return output(f(input(a), input(b))); });
    return narrow(call, *call.slots[2], truncate);
}

// Any other coarse form keeps `bits` bits: about the size of the chip's error, though not its shape.
Problem coarsen(Call call, bool coarse, int bits) {
    u32 unit = 1 << (24 - bits);
    if (coarse) raw<1>(call, [unit](u32 a) { return is_nan(a) ? a : (a + unit / 2) & -unit; });
    return nullptr;
}

template <class F> Problem approximable(Call call, int bits, F f) {
    unary(call, f);
    return coarsen(call, call.options & APPROXIMATE, bits);
}

// These store their result without rounding it.
template <class F> Problem coarse(Call call, F f) {
    lossy<1>(call, [&] { return raw<1>(call, [f](u32 a) { return output(f(input(a))); }); });
    return call.dst32 ? nullptr : narrow(call, *call.slots[0], true);
}

// Branch-free and in doubles, so that it vectorizes and rounds once.
INLINE double exponential(double x) {
    constexpr double ROUND = 0x1.8p52, LN2 = 0.6931471805599453;
    x = x < -200 ? -200 : x > 200 ? 200 : x;
    double shifted = x * (1 / LN2) + ROUND, r = x - (shifted - ROUND) * LN2, sum = 1.0 / 362880;
    for (double term : {1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1.0, 1.0}) sum = sum * r + term;
    return sum * bit_cast<double>((bit_cast<u64>(shifted) + 1023) << 52);
}

INLINE float hyperbolic_tangent(float x) {
    double e = exponential(2.0 * x);
    float general = (e - 1) / (e + 1);
    return std::fabs(x) < 0x1p-12f ? x : general;
}

INLINE float logistic(float x) {
    float value = 1 / (1 + exponential(-x));
    return x != x ? 0 : value;
}

// The chip divides the smaller side by the larger with a reciprocal, which may flush.
u32 angle(u32 y_bits, u32 x_bits) {
    float y = input(y_bits), x = input(x_bits), larger = std::max(std::fabs(x), std::fabs(y));
    if (x == 0 && y == 0 && (x_bits | y_bits) << 1) return POISON;
    return std::isfinite(larger) && larger > 0x1p126f ? POISON : output(std::atan2(y, x));
}

// Roots see the sign and exponent of a denormal.
template <class F> Problem root(Call call, u32 of_denormal, F f) {
    raw<1>(call, [=](u32 a) { return flushed(a) == a ? output(f(as_float(a))) : a & SIGN ? QUIET_NAN : of_denormal; });
    return narrow(call, *call.slots[0]);
}

template <class F> Problem periodic(Call call, F f) {
    return unary(call, [f](float x) { return std::fabs(x) > 0x1p17f ? garbage() : f(x); });
}

template <class F> Problem rounding(Call call, F f) {
    return raw<1>(call, [f](u32 a) { return is_nan(a) ? a : as_bits(f(as_float(a))); });
}

template <class F> Problem float_test(Call call, F f) {
    return raw<1>(call, [f](u32 a) { return as_bits(f(as_float(a)) ? 1.0f : 0.0f); });
}

template <class F> Problem float_relation(Call call, F f) {
    return raw<2>(call, [f](u32 a, u32 b) { return as_bits(f(input(a), input(b)) ? 1.0f : 0.0f); });
}

template <class F> Problem integer_relation(Call call, F f) {
    u32 bias = Format(call.option(0)) == Format::Int32 ? SIGN : 0;
    return raw<2>(call, [f, bias](u32 a, u32 b) { return u32(f(a ^ bias, b ^ bias)); });
}

INLINE u32 shift_left(u32 a, u32 by) { return by < 32 ? a << by % 32 : 0; }
INLINE u32 shift_right(u32 a, u32 by, bool arithmetic) {
    return by >= 32 ? 0 : arithmetic ? u32(i32(a) >> by % 32) : a >> by % 32;
}
bool is_signed(Call call) { return Format(call.option(0)) == Format::Int32; }

Problem fill(Call call, u32 bits) {
    std::fill_n(call.slots[0]->bits, ELEMENTS, bits);
    call.slots[0]->undefined = {};
    return nullptr;
}

Problem fill_float(Call call) {
    fill(call, flushed(call.scalar));
    return narrow(call, *call.slots[0], true);
}

template <class F> Problem broadcast(Call call, bool rows, F f) {
    ShortTile spread;
    const ShortTile& from = *call.slots[1];
    spread.undefined = rows ? from.undefined.spread_row() : from.undefined.spread_column();
    for (int row = 0; row < SIDE; row++) {
        u32 first = rows ? 0 : first_of_row(from, row);
        for (int half = 0; half < SIDE; half += FACE) {
            if (rows) std::copy_n(from.bits + Tile::index(0, half), FACE, &spread.at(row, half));
            else std::fill_n(&spread.at(row, half), FACE, first);
        }
    }
    return binary({{call.slots[0], &spread, call.slots[0]}, 0, 0, call.dst32, call.watch}, f, true);
}

// The result is in row 0 or column 0. The rest of the tile holds partial results on the chip.
Problem reduce(Call call) {
    enum { SUM, AVG, MAX, MIN };
    u32 pool = call.option(0);
    Format format = Format(call.option(1));
    bool integer = is_integer(format), along_rows = call.option(2) == 0;
    if (call.option(2) > 1) return "reduces rows or columns, not whole tiles";
    ShortTile& tile = *call.slots[0];
    // A NaN of the wrong sign loses every comparison.
    if (u32 losing = pool == MAX ? SIGN : 0; pool >= MAX && !integer && *call.watch) {
        Lanes lost = nans_of_sign(tile, losing).without(tile.undefined);
        if (call.watch->keeps) lost.fill(tile, QUIET_NAN | (losing ^ SIGN));
        else call.watch->lose(lost, tile);
    }
    if (along_rows) transpose(tile);
    u32 bias = format == Format::Int32 ? 0 : SIGN;
    auto fold = [&](auto combine) {
        for (int rows = SIDE / 2; rows; rows /= 2)
            for (int row = 0; row < rows; row++)
                for (int half = 0; half < SIDE; half += FACE) {
                    u32 *into = &tile.at(row, half), *from = &tile.at(row + rows, half);
                    for (int i = 0; i < FACE; i++) into[i] = combine(into[i], from[i]);
                }
    };
    auto order = [=](u32 bits) { return integer ? i32(bits ^ bias) : rank(bits); };
    if (pool >= MAX) fold([&](u32 a, u32 b) { return (order(a) < order(b)) == (pool == MAX) ? b : a; });
    else if (integer) fold([](u32 a, u32 b) { return a + b; });
    else fold([](u32 a, u32 b) { return output(input(a) + input(b)); });
    for (int column = 0; column < SIDE; column++) {
        u32& bits = tile.at(0, column);
        if (pool == AVG) bits = !integer ? output(as_float(bits) / SIDE) : bias ? bits / SIDE : i32(bits) / SIDE;
        for (int row = 1; row < SIDE; row++) tile.at(row, column) = POISON;
    }
    if (along_rows) transpose(tile);
    for (int row = 0; row < SIDE; row++) tile.undefined.rows[row] |= along_rows ? ~1u : row ? ~0u : 0;
    return integer ? nullptr : narrow(call, tile, true);
}

Problem choose(Call call) {
    const Lanes &condition = call.slots[0]->undefined, &first = call.slots[1]->undefined, &second = call.slots[2]->undefined;
    Lanes undefined = condition | first | second;
    if (undefined.without(condition)) {
        Lanes takes_second = zeros_of(*call.slots[0]);
        undefined = condition | first.without(takes_second) | second.without(second.without(takes_second));
    }
    call.slots[3]->undefined = undefined;
    return raw<3>(call, [](u32 a, u32 b, u32 c) { return a ? b : c; });
}

Problem typecast(Call call) {
    Format from = Format(call.option(0)), to = Format(call.option(1));
    // The packer takes a 16-bit integer from the high half of a 32-bit DST.
    int lift = call.dst32 ? 16 : 0;
    if (is_integer(from) && to == Format::UInt16) {
        bool clamps_below = from == Format::Int32;
        return raw<1>(call, [=](u32 a) { return (clamps_below && a & SIGN ? 0 : std::min(a, 0xFFFFu)) << lift; });
    }
    if (is_integer(from) && is_integer(to)) return nullptr;
    if (is_integer(from)) {
        if (from == Format::Int32) raw<1>(call, [](u32 a) { return as_bits(float(i32(a))); });
        else raw<1>(call, [](u32 a) { return as_bits(float(a)); });
    } else if (to == Format::Int32) {
        return raw<1>(call, [](u32 a) {
            bool fits = (a & ~SIGN) < as_bits(0x1p31f);
            return fits ? u32(i32(as_float(fits ? a : 0))) : a & SIGN ? SIGN : ~SIGN;
        });
    } else if (to == Format::UInt32) {
        return raw<1>(call, [](u32 a) { return a & SIGN ? 0 : a >= as_bits(0x1p32f) ? ~0u : u32(as_float(a)); });
    } else if (to == Format::UInt16) {
        return raw<1>(call, [=](u32 a) { return (a & SIGN ? 0 : a >= as_bits(65535.0f) ? 0xFFFF : u32(as_float(a) + 0.5f)) << lift; });
    }
    if (to != Format::Bf16) return nullptr;
    return lossy<1>(call, [&] { return raw<1>(call, [](u32 a) { return flushed(bf16_ties_even(a)); }); });
}

#define UNARY(expression) FUNCTION { return unary(call, [s = input(call.scalar)](float x) { (void)s; return float(expression); }); }
#define COARSE(bits, expression) FUNCTION { return approximable(call, bits, [](float x) { return float(expression); }); }
#define OR_COARSE(form, ...) \
    FUNCTION { return call.options & APPROXIMATE ? coarse(call, [](float x) { return form(x); }) : (__VA_ARGS__)(call); }
#define BINARY(expression) FUNCTION { return binary(call, [](float a, float b) { return expression; }); }
// With a 16-bit DST these truncate, unless they are told to round.
#define SUM(expression) FUNCTION { return binary(call, [](float a, float b) { return expression; }, !call.option(0)); }
#define BITS(expression) FUNCTION { return raw<1>(call, [s = call.scalar](u32 a) { (void)s; return u32(expression); }); }
#define BITS2(expression) FUNCTION { return raw<2>(call, [](u32 a, u32 b) { return u32(expression); }); }
#define DIVISION(op) FUNCTION { return raw<2>(call, [&call](u32 a, u32 b) { return divides(call, a, b) ? u32(i64(i32(a)) op i32(b)) : POISON; }); }
#define LOSSY(arity, ...) FUNCTION { return lossy<arity>(call, [&] { return (__VA_ARGS__)(call); }); }
#define ROUND(name) {#name "_tile", FUNCTION { return rounding(call, [](float x) { return std::name(x); }); }}
#define PERIODIC(name) {#name "_tile", FUNCTION { return periodic(call, [](float x) { return std::name(x); }); }}
#define BITWISE(name, op) {"bitwise_" #name "_tile", BITS(a op s)}, {"bitwise_" #name "_binary_tile", BITS2(a op b)}
#define BROADCAST(name, expression)                                                                                     \
    {"sfpu_" #name "_bcast_row", FUNCTION { return broadcast(call, true, [](float a, float b) { return expression; }); }}, \
    {"sfpu_" #name "_bcast_col", FUNCTION { return broadcast(call, false, [](float a, float b) { return expression; }); }}
#define RELATION(name, op)                                                                                        \
    {#name "z_tile", FUNCTION { return float_test(call, [](float x) { return x op 0; }); }},                      \
    {#name "_binary_tile", FUNCTION { return float_relation(call, [](float a, float b) { return a op b; }); }},   \
    {#name "_int_tile", FUNCTION { return integer_relation(call, [](u32 a, u32 b) { return a op b; }); }}

const Functions FUNCTIONS{
    {"copy_dest_values", FUNCTION {
         bool integer = is_integer(Format(call.option(0)));
         *call.slots[1] = *call.slots[0];
         return integer ? nullptr : raw<1>({{call.slots[1], call.slots[1], call.slots[1]}}, [](u32 a) { return flushed(a); });
     }},
    {"abs_tile", BITS(is_nan(a) ? a : flushed(a & ~SIGN))},
    {"negative_tile", BITS(flushed(a ^ SIGN))},
    {"sign_tile", LOSSY(1, BITS(a << 1 ? (a & SIGN) | as_bits(1.0f) : 0))},
    {"relu_tile", LOSSY(1, FUNCTION {
         return raw<1>(call, [flushes = call.options & WORMHOLE](u32 a) { return a & SIGN ? 0 : flushes ? flushed(a) : a; });
     })},
    {"square_tile", UNARY(x * x)},
    {"exp_tile", FUNCTION {
         if (call.options & APPROXIMATE) {
             float factor = call.state->constants[0] ? as_float(call.state->constants[0]) : 1;  // from the init
             return coarse(call, [factor, clamps = call.option(1)](float x) { return as_float(coarse_exp(x, factor, clamps)); });
         }
         float scale = call.option(0) ? as_float(call.scalar << 16) : 1;
         // Attention's own routines, which set the third option, have the intercept in full.
         float intercept = call.option(2) ? 1.0017248f : 1.001953125f;
         auto shorter = [=](float x) { return short_exp(x * scale, intercept); };
         if (is_narrow(call)) return by_sign_of_nan(call, shorter, INFINITY, 0);
         return unary(call, [scale](float x) { return float(exponential(x * scale)); });
     }},
    {"exp2_tile", UNARY(std::exp2(x))},
    {"expm1_tile", COARSE(8, std::expm1(x))},
    {"log_tile", COARSE(8, std::log(x))},
    {"log1p_tile", COARSE(8, std::log1p(x))},
    {"tanh_tile", FUNCTION {
         if (call.options & APPROXIMATE) return coarse(call, [](float x) { return coarse_tanh(x); });
         if (is_narrow(call)) lossy<1>(call, [&] { return raw<1>(call, [](u32 a) { return plain(a); }); });
         return unary(call, [](float x) { return hyperbolic_tangent(x); });
     }},
    {"sigmoid_tile", OR_COARSE(coarse_sigmoid, LOSSY(1, FUNCTION { return by_sign_of_nan(call, [](float x) { return logistic(x); }, 1, 0); }))},
    {"silu_tile", FUNCTION {
         auto silu = [signs = call.options & WORMHOLE && is_narrow(call)](float x) { return signs && x == -INFINITY ? x : times(x, logistic(x)); };
         return by_sign_of_nan(call, silu, INFINITY, -INFINITY);
     }},
    {"sqrt_tile", FUNCTION {
         if (call.options & APPROXIMATE) return root(call, 0, [](float x) { return coarse_root(x, false); });
         return root(call, 0, [](float x) { return std::sqrt(x); });
     }},
    {"rsqrt_tile", FUNCTION {
         if (call.options & APPROXIMATE) return root(call, POISON, [](float x) { return coarse_root(x, true); });
         return root(call, as_bits(3.56e19f), [](double x) { return float(1 / std::sqrt(x)); });
     }},
    {"recip_tile", FUNCTION {
         if (call.options & APPROXIMATE) return coarse(call, [](float x) { return coarse_reciprocal(x); });
         if (call.option(0)) return coarse(call, [](float x) { return refined_reciprocal(x); });
         lossy<1>(call, [&] { return raw<1>(call, [](u32 a) { return output(reciprocal(input(a))); }); });
         return narrow(call, *call.slots[0]);
     }},
    {"cbrt_tile", UNARY(std::cbrt(x))},
    {"erf_tile", FUNCTION {
         auto erf = [signs = call.options & WORMHOLE](float x) { return x == x ? std::erf(x) + 0.0f : signs ? std::copysign(1.0f, x) : 1; };
         lossy<1>(call, [&] { return approximable(call, 5, erf); });
         return coarsen(call, !(call.options & PRECISE_INPUT), 8);
     }},
    {"gelu_tile", OR_COARSE(coarse_gelu, UNARY(times(0.5f * x, 1 + std::erf(x * 0.70710678f))))},
    {"gelu_tanh_tile", UNARY(times(0.5f * x, 1 + hyperbolic_tangent(0.79788456f * (x + 0.044715f * x * x * x))))},
    PERIODIC(sin), PERIODIC(cos), PERIODIC(tan),
    ROUND(floor), ROUND(ceil), ROUND(trunc),
    {"round_tile", FUNCTION {
         if (!call.scalar) return rounding(call, [](float x) { return std::nearbyint(x); });
         return unary(call, [scale = std::pow(10.0f, float(i32(call.scalar)))](float x) { return std::nearbyint(x * scale) / scale; });
     }},
    {"isnan_tile", FUNCTION { return float_test(call, [](float x) { return x != x; }); }},
    {"isinf_tile", FUNCTION { return float_test(call, [](float x) { return std::isinf(x); }); }},
    {"isfinite_tile", FUNCTION { return float_test(call, [](float x) { return std::isfinite(x); }); }},
    RELATION(eq, ==), RELATION(ne, !=), RELATION(lt, <), RELATION(le, <=), RELATION(gt, >), RELATION(ge, >=),
    {"typecast_tile", typecast},
    {"fill_tile", fill_float},
    {"fill_tile_bitcast", fill_float},
    {"fill_tile_int", FUNCTION { return fill(call, call.scalar); }},
    {"where_tile", choose},
    {"add_unary_tile", UNARY(x + s)},
    {"sub_unary_tile", UNARY(x - s)},
    {"rsub_unary_tile", UNARY(s - x)},
    {"mul_unary_tile", UNARY(times(x, s))},
    {"div_unary_tile", UNARY(times(x, s))},  // the caller passes the reciprocal
    {"add_unary_tile_int32", BITS(a + s)},
    {"sub_unary_tile_int32", BITS(a - s)},
    BITWISE(and, &), BITWISE(or, |), BITWISE(xor, ^),
    {"left_shift_tile", BITS(shift_left(a, s))},
    {"right_shift_tile", FUNCTION {
         return raw<1>(call, [by = call.scalar, arithmetic = is_signed(call)](u32 a) { return shift_right(a, by, arithmetic); });
     }},
    {"binary_left_shift_tile", BITS2(shift_left(a, b))},
    {"binary_right_shift_tile", BITS2(shift_right(a, b, true))},
    {"binary_logical_right_shift_tile", BITS2(shift_right(a, b, false))},
    {"add_binary_tile", SUM(a + b)},
    {"sub_binary_tile", SUM(a - b)},
    {"rsub_binary_tile", SUM(b - a)},
    {"mul_binary_tile", BINARY(times(a, b))},
    {"div_binary_tile", FUNCTION {
         auto by_reciprocal = [signs = call.options & WORMHOLE](u32 a, u32 b) {
             u32 quotient = bf16_ties_even(output(times(input(a), reciprocal(input(b)))));
             if (signs && is_nan(quotient) && (a | b) << 1) {
                 // Wormhole multiplies a NaN as a number just out of range, and keeps the product's mantissa.
                 float product = is_nan(a) ? std::fabs(as_float(a & ~(1u << 30)) * reciprocal(input(b))) : 0;
                 return ((a ^ b) & SIGN) | INFINITE | (product < 1 ? bf16_ties_even(as_bits(product)) & 0x7FFFFF : 0);
             }
             return is_nan(a) && !(b << 1) ? (a & SIGN) | INFINITE : quotient;
         };
         if (is_narrow(call)) return lossy<2>(call, [&] { return raw<2>(call, by_reciprocal); });
         return binary(call, [](float a, float b) { return input(as_bits(a / b)) + 0.0f; });
     }},
    {"power_binary_tile", LOSSY(2, BINARY(power(a, b)))},
    {"atan2_binary_tile", FUNCTION { return raw<2>(call, angle), narrow(call, *call.slots[2]); }},
    {"binary_max_tile", LOSSY(2, BITS2(flushed(rank(a) < rank(b) ? b : a)))},
    {"binary_min_tile", LOSSY(2, BITS2(flushed(rank(a) < rank(b) ? a : b)))},
    {"binary_max_int32_tile", BITS2(std::max(i32(a), i32(b)))},
    {"binary_min_int32_tile", BITS2(std::min(i32(a), i32(b)))},
    {"binary_max_uint32_tile", BITS2(std::max(a, b))},
    {"binary_min_uint32_tile", BITS2(std::min(a, b))},
    {"add_int_tile", BITS2(a + b)},
    {"sub_int_tile", BITS2(a - b)},
    {"mul_int_tile", BITS2(a * b)},
    {"div_int32_trunc_tile", DIVISION(/)},
    {"fmod_int32_tile", DIVISION(%)},
    {"remainder_uint32_tile", BITS2(b ? a % b : POISON)},
    BROADCAST(add, a + b), BROADCAST(sub, a - b), BROADCAST(mul, times(a, b)),
    {"sfpu_reduce", reduce},
};

}  // namespace

Problem narrow(Call call, ShortTile& tile, bool truncate) {
    if (!is_narrow(call)) return nullptr;
    Lanes lost = *call.watch && !truncate ? nans_of(tile) : Lanes();
    simd<to_bf16>(tile, truncate);
    call.watch->lose(lost, tile);
    return nullptr;
}

float power(float base, float exponent) {
    bool ordinary = std::isfinite(base) && std::fabs(exponent) < 32768 && (base >= 0 || exponent == std::trunc(exponent));
    return ordinary ? std::pow(base, exponent) : garbage();
}

}  // namespace ttc::sfpu

ttc::SfpuFunction ttc::find_sfpu(const std::string& name) {
    for (const sfpu::Functions* table : {&sfpu::FUNCTIONS, &sfpu::WITHOUT_OPS})
        if (auto found = table->find(name); found != table->end()) return found->second;
    return nullptr;
}
