// The matrix unit. It has no NaN: an exponent of 255 is one more power of two.
//
// The exact routines follow its adder tree. The fast ones multiply the same operand bits, and sum in f32.
#include <cmath>

#include "tiles.h"

namespace ttc {
namespace {

// The value is significand * 2^(exponent - 127 - 23).
struct Term {
    i32 significand, exponent;
};

INLINE i32 exponent_of(u32 bits) { return bits >> 23 & 255; }
INLINE i32 with_sign(i32 magnitude, u32 bits) { return bits & SIGN ? -magnitude : magnitude; }
INLINE i32 shift_ties_up(i32 value, i32 shift) {
    shift = std::min(shift, 30);
    return (value + (1 << shift >> 1)) >> shift;
}

INLINE u32 accumulate(Term a, Term b, u32 dst, i32 dst32) {
    i32 own = exponent_of(dst), top = std::max(std::max(a.exponent, b.exponent), own);
    i32 coarse = dst32 ? 0 : 13;  // a 16-bit DST keeps 11 bits of each addend
    auto aligned = [&](i32 value, i32 exponent) {
        return i32(u32(shift_ties_up(shift_ties_up(value, top - exponent), coarse)) << coarse);
    };
    i32 held = own ? (dst & 0x7FFFFF) | 0x800000 : 0;
    i32 sum = aligned(a.significand, a.exponent) + aligned(b.significand, b.exponent) + with_sign(aligned(held, own), dst);
    i32 magnitude = std::abs(sum);
    // Without the bit below the leading one, the conversion cannot round up to the next power.
    i32 leading = exponent_of(as_bits(float(magnitude & ~(magnitude >> 1)))) - 127;
    i32 kept = dst32 ? 23 : 7, drop = leading - kept;
    u32 rounded = u32(shift_ties_up(magnitude, std::max(drop, 0))) << std::min(std::max(-drop, 0), 31) << (23 - kept);
    i32 exponent = top + leading - 23 + i32(rounded >> 24);
    u32 result = exponent >= 255 ? INFINITE : u32(exponent) << 23 | (rounded & 0x7FFFFF);
    return magnitude && exponent > 0 ? result | (sum & SIGN) : 0;
}

INLINE i32 wide_part(u32 bits, int phase) { return phase & 2 ? bits >> 10 & 0x78 : (bits >> 17 & 63) | 64; }
INLINE i32 narrow_part(u32 bits, int phase) { return phase & 1 ? bits >> 14 & 31 : (bits >> 19 & 15) | 16; }
INLINE i32 phase_bias(int phase) { return 127 + (phase & 1 ? 5 : 0) + (phase & 2 ? 7 : 0); }

SIMD void matmul_exact(const Tile& wide, const Tile& narrow, const FpuConfig& config, Tile& dst) {
    constexpr int GROUP = 8, ABSENT = -1000;
    const i32 dst32 = config.dst32;
    i32 parts[SIDE][SIDE], exponents[SIDE][SIDE];
    u32 signs[SIDE][SIDE], sums[SIDE][SIDE];
    for (int i = 0; i < ELEMENTS; i++) sums[i / SIDE][i % SIDE] = dst.at(i / SIDE, i % SIDE);
    for (int phase = 0; phase < config.phases; phase++) {
        for (int k = 0; k < SIDE; k++)
            for (int column = 0; column < SIDE; column++) {
                u32 bits = signs[k][column] = narrow.at(k, column);
                parts[k][column] = narrow_part(bits, phase);
                exponents[k][column] = bits ? exponent_of(bits) - phase_bias(phase) : ABSENT;
            }
        for (int row = 0; row < SIDE; row++)
            for (int half = 0; half < SIDE; half += FACE) {
                i32 tops[2][SIDE] = {}, totals[2][SIDE] = {};
                for (int k = half; k < half + FACE; k++) {
                    u32 bits = wide.at(row, k);
                    i32 exponent = bits ? exponent_of(bits) : ABSENT, *top = tops[k / GROUP % 2];
                    for (int c = 0; c < SIDE; c++) top[c] = std::max(top[c], exponent + exponents[k][c]);
                }
                for (int k = half; k < half + FACE; k++) {
                    u32 bits = wide.at(row, k);
                    i32 exponent = bits ? exponent_of(bits) : ABSENT, part = wide_part(bits, phase), group = k / GROUP % 2;
                    for (int c = 0; c < SIDE; c++) {
                        i32 product = shift_ties_up(part * parts[k][c], tops[group][c] - exponent - exponents[k][c]);
                        totals[group][c] += with_sign(product, bits ^ signs[k][c]);
                    }
                }
                for (int c = 0; c < SIDE; c++) {
                    auto term = [&](int g) { return Term{tops[g][c] > 0 ? totals[g][c] * (1 << 13) : 0, tops[g][c]}; };
                    sums[row][c] = accumulate(term(0), term(1), sums[row][c], dst32);
                }
            }
    }
    for (int i = 0; i < ELEMENTS; i++) dst.at(i / SIDE, i % SIDE) = sums[i / SIDE][i % SIDE];
}

constexpr int ROWS = 4;  // of the block that the fast product keeps in registers
INLINE double widened(u32 bits) {
    return (bits & INFINITE) == INFINITE ? 2.0 * as_float(bits - (1 << 23)) : as_float(bits);
}

// For a block in which f32 met an infinity.
INLINE void block_in_doubles(const Tile& a, const Tile& b, int row, int column, Tile& dst) {
    double sums[ROWS][FACE];
    for (int r = 0; r < ROWS; r++)
        for (int c = 0; c < FACE; c++) sums[r][c] = widened((&dst.at(row + r, column))[c]);
    for (int k = 0; k < SIDE; k++) {
        double right[FACE];
        for (int c = 0; c < FACE; c++) right[c] = widened(b.bits[Tile::index(k, column) + c]);
        for (int r = 0; r < ROWS; r++) {
            double left = widened(a.at(row + r, k));
            for (int c = 0; c < FACE; c++) sums[r][c] += left * right[c];
        }
    }
    for (int r = 0; r < ROWS; r++)
        for (int c = 0; c < FACE; c++) (&dst.at(row + r, column))[c] = as_bits(float(sums[r][c]));
}

// Products of so few bits are exact in f32, so fused and separate multiply-adds agree.
SIMD __attribute__((optimize("fp-contract=fast"))) void matmul_fast(const Tile& a, const Tile& b, Tile& dst) {
    typedef float Lanes __attribute__((vector_size(32), may_alias));
    typedef u32 Bits __attribute__((vector_size(32), may_alias));
    typedef float Scalar __attribute__((may_alias));
    for (int row = 0; row < SIDE; row += ROWS)
        for (int column = 0; column < SIDE; column += FACE) {
            Lanes* out = reinterpret_cast<Lanes*>(&dst.at(row, column));
            Lanes sums[2 * ROWS];
            for (int i = 0; i < 2 * ROWS; i++) sums[i] = out[i];
            for (int half = 0; half < SIDE; half += FACE) {
                auto* left = reinterpret_cast<const Scalar*>(a.bits + Tile::index(row, half));
                auto* right = reinterpret_cast<const Lanes*>(b.bits + Tile::index(half, column));
#pragma GCC unroll 4
                for (int k = 0; k < FACE; k++)
#pragma GCC unroll 8
                    for (int i = 0; i < 2 * ROWS; i++) sums[i] += left[i / 2 * FACE + k] * right[2 * k + i % 2];
            }
            Bits special = {};
            for (int i = 0; i < 2 * ROWS; i++) special |= (Bits(sums[i]) & INFINITE) + (1 << 23);
            u32 any = 0;
            for (int lane = 0; lane < 8; lane++) any |= special[lane];
            if (any & SIGN) block_in_doubles(a, b, row, column, dst);
            else for (int i = 0; i < 2 * ROWS; i++) out[i] = sums[i];
        }
}

}  // namespace

void matmul(const Tile& wide, const Tile& narrow, const FpuConfig& config, Tile& dst) {
    if (config.exact) return matmul_exact(wide, narrow, config, dst);
    if (config.phases == 3) {
        // All but the product of the two low parts.
        Tile high, low, narrow_high;
        for (int i = 0; i < ELEMENTS; i++) {
            high.bits[i] = wide.bits[i] & wide_mask(1);
            low.bits[i] = exponent_of(wide.bits[i]) == 255 ? 0 : as_bits(as_float(wide.bits[i]) - as_float(high.bits[i]));
            narrow_high.bits[i] = narrow.bits[i] & narrow_mask(1);
        }
        matmul_fast(high, narrow, dst);
        matmul_fast(low, narrow_high, dst);
    } else {
        matmul_fast(wide, narrow, dst);
    }
    if (!config.dst32)
        for (u32& bits : dst.bits) bits = bf16_ties_away(plain(bits));
}

SIMD void multiply(const Tile& narrow, const Tile& wide, const FpuConfig& config, Tile& __restrict dst) {
    const i32 dst32 = config.dst32;
    for (int phase = 0; phase < config.phases; phase++)
        for (int i = 0; i < ELEMENTS; i++) {
            u32 a = narrow.bits[i], b = wide.bits[i];
            i32 exponent = exponent_of(a) + exponent_of(b) - phase_bias(phase);
            bool counts = (a != 0) & (b != 0) & (exponent > 0);
            i32 product = with_sign(narrow_part(a, phase) * wide_part(b, phase) << 13, a ^ b);
            dst.bits[i] = accumulate({counts ? product : 0, counts ? exponent : 0}, {0, 0}, dst.bits[i], dst32);
        }
}

SIMD void add(const Tile& first, const Tile& second, bool subtract, const FpuConfig& config, Tile& __restrict dst) {
    const i32 dst32 = config.dst32;
    const u32 flip = subtract ? SIGN : 0;
    for (int i = 0; i < ELEMENTS; i++) {
        u32 a = first.bits[i], b = second.bits[i] ^ flip;
        i32 top = std::max(exponent_of(a), exponent_of(b));
        auto aligned = [&](u32 bits) {
            i32 significand = bits & INFINITE ? (bits >> 13 & 0x3FF) | 0x400 : 0;
            return with_sign(shift_ties_up(significand, top - exponent_of(bits)), bits);
        };
        dst.bits[i] = accumulate({(aligned(a) + aligned(b)) * (1 << 13), top}, {0, 0}, dst.bits[i], dst32);
    }
}

}  // namespace ttc
