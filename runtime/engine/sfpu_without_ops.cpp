// The SFPU's functions that only hand-written kernels call. They are many, so they share plain loops.
#include <cmath>
#include <numeric>

#include "sfpu.h"

namespace ttc::sfpu {
namespace {

// One element of each input slot, the call's scalars, and the first scalar of its init.
template <class T> struct Operands {
    T x, y, z, s, t, u, k;
};
using Floats = const Operands<float>&;
using Words = const Operands<u32>&;

// Unary calls work in place. The others write to their last slot.
ShortTile& result_of(Call call, int inputs) { return *call.slots[inputs == 1 ? 0 : inputs]; }

template <class F> void each(Call call, int inputs, F f) {
    const ShortTile &a = *call.slots[0], &b = *call.slots[inputs > 1], &c = *call.slots[inputs > 2 ? 2 : 0];
    ShortTile& result = result_of(call, inputs);
    result.undefined = a.undefined | b.undefined | c.undefined;
    for (int i = 0; i < ELEMENTS; i++)
        result.bits[i] = f({a.bits[i], b.bits[i], c.bits[i], call.scalar, call.more[0], call.more[1], call.state->constants[0]});
}

Problem words(Call call, int inputs, u32 (*f)(Call, Words)) {
    return each(call, inputs, [&](Words w) { return f(call, w); }), nullptr;
}

Operands<float> floats_of(Words w) { return {input(w.x), input(w.y), input(w.z), input(w.s), input(w.t), input(w.u), input(w.k)}; }

// What the chip's polynomials make of NaN and infinity is not modelled, so those give poison.
Problem floats(Call call, int inputs, bool finite_only, float (*f)(Call, Floats)) {
    each(call, inputs, [&](Words w) {
        Operands<float> v = floats_of(w);
        return finite_only && !(std::isfinite(v.x) && std::isfinite(v.y) && std::isfinite(v.z)) ? POISON : output(f(call, v));
    });
    return narrow(call, result_of(call, inputs));
}

float larger(float a, float b) { return rank(as_bits(a)) < rank(as_bits(b)) ? b : a; }
float smaller(float a, float b) { return rank(as_bits(a)) < rank(as_bits(b)) ? a : b; }
float clamp(float x, float low, float high) { return smaller(larger(x, low), high); }
// An ordering sees a NaN as the infinity of its sign.
float ordered(float x) { return x != x ? std::copysign(INFINITY, x) : x; }
float within(bool valid, float value) { return valid ? value : garbage(); }
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x))); }
double log_sum(double x, double y, double unit) { return y + softplus((x - y) * unit) / unit; }

double bessel(int order, double x) {
    double term = order ? x / 2 : 1, sum = term;
    for (int n = 1; n < 100; n++) sum += term *= x * x / (4 * n * (n + order));
    return sum;
}

double inverse_erf(double x) {
    if (std::fabs(x) >= 1) return std::fabs(x) > 1 ? NAN : x * INFINITY;
    double y = 0;
    for (int step = 0; step < 24; step++) y -= (std::erf(y) - x) * std::exp(y * y) * 0.886226925452758;
    return y;
}

// Both step away from the poles, and then use the asymptotic series.
double digamma(double x) {
    double sum = 0;
    for (; x < 10; x++) sum -= 1 / x;
    return sum + std::log(x) - 1 / (2 * x) - 1 / (12 * x * x) + 1 / (120 * x * x * x * x);
}

double hurwitz_zeta(double power, double x) {
    double sum = 0;
    for (int n = 0; n < 20; n++, x++) sum += std::pow(x, -power);
    return sum + std::pow(x, -power) * (x / (power - 1) + 0.5 + power / (12 * x));
}

// Four terms of Stirling's series, which the chip mends only near 0.5, 1 and 2. The caller gives the
// logarithm, and lgamma_adjusted_tile finishes the reflection of arguments below 0.5.
float stirling(float x, float log) {
    double z = x < 0.5f ? 1 - x : x, w = 1 / (z * z);
    if (z < 0.51) return std::lgamma(0.5);
    if (std::fabs(z - 1) <= 0.25 || std::fabs(z - 2) <= 0.25) return std::lgamma(z);
    return (z - 0.5) * log - z + std::log(2 * M_PI) / 2 + (1 / 12.0 - w * (1 / 360.0 - w * (1 / 1260.0 - w / 1680))) / z;
}

// The chip subtracts a multiple of y, found by a reciprocal, and so loses the bits of a large quotient.
float modulo(float x, float y, bool floors) {
    if (y == 0) return NAN;
    float rest = std::fmod(x, y);
    if (floors && rest != 0 && (rest < 0) != (y < 0)) rest += y;
    return within(std::fabs(x / y) < 0x1p14f && std::fabs(y) < 0x1p126f, rest);
}

i64 floor_divide(i64 a, i64 b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

u32 next_after(u32 from, u32 to, u32 unit) {
    float a = as_float(from), b = as_float(to);
    if (a != a || b != b) return QUIET_NAN;
    if (a == b) return std::isinf(a) ? POISON : to;
    return a == 0 ? (to & SIGN) | unit : (a < b) == (a > 0) ? from + unit : from - unit;
}

u32 quantized(float x, float scale, float zero) {
    float value = std::fma(x, scale, zero);
    return value != value ? POISON : i32(clamp(std::round(value), -127, 127));
}

Problem mask(Call call, u32 masked, bool integer) {
    if (call.slots[1] != call.slots[0] + 1) return "takes its mask from the slot after its data, whichever slot it is given";
    ShortTile &data = *call.slots[0], &kept = *call.slots[1];
    data.undefined = data.undefined.without(zeros_of(kept)) | kept.undefined;
    for (int i = 0; i < ELEMENTS; i++)
        if (integer ? !kept.bits[i] : input(kept.bits[i]) == 0) data.bits[i] = masked;
    return nullptr;
}

Problem cumulative_sum(Call call) {
    ShortTile& tile = *call.slots[0];
    u32* sums = call.state->sums;
    if (call.scalar) std::fill_n(sums, SIDE, 0);
    for (int row = 0; row < SIDE; row++) {
        for (int column = 0; column < SIDE; column++)
            tile.at(row, column) = sums[column] = output(input(sums[column]) + input(tile.at(row, column)));
        if (row) tile.undefined.rows[row] |= tile.undefined.rows[row - 1];
    }
    return narrow(call, tile, true);
}

// The data is in the first slot, and the mean and the inverse deviation are in the last two.
Problem normalize(Call call, bool by_row, bool residual) {
    ShortTile &data = *call.slots[0], &added = *call.slots[residual];
    ShortTile mean = *call.slots[1 + residual], factor = *call.slots[2 + residual];
    for (int row = 0; by_row && row < SIDE; row++) mean.at(row, 0) = first_of_row(mean, row), factor.at(row, 0) = first_of_row(factor, row);
    Lanes undefined = (mean.undefined | factor.undefined).spread_column();
    data.undefined = data.undefined | added.undefined | (by_row ? undefined : undefined.spread_row());
    for (int row = 0; row < SIDE; row++)
        for (int column = 0, from = row * by_row; column < SIDE; column++) {
            float x = input(data.at(row, column)) + (residual ? input(added.at(row, column)) : 0);
            data.at(row, column) = output(times(x - input(mean.at(from, 0)), input(factor.at(from, 0))));
        }
    return narrow(call, data, true);
}

// A vector of the SFPU is the even or the odd columns of four rows of a face.
constexpr int VECTOR_ROWS = 4;

Problem add_top_rows(Call call) {
    bool integer = is_integer(Format(call.option(0)));
    const ShortTile &a = *call.slots[0], &b = *call.slots[1];
    for (int row = 0; row < VECTOR_ROWS; row++) {
        call.slots[2]->undefined.rows[row] = a.undefined.rows[row] | b.undefined.rows[row];
        for (int column = 0; column < SIDE; column++) {
            u32 x = a.at(row, column), y = b.at(row, column);
            bool misread = call.options & WORMHOLE && (x | y | (x + y)) & SIGN;
            call.slots[2]->at(row, column) = integer ? (misread ? POISON : x + y) : output(input(x) + input(y));
        }
    }
    return nullptr;
}

Problem sum_vectors_down(Call call) {
    ShortTile& tile = *call.slots[0];
    for (int row = VECTOR_ROWS; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++) tile.at(row % VECTOR_ROWS, column) += tile.at(row, column);
    return nullptr;
}

Problem sum_vectors_across(Call call) {
    ShortTile& tile = *call.slots[0];
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < FACE; column += 2)
            for (int step : {1, FACE, FACE + 1}) tile.at(row, column) += tile.at(row, column + step);
    return nullptr;
}

// Each lane has a shift register, as in the ISA's documentation. ttsim's way of seeding them is followed.
u32 next_random(u32 bits) { return bits >> 1 | u32(!__builtin_parity(bits & 0x80200003)) << 31; }

Problem dropout(Call call) {
    constexpr int LANES = SIDE, VECTOR = VECTOR_ROWS * FACE;
    SfpuState& state = *call.state;
    if (!std::exchange(state.seeded, true))
        for (u32 step = 1, bits = state.constants[0]; step <= 3 * LANES; step++)
            if (bits = next_random(bits); step > LANES && step % 2 == 0) state.random[(3 * LANES - step) / 2] = bits;
    ShortTile& tile = *call.slots[0];
    for (int first = 0; first < ELEMENTS; first += VECTOR)
        for (int odd : {0, 1})
            for (int lane = 0; lane < LANES; lane++) {
                u32 &bits = tile.bits[first + 2 * lane + odd], drawn = std::exchange(state.random[lane], next_random(state.random[lane]));
                bits = i32(call.scalar - (drawn & ~SIGN)) >= 0 ? 0 : output(times(input(bits), input(call.more[0])));
            }
    return narrow(call, tile, true);
}

Problem rotate_pairs(Call call) {
    u32* bits = call.slots[0]->bits;
    for (int i = 0; i < ELEMENTS; i += 2) bits[i + 1] = std::exchange(bits[i], bits[i + 1] ^ SIGN);
    return nullptr;
}

#define NAMED(from) [[maybe_unused]] auto [x, y, z, s, t, u, k] = from
#define OF_FLOATS(inputs, finite_only, ...) \
    FUNCTION { return floats(call, inputs, finite_only, []([[maybe_unused]] Call call, Floats v) { NAMED(v); return float(__VA_ARGS__); }); }
#define PLAIN(inputs, ...) OF_FLOATS(inputs, false, __VA_ARGS__)
#define CURVE(inputs, ...) OF_FLOATS(inputs, true, __VA_ARGS__)
#define WORDS(inputs, ...) FUNCTION { return words(call, inputs, []([[maybe_unused]] Call call, Words w) { NAMED(w); return u32(__VA_ARGS__); }); }
#define LIBM(name) {#name "_tile", CURVE(1, std::name(x))}
#define RELATION(name, op)                                     \
    {"unary_" #name "_tile", PLAIN(1, ordered(x) op s)},       \
    {"unary_" #name "_tile_int32", WORDS(1, i32(x) op i32(s))}, \
    {#name "z_tile_int32", WORDS(1, x == SIGN ? POISON : i32(x) op 0)}
#define UNSIGNED(name, ...) {name "_uint16", WORDS(1, __VA_ARGS__)}, {name "_uint32", WORDS(1, __VA_ARGS__)}

}  // namespace

const Functions WITHOUT_OPS{
    {"identity_tile", WORDS(1, flushed(x))},
    {"identity_tile_uint32", WORDS(1, x)},
    {"signbit_tile", WORDS(1, as_bits(x >> 31))},
    {"signbit_tile_int32", WORDS(1, x >> 31)},
    {"abs_tile_int32", WORDS(1, x & SIGN ? -x : x)},
    {"negative_tile_int32", WORDS(1, -x)},
    {"bitwise_not_tile", WORDS(1, ~x)},
    {"logical_not_tile", WORDS(1, is_integer(Format(call.option(0))) ? !x : as_bits(!(x << 1)))},
    {"isposinf_tile", PLAIN(1, x == INFINITY)},
    {"isneginf_tile", PLAIN(1, x == -INFINITY)},
    RELATION(eq, ==), RELATION(ne, !=), RELATION(lt, <), RELATION(le, <=), RELATION(gt, >), RELATION(ge, >=),
    UNSIGNED("eqz_tile", x == 0), UNSIGNED("nez_tile", x != 0),
    {"isclose_binary_tile", PLAIN(2, x == y || (std::isfinite(x - y) && std::fabs(x - y) <= t + s * std::fabs(y)) || (call.option(0) && x != x && y != y))},
    {"heaviside_tile", PLAIN(1, x == 0 ? s : !std::signbit(x))},
    {"threshold_tile", PLAIN(1, ordered(x) <= s ? t : x)},

    {"unary_max_tile", PLAIN(1, larger(x, s))},
    {"unary_min_tile", PLAIN(1, smaller(x, s))},
    {"unary_max_int32_tile", WORDS(1, std::max(i32(x), i32(s)))},
    {"unary_min_int32_tile", WORDS(1, std::min(i32(x), i32(s)))},
    {"unary_max_uint32_tile", WORDS(1, std::max(x, s))},
    {"unary_min_uint32_tile", WORDS(1, std::min(x, s))},
    {"clamp_tile", PLAIN(1, clamp(x, s, t))},
    {"hardtanh_tile", PLAIN(1, clamp(x, s, t))},
    {"clamp_tile_int32", WORDS(1, std::min(std::max(i32(x), i32(s)), i32(t)))},
    {"relu_min_tile", PLAIN(1, larger(x, s))},
    {"relu_max_tile", PLAIN(1, larger(smaller(x, s), 0))},
    {"relu_tile_int32", WORDS(1, std::max(i32(x), 0))},
    {"relu_min_tile_int32", WORDS(1, std::max(i32(x), i32(s)))},
    {"relu_max_tile_int32", WORDS(1, std::max(std::min(i32(x), i32(s)), 0))},
    UNSIGNED("relu_min_tile", std::max(x, s)), UNSIGNED("relu_max_tile", std::min(x, s)),

    {"leaky_relu_tile", PLAIN(1, x < 0 ? x * s : x)},
    {"prelu_tile", PLAIN(1, x < 0 ? x * s : x)},
    {"hardsigmoid_tile", PLAIN(1, x != x && !(call.options & WORMHOLE) ? 1 : clamp(x / 6 + 0.5f, 0, 1))},
    {"hardmish_tile", PLAIN(1, x * clamp(x / 2 + 1, 0, 1))},
    {"hardshrink_tile", PLAIN(1, std::fabs(x) <= s ? 0 : x)},
    {"softshrink_tile", PLAIN(1, std::fabs(x) <= s ? 0 : x - std::copysign(s, x))},
    {"softsign_tile", CURVE(1, x * reciprocal(1 + std::fabs(x)))},
    {"elu_tile", CURVE(1, x > 0 ? x : s * std::expm1(x))},
    {"celu_tile", CURVE(1, x > 0 ? x : s * std::expm1(x * t))},
    {"selu_tile", CURVE(1, s * (x > 0 ? x : t * std::expm1(x)))},
    {"xielu_tile", CURVE(1, x < -0x1p12f ? garbage() : x / 2 + (x > 0 ? s * x * x : t * (std::expm1(double(std::min(x, -1e-6f))) - x)))},
    {"softplus_tile", CURVE(1, x * s > u ? x : t * softplus(x * s))},
    {"softcap_tile", CURVE(1, s * std::tanh(x * t))},
    {"mish_tile", CURVE(1, x * std::tanh(softplus(x)))},
    {"tanhshrink_tile", CURVE(1, x - std::tanh(double(x)))},
    {"tanh_derivative_tile", CURVE(1, std::pow(std::cosh(double(x)), -2))},
    {"gelu_derivative_tile", CURVE(1, std::erfc(-x * M_SQRT1_2) / 2 + x * std::exp(-0.5 * x * x) * 0.3989422804014327)},
    {"logsigmoid_tile", PLAIN(2, x > 4 ? -y : -softplus(-x))},  // the caller passes exp(-x)
    {"situ_glu_tile", CURVE(2, 4 * std::tanh(x / 4) * sigmoid(x) * 25 * std::tanh(y / 25))},
    {"clamped_silu_glu_tile", CURVE(2, smaller(x, 10) * sigmoid(smaller(x, 10)) * clamp(y, -10, 10))},
    {"snake_beta_tile", CURVE(3, within(std::fabs(x * y) < 0x1p16f, x + std::pow(std::sin(x * y), 2) * reciprocal(z)))},

    LIBM(asin), LIBM(acos), LIBM(atan), LIBM(sinh), LIBM(cosh), LIBM(asinh), LIBM(acosh), LIBM(atanh), LIBM(erfc),
    {"erfinv_tile", CURVE(1, inverse_erf(x))},
    {"i0_tile", CURVE(1, within(std::fabs(x) < 12, bessel(0, x)))},
    {"i1_tile", CURVE(1, within(std::fabs(x) < 88, bessel(1, x)))},
    {"digamma_tile", CURVE(1, x >= 0.01f ? digamma(x) : garbage())},
    {"polygamma_tile", CURVE(1, within(x >= 0.5f, t * hurwitz_zeta(s + 1, x)))},
    {"lgamma_stirling_float_tile", CURVE(2, stirling(x, y))},
    {"lgamma_adjusted_tile", PLAIN(3, std::isinf(z) && !is_narrow(call) ? INFINITY : z < 0.5f ? 1.1447298858f - y - x : x)},
    {"log_with_base_tile", PLAIN(1, std::log(double(x)) * s)},
    {"xlogy_binary_tile", CURVE(2, x * std::log(y))},
    {"logaddexp_binary_tile", CURVE(2, log_sum(std::min(x, y), std::max(x, y), 1))},
    {"logaddexp2_binary_tile", CURVE(2, log_sum(std::min(x, y), std::max(x, y), M_LN2))},
    {"power_tile", PLAIN(1, within(x == 0 || s * std::log2(std::fabs(x)) > -250, power(x, s)))},
    {"rpow_tile", PLAIN(1, power(s, x))},
    {"power_iterative_tile", PLAIN(1, std::pow(double(x), double(call.scalar)))},

    {"rsub_tile", PLAIN(1, s - x)},
    {"rsub_unary_int32_tile", WORDS(1, s - x)},
    {"rsub_int_tile", WORDS(2, y - x)},
    {"frac_tile", PLAIN(1, x - std::trunc(x))},
    {"rdiv_tile", FUNCTION {
         return floats(call, 1, false, [](Call call, Floats v) {
             float inverse = reciprocal(v.x), quotient = v.s * (is_narrow(call) ? as_float(bf16_ties_even(as_bits(inverse))) : inverse);
             return call.option(0) == 1 ? std::trunc(quotient) : call.option(0) == 2 ? std::floor(quotient) : quotient;
         });
     }},
    {"fmod_tile", CURVE(1, modulo(x, k, false))},
    {"remainder_tile", CURVE(1, modulo(x, k, true) == k ? 0 : modulo(x, k, true))},
    {"fmod_binary_tile", CURVE(2, modulo(x, y, false))},
    {"remainder_binary_tile", CURVE(2, modulo(x, y, true))},
    {"remainder_tile_uint32", WORDS(1, s ? x % s : POISON)},
    {"remainder_int32_tile", WORDS(2, divides(call, x, y) ? i32(x) - floor_divide(i32(x), i32(y)) * i32(y) : POISON)},
    {"div_int32_floor_tile", WORDS(2, divides(call, x, y) ? floor_divide(i32(x), i32(y)) : POISON)},
    {"div_int32_tile", WORDS(2, output(float(i32(x)) / float(i32(y))))},
    {"gcd_tile", WORDS(2, x == SIGN || y == SIGN ? POISON : std::gcd(i32(x), i32(y)))},
    {"lcm_tile", WORDS(2, x + 32767 > 65534 || y + 32767 > 65534 ? POISON : std::lcm(i32(x), i32(y)))},
    {"nextafter_binary_tile", WORDS(2, next_after(x, y, 1))},
    {"nextafter_bf16_binary_tile", WORDS(2, next_after(x, y, 1 << 16))},
    {"quant_tile", WORDS(2, quantized(input(x), input(y), input(k)))},
    {"requant_tile", WORDS(2, x == POISON ? x : quantized(i32(x), input(y), input(k)))},
    {"dequant_tile", WORDS(2, x == POISON ? x : output(times(i32(x) + input(k), input(y))))},  // the caller negates the zero point

    {"mac_tile", PLAIN(3, within(std::isfinite(x * y), std::fma(x, y, z)))},
    {"lerp_tile", PLAIN(3, std::fma(z, y - x, x))},
    {"addcmul_tile", PLAIN(3, std::fma(s * y, z, x))},
    {"addcdiv_tile", PLAIN(3, std::fma(s * y, reciprocal(z), x))},

    {"mask_tile", FUNCTION {
         Format format = Format(call.scalar);
         if (format != Format::Bf16 && format != Format::Int32) return "does nothing unless its format is Float16_b or Int32";
         return mask(call, 0, format == Format::Int32);
     }},
    {"mask_posinf_tile", FUNCTION { return mask(call, INFINITE, false); }},
    {"dropout_tile", dropout},
    {"cumsum_tile", cumulative_sum},
    {"alt_complex_rotate90_tile", rotate_pairs},
    {"sfpu_add_top_row", add_top_rows},
    {"sfpu_sum_int_col", sum_vectors_down},
    {"sfpu_sum_int_row", sum_vectors_across},
    {"sfpu_normalize_bcast_scalar", FUNCTION { return normalize(call, false, false); }},
    {"sfpu_normalize_bcast_col", FUNCTION { return normalize(call, true, false); }},
    {"sfpu_residual_normalize_bcast_col", FUNCTION { return normalize(call, true, true); }},
};

}  // namespace ttc::sfpu
