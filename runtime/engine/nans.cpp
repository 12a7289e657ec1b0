#include "nans.h"

#include <array>

#include "simd.h"

namespace ttc {
namespace {

INLINE bool is_true_special(u32 bits) { return ((bits & INFINITE) == INFINITE) & !is_poison(bits); }

// Only signs, zeros and infinities decide whether a sum of products is NaN.
INLINE float class_of(u32 bits) {
    u32 exponent = bits & INFINITE, unit = (bits & SIGN) | as_bits(1.0f);
    return as_float(is_poison(bits) || !exponent ? 0 : exponent == INFINITE ? bits : unit);
}

constexpr auto COLUMN_BITS = [] {
    std::array<u32, SIDE> bits{};
    for (int column = 0; column < SIDE; column++) bits[column] = 1u << column;
    return bits;
}();

// `holds` gets the index of an element.
template <class Test> Lanes select(int rows, Test holds) {
    Lanes lanes;
    u32 any = rows < SIDE;
    if (!any)
        for (size_t i = 0; i < ELEMENTS; i++) any |= holds(i);
    if (!any) return lanes;
    for (int row = 0; row < rows; row++) {
        u32 found = 0;
        for (int half = 0; half < SIDE; half += FACE) {
            size_t first = Tile::index(row, half);
#pragma GCC unroll 1
            for (size_t i = 0; i < FACE; i++) found |= -u32(holds(first + i)) & COLUMN_BITS[half + i];
        }
        lanes.rows[row] = found;
    }
    std::fill(lanes.rows + rows, lanes.rows + SIDE, lanes.rows[rows - 1]);
    return lanes;
}

template <class Test> Lanes where(int rows, Test holds) { return simd<select<Test>>(rows, holds); }

Lanes multiply_classes(const Tile& left, const Tile& right, const Tile& dst) {
    float factors[SIDE][SIDE];
    for (int k = 0; k < SIDE; k++)
        for (int column = 0; column < SIDE; column++) factors[k][column] = class_of(right.at(k, column));
    Lanes lanes;
    for (int row = 0; row < SIDE; row++) {
        float sums[SIDE];
        for (int column = 0; column < SIDE; column++) sums[column] = class_of(dst.at(row, column));
        for (int k = 0; k < SIDE; k++) {
            float factor = class_of(left.at(row, k));
            for (int column = 0; column < SIDE; column++) sums[column] += factor * factors[k][column];
        }
        for (int column = 0; column < SIDE; column++) lanes.rows[row] |= u32(sums[column] != sums[column]) << column;
    }
    return lanes;
}

}  // namespace

Lanes::operator bool() const {
    u32 any = 0;
    for (u32 row : rows) any |= row;
    return any;
}

Lanes Lanes::operator|(const Lanes& other) const {
    Lanes both;
    for (int row = 0; row < SIDE; row++) both.rows[row] = rows[row] | other.rows[row];
    return both;
}

Lanes Lanes::without(const Lanes& other) const {
    Lanes rest;
    for (int row = 0; row < SIDE; row++) rest.rows[row] = rows[row] & ~other.rows[row];
    return rest;
}

Lanes Lanes::transposed() const {
    Lanes turned = *this;
    // Swaps the two off-diagonal quarters of ever smaller squares.
    for (u32 side = FACE, low = 0xFFFF; side; side /= 2, low ^= low << side)
        for (u32 row = 0; row < SIDE; row = (row + side + 1) & ~side) {
            u32 differences = (turned.rows[row] >> side ^ turned.rows[row + side]) & low;
            turned.rows[row] ^= differences << side;
            turned.rows[row + side] ^= differences;
        }
    return turned;
}

Lanes Lanes::spread_row(int row) const {
    Lanes spread;
    std::fill_n(spread.rows, SIDE, rows[row]);
    return spread;
}

Lanes Lanes::spread_column() const {
    Lanes spread;
    for (int row = 0; row < SIDE; row++) spread.rows[row] = -(rows[row] & 1);
    return spread;
}

void Lanes::fill(Tile& tile, u32 bits) const {
    for (int row = 0; row < SIDE; row++)
        for (u32 left = rows[row]; left; left &= left - 1) tile.at(row, __builtin_ctz(left)) = bits;
}

Lanes nans_of(const Tile& tile, int rows) {
    return where(rows, [&](size_t i) { return is_true_nan(tile.bits[i]); });
}

Lanes nans_and_infinities_of(const Tile& tile, int rows) {
    return where(rows, [&](size_t i) { return is_true_special(tile.bits[i]); });
}

Lanes poison_of(const Tile& tile, int rows) {
    return where(rows, [&](size_t i) { return is_poison(tile.bits[i]); });
}

Lanes zeros_of(const Tile& tile) {
    return where(SIDE, [&](size_t i) { return tile.bits[i] == 0; });
}

Lanes nans_of_sign(const Tile& tile, u32 sign) {
    return where(SIDE, [&, sign](size_t i) { return is_true_nan(tile.bits[i]) & ((tile.bits[i] & SIGN) == sign); });
}

Lanes nans_of_product(const Tile& a, const Tile& b, const Tile& dst) {
    return where(SIDE, [&](size_t i) { return is_nan(as_bits(class_of(dst.bits[i]) + class_of(a.bits[i]) * class_of(b.bits[i]))); });
}

Lanes nans_of_sum(const Tile& a, const Tile& b, bool subtract, const Tile& dst) {
    return where(SIDE, [&, flip = subtract ? SIGN : 0](size_t i) {
        return is_nan(as_bits(class_of(dst.bits[i]) + class_of(a.bits[i]) + class_of(b.bits[i] ^ flip)));
    });
}

Lanes nans_of_matmul(const Tile& left, const Tile& right, const Tile& dst) { return simd<multiply_classes>(left, right, dst); }

Lanes nans_of_reduction(const Tile& data, bool sum, bool rows, bool columns, const Tile& dst) {
    auto term = [sum](u32 bits) { return sum || is_nan(bits) ? class_of(bits) : 0; };
    float totals[SIDE][SIDE];
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++) totals[row][column] = term(dst.at(row, column));
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++) totals[columns ? 0 : row][rows ? 0 : column] += term(data.at(row, column));
    Lanes lanes;
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++) lanes.rows[row] |= u32(is_nan(as_bits(totals[row][column]))) << column;
    return lanes;
}

void pack_nans(const Lanes& lanes, Format format, u8* to) {
    // In a block whose exponent is 255, a significand of 1.5 unpacks as NaN.
    constexpr u8 BLOCK_NAN = 0x60;
    constexpr u16 HALF_NAN = QUIET_NAN >> 16;
    for (int row = 0; row < SIDE; row++)
        for (u32 left = lanes.rows[row]; left; left &= left - 1) {
            size_t index = Tile::index(row, __builtin_ctz(left));
            if (format == Format::Float32) {
                std::memcpy(to + 4 * index, &QUIET_NAN, 4);
            } else if (format == Format::Bf16) {
                std::memcpy(to + 2 * index, &HALF_NAN, 2);
            } else if (to[index / FACE] = 255; format == Format::Bfp8) {
                to[BLOCKS + index] = BLOCK_NAN;
            } else {
                u8& pair = to[BLOCKS + index / 2];
                pair = index % 2 ? (pair & 0x0F) | BLOCK_NAN : (pair & 0xF0) | BLOCK_NAN >> 4;
            }
        }
}

void Losses::add(const Lanes& lanes, u32 pc) {
    // The last rows are alike. In those above them, each is lost from one column on, or not at all.
    int rows = SIDE;
    u32 last = lanes.rows[SIDE - 1], above = 0;
    while (rows && lanes.rows[rows - 1] == last) rows--;
    for (int row = 0; row < rows; row++) above |= lanes.rows[row];
    if (!last) rows = SIDE;
    int columns = above ? __builtin_ctz(above) : SIDE;
    bool regular = rows || last == ~0u;
    for (int row = 0; row < rows; row++) regular &= !lanes.rows[row] || lanes.rows[row] == ~0u << columns % SIDE;
    // Where all rows are alike, only columns can be padding.
    if (!rows && last == ~0u << __builtin_ctz(last)) regular = true, columns = __builtin_ctz(last);
    add(regular && (columns || !rows) ? u64(pc) << 16 | rows << 8 | columns : IRREGULAR, 1);
}

void Losses::add(u64 pattern, u64 tiles) {
    if (pattern == IRREGULAR) patterns = {{IRREGULAR, 1}};
    else if (is_open()) patterns[pattern] += tiles;
}

}  // namespace ttc
