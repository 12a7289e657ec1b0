// The matrix unit. It has no NaN: an exponent of 255 is one more power of two.
//
// The exact routines follow its adder tree. The fast ones multiply the same operand bits, and sum in f32.
#include <cmath>
#include <utility>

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
    bool huge = (bits & INFINITE) == INFINITE;
    return double(as_float(bits - (huge ? 1 << 23 : 0))) * double(huge ? 2.0f : 1.0f);
}

// Whether `count` rows from `row` on repeat the `count` before them, as rows of padding do.
template <int count> INLINE bool repeats(const Tile& tile, int row) {
    u32 difference = 0;
    for (int half = 0; half < SIDE; half += FACE) {
        const u32 *now = tile.bits + Tile::index(row, half), *before = tile.bits + Tile::index(row - count, half);
        if (*now != *before) return false;
        for (int i = 0; i < count * FACE; i++) difference |= now[i] ^ before[i];
    }
    return !difference;
}

template <int count> INLINE void repeat(Tile& tile, int row) {
    for (int half = 0; half < SIDE; half += FACE)
        std::memcpy(&tile.at(row, half), &tile.at(row - count, half), count * FACE * sizeof(u32));
}

// For a row in which f32 met an infinity. `right` is the other operand, in the order of a tile.
INLINE void row_in_doubles(const Tile& a, const double* right, int row, const Tile& old, Tile& dst) {
    typedef double Lanes __attribute__((vector_size(32), may_alias));
    alignas(32) double left[SIDE], totals[SIDE];
    for (int half = 0; half < SIDE; half += FACE)
        for (int i = 0, first = Tile::index(row, half); i < FACE; i++) {
            left[half + i] = widened(a.bits[first + i]);
            totals[half + i] = widened(old.bits[first + i]);
        }
    Lanes sums[8];
    for (int i = 0; i < 8; i++) sums[i] = reinterpret_cast<Lanes*>(totals)[i];
    for (int k = 0; k < SIDE; k++) {
        auto* lanes = reinterpret_cast<const Lanes*>(right + Tile::index(k, 0));
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) sums[i] += left[k] * lanes[i / 4 * (FACE * FACE / 4) + i % 4];
    }
    for (int i = 0; i < 8; i++) reinterpret_cast<Lanes*>(totals)[i] = sums[i];
    for (int half = 0; half < SIDE; half += FACE)
        for (int i = 0, first = Tile::index(row, half); i < FACE; i++) dst.bits[first + i] = as_bits(float(totals[half + i]));
}

// Adds to half of ROWS rows, and leaves what they held in `old`. Returns false on an infinity.
INLINE bool block_in_floats(const Tile& a, const Tile& b, int row, int column, Tile& old, Tile& dst) {
    typedef float Lanes __attribute__((vector_size(32), may_alias));
    typedef u32 Bits __attribute__((vector_size(32), may_alias));
    typedef float Scalar __attribute__((may_alias));
    Lanes *out = reinterpret_cast<Lanes*>(&dst.at(row, column)), sums[2 * ROWS];
    for (int i = 0; i < 2 * ROWS; i++) reinterpret_cast<Lanes*>(&old.at(row, column))[i] = sums[i] = out[i];
    for (int half = 0; half < SIDE; half += FACE) {
        auto* left = reinterpret_cast<const Scalar*>(a.bits + Tile::index(row, half));
        auto* right = reinterpret_cast<const Lanes*>(b.bits + Tile::index(half, column));
#pragma GCC unroll 4
        for (int k = 0; k < FACE; k++)
#pragma GCC unroll 8
            for (int i = 0; i < 2 * ROWS; i++) sums[i] += left[i / 2 * FACE + k] * right[2 * k + i % 2];
    }
    Bits special = {};
    for (int i = 0; i < 2 * ROWS; i++) special |= (Bits(out[i] = sums[i]) & INFINITE) + (1 << 23);
    u32 any = 0;
    for (int lane = 0; lane < 8; lane++) any |= special[lane];
    return !(any & SIGN);
}

// Products of so few bits are exact in f32, so fused and separate multiply-adds agree.
SIMD __attribute__((optimize("fp-contract=fast"))) void matmul_fast(const Tile& a, const Tile& b, Tile& dst) {
    Tile old;
    alignas(32) double right[ELEMENTS];
    bool has_right = false;
    u32 repeated = 0;  // a bit for each block of rows
    for (int row = ROWS; row < SIDE; row += ROWS) repeated |= u32(repeats<ROWS>(a, row) && repeats<ROWS>(dst, row)) << row;
    for (int row = 0; row < SIDE; row += ROWS) {
        if (repeated >> row & 1) {
            repeat<ROWS>(dst, row);
            continue;
        }
        bool finite = true;
        for (int column = 0; column < SIDE; column += FACE) finite &= block_in_floats(a, b, row, column, old, dst);
        for (int r = row; !finite && r < row + ROWS; r++) {
            u32 special = 0;
            for (int half = 0; half < SIDE; half += FACE)
                for (int i = 0, first = Tile::index(r, half); i < FACE; i++) special |= (dst.bits[first + i] & INFINITE) + (1 << 23);
            if (!(special & SIGN)) continue;
            bool old_is_there = r > row || (r && !(repeated >> (row - ROWS) & 1));
            if (old_is_there && repeats<1>(a, r) && repeats<1>(old, r)) {
                repeat<1>(dst, r);
                continue;
            }
            if (!std::exchange(has_right, true))
                for (int i = 0; i < ELEMENTS; i++) right[i] = widened(b.bits[i]);
            row_in_doubles(a, right, r, old, dst);
        }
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
