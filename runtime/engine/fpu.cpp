// The matrix unit. It has no NaN: an exponent of 255 is one more power of two.
//
// The exact routines follow its adder tree. The fast ones multiply the same operand bits, and sum in f32.
#include <cmath>

#include "simd.h"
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

void matmul_exact(const Tile& wide, const Tile& narrow, const FpuConfig& config, Tile& dst, int rows) {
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
        for (int row = 0; row < rows; row++)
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

typedef float Floats __attribute__((vector_size(32), may_alias));
typedef double Doubles __attribute__((vector_size(32), may_alias));
typedef i32 Words __attribute__((vector_size(32), may_alias));
typedef u64 Pairs __attribute__((vector_size(32), may_alias));
constexpr int LANES = 8;

#ifdef FP_FAST_FMAF
constexpr bool ALWAYS_FUSES = true;
#else
constexpr bool ALWAYS_FUSES = false;
#endif

// One rounding on every CPU. Products of so few bits are exact in a double, even where f32 would
// underflow, and a sum that is rounded to a double first gives the same float.
template <bool fused, class T, class Vector> INLINE void multiply_add(T a, const Vector& b, Vector& sum) {
    Vector result;
    for (size_t i = 0; i < sizeof sum / sizeof a; i++) result[i] = fused ? std::fma(a, b[i], sum[i]) : T(double(a) * b[i] + sum[i]);
    sum = result;
}

// Where a row's parts of eight elements lie, from its first.
constexpr size_t PARTS[] = {0, 1, FACE * FACE / LANES, FACE * FACE / LANES + 1};
INLINE const Words* row_of(const Tile& tile, int row) { return reinterpret_cast<const Words*>(tile.bits + Tile::index(row, 0)); }
INLINE Words* row_of(Tile& tile, int row) { return reinterpret_cast<Words*>(tile.bits + Tile::index(row, 0)); }

INLINE bool any(const Words& bits) { return Pairs(bits)[0] | Pairs(bits)[1] | Pairs(bits)[2] | Pairs(bits)[3]; }

// Whether an exponent of 255 was among those seen.
struct Overflow {
    INLINE void see(const Words& bits) { seen |= (bits & INFINITE) == INFINITE; }
    INLINE explicit operator bool() const { return any(seen); }
    Words seen = {};
};

// Sums `parts` parts of `rows` rows in f32, from `dst` into `result`. The rows lie in one pair of faces.
template <bool fused, size_t rows, size_t parts>
INLINE void sum_floats(const Words* a, const Words* b, const Words* dst, Words* result, Overflow& overflow) {
    Floats sums[rows * parts];
#pragma GCC unroll 8
    for (size_t i = 0; i < rows * parts; i++) sums[i] = Floats(dst[i / parts * 2 + PARTS[i % parts]]);
    for (size_t half = 0; half < 2; half++) {
        const u32* left = reinterpret_cast<const u32*>(a + PARTS[2 * half]);
        const Words* right = b + half * ELEMENTS / 2 / LANES;
#pragma GCC unroll 4
        for (size_t k = 0; k < FACE; k++)
#pragma GCC unroll 8
            for (size_t i = 0; i < rows * parts; i++)
                multiply_add<fused>(as_float(left[i / parts * FACE + k]), Floats(right[2 * k + PARTS[i % parts]]), sums[i]);
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < rows * parts; i++) overflow.see(result[i / parts * 2 + PARTS[i % parts]] = Words(sums[i]));
}

// The even and the odd of eight operands, times 2^-896: their fields only move to a double's places.
INLINE void spread(const Words& operands, Doubles* to) {
    Pairs fields = Pairs(operands >> 3 & i32(0x8FFFFFFF));
    to[0] = Doubles(fields << 32);
    to[1] = Doubles(fields & 0xFFFFFFFF00000000);
}

// The even and the odd of any eight floats, times `scale`. An exponent of 255 is one more power of two.
INLINE void widen(const Words& bits, double scale, Doubles* to) {
    for (size_t odd = 0; odd < 2; odd++) {
        Pairs high = odd ? Pairs(bits) & 0xFFFFFFFF00000000 : Pairs(bits) << 32;
        to[odd] = Doubles((high & u64(SIGN) << 32) | (high << 1 >> 4)) * 0x1p448 * (0x1p448 * scale);
    }
}

// For a row in which f32 meets an infinity. Sums are scaled by 2^-64, to keep `a` within range.
template <bool fused, bool uniform> INLINE void sum_doubles(const Words* a, const Words* b, Words* dst) {
    Doubles left[8], sums[8], factors[2];
#pragma GCC unroll 4
    for (size_t part = 0; part < 4; part++) {
        widen(a[PARTS[part]], 0x1p-64, left + 2 * part);
        widen(dst[PARTS[part]], 0x1p-64, sums + 2 * part);
    }
    for (Doubles& values : left) values *= 0x1p896;
    spread(b[0], factors);
    for (size_t k = 0; k < SIDE; k += LANES)
#pragma GCC unroll 8
        for (size_t i = 0; i < LANES; i++) {
            double value = left[k / 4 + i % 2][i / 2];
#pragma GCC unroll 4
            for (size_t part = 0; part < 4; part++) {
                if (!uniform) spread(b[Tile::index(k, 0) / LANES + 2 * i + PARTS[part]], factors);
                multiply_add<fused>(value, factors[0], sums[2 * part]);
                multiply_add<fused>(value, factors[1], sums[2 * part + 1]);
            }
        }
    typedef float Halves __attribute__((vector_size(16)));
#pragma GCC unroll 4
    for (size_t part = 0; part < 4; part++) {
        Halves even = __builtin_convertvector(sums[2 * part] * 0x1p64, Halves);
        Halves odd = __builtin_convertvector(sums[2 * part + 1] * 0x1p64, Halves);
        dst[PARTS[part]] = Words(Floats{even[0], odd[0], even[1], odd[1], even[2], odd[2], even[3], odd[3]});
    }
}

template <bool fused> void matmul_fast(const Tile& a, ShortTile& b, ShortTile& dst) {
    constexpr int BLOCK = 4;  // rows whose sums stay in registers
    Words result[PARTS[3] + 2 * BLOCK];
    const Words* right = row_of(b, 0);
    // What starts from an infinity ends in one. A tile of poison is the usual case, and need not be lengthened.
    Overflow in_every_row;
    in_every_row.see(right[0]);
    bool uniform = b.rows == 1 && in_every_row;
    for (size_t part = 0; uniform && part < 4; part++) uniform = !any(right[PARTS[part]] ^ right[0]);
    if (!uniform) b.lengthen(SIDE);
    for (int row = 0; row < dst.rows; row++) {
        const Words* left = row_of(a, row);
        Words* sums = row_of(dst, row);
        auto keep = [&](size_t rows) {
            for (size_t i = 0; i < 4 * rows; i++) sums[i / 4 * 2 + PARTS[i % 4]] = result[i / 4 * 2 + PARTS[i % 4]];
        };
        if (Overflow overflow; row % BLOCK == 0 && row + BLOCK <= dst.rows && !in_every_row) {
            for (size_t at : {PARTS[0], PARTS[2]}) sum_floats<fused, BLOCK, 2>(left, right + at, sums + at, result + at, overflow);
            if (!overflow) {
                keep(BLOCK);
                row += BLOCK - 1;
                continue;
            }
        }
        if (uniform) {
            sum_doubles<fused, true>(left, right, sums);
            continue;
        }
        // In a row of poison, every sum meets an infinity.
        if (exponent_of(a.at(row, 0)) == 255) {
            sum_doubles<fused, false>(left, right, sums);
            continue;
        }
        Overflow overflow;
        sum_floats<fused, 1, 4>(left, right, sums, result, overflow);
        if (!overflow) {
            keep(1);
            continue;
        }
        // Only the sums that met an infinity change, so that padding never rounds another column.
        sum_doubles<fused, false>(left, right, sums);
        for (size_t at : PARTS) sums[at] = (result[at] & i32(INFINITE)) == i32(INFINITE) ? sums[at] : result[at];
    }
}

constexpr auto add_products = simd<matmul_fast<ALWAYS_FUSES>, matmul_fast<true>>;

// All but the product of the two low parts.
void three_phases(const ShortTile& wide, ShortTile& narrow, ShortTile& dst) {
    Tile high, low;
    wide.each_index([&](size_t i) {
        high.bits[i] = wide.bits[i] & wide_mask(1);
        low.bits[i] = exponent_of(wide.bits[i]) == 255 ? 0 : as_bits(as_float(wide.bits[i]) - as_float(high.bits[i]));
    });
    ShortTile narrow_high;
    narrow_high.rows = narrow.rows;
    narrow.each_index([&](size_t i) { narrow_high.bits[i] = narrow.bits[i] & narrow_mask(1); });
    add_products(high, narrow, dst);
    add_products(low, narrow_high, dst);
}

void round_to_16_bits(ShortTile& dst) {
    dst.each_index([&](size_t i) { dst.bits[i] = bf16_ties_away(plain(dst.bits[i])); });
}

void multiply_all(const Tile& narrow, const Tile& wide, const FpuConfig& config, Tile& __restrict dst) {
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

void add_all(const Tile& first, const Tile& second, bool subtract, const FpuConfig& config, Tile& __restrict dst) {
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

}  // namespace

void matmul(ShortTile& wide, ShortTile& narrow, const FpuConfig& config, ShortTile& dst) {
    if (wide.rows < SIDE) dst.shorten();
    dst.lengthen(wide.rows);
    wide.lengthen(dst.rows);
    if (config.exact) return narrow.lengthen(SIDE), simd<matmul_exact>(wide, narrow, config, dst, dst.rows);
    if (config.phases == 3) simd<three_phases>(wide, narrow, dst);
    else add_products(wide, narrow, dst);
    if (!config.dst32) simd<round_to_16_bits>(dst);
}

void multiply(const Tile& narrow, const Tile& wide, const FpuConfig& config, Tile& dst) {
    simd<multiply_all>(narrow, wide, config, dst);
}

void add(const Tile& a, const Tile& b, bool subtract, const FpuConfig& config, Tile& dst) {
    simd<add_all>(a, b, subtract, config, dst);
}

}  // namespace ttc
