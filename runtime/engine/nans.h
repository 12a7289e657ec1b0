// Where the chip loses a NaN that IEEE arithmetic would keep or make. runtime/lost_nans.py decides
// whether that matters, since only it can tell a tensor's elements from padding.
//
// Finding out takes a second launch. So what is computed from poison, as most padding is, is followed
// through DST and circular buffers and left out. A line that starts with such an element is padding.
#pragma once

#include <map>

#include "tiles.h"

namespace ttc {

INLINE bool is_nan(u32 bits) { return (bits & ~SIGN) > INFINITE; }
// As f32 or bf16, and also as the FPU's operand. It is nobody's data, so it cannot be lost.
INLINE bool is_poison(u32 bits) { return (bits & ~SIGN) >> 17 == POISON >> 17; }
INLINE bool is_true_nan(u32 bits) { return is_nan(bits) & !is_poison(bits); }

// As in a ShortTile, the rows after `rows` repeat the last of them.
Lanes nans_of(const Tile& tile, int rows = SIDE);
Lanes nans_and_infinities_of(const Tile& tile, int rows = SIDE);
Lanes poison_of(const Tile& tile, int rows = SIDE);
Lanes zeros_of(const Tile& tile);
Lanes nans_of_sign(const Tile& tile, u32 sign);
// Where `dst + a * b`, `dst + a + b` and `dst + a - b` would be NaN.
Lanes nans_of_product(const Tile& a, const Tile& b, const Tile& dst);
Lanes nans_of_sum(const Tile& a, const Tile& b, bool subtract, const Tile& dst);
// The same for a matrix product, and for `dst` with the sums or maxima of rows, columns or both.
Lanes nans_of_matmul(const Tile& left, const Tile& right, const Tile& dst);
Lanes nans_of_reduction(const Tile& data, bool sum, bool rows, bool columns, const Tile& dst);

// Makes NaN of these elements of a packed tile.
void pack_nans(const Lanes& lanes, Format format, u8* to);

// What a launch has lost. Most is padding, which fills a tile's last rows or columns.
class Losses {
public:
    // For any other shape.
    static constexpr u64 IRREGULAR = 0;
    void add(const Lanes& lanes, u32 pc);
    void add(u64 pattern, u64 tiles);
    // Until something more is known, there is a point in looking.
    bool is_open() const { return patterns.empty() || patterns.begin()->first != IRREGULAR; }

    // How many tiles, for each call and each row and column at which the lost part starts.
    // IRREGULAR stands alone, so that the order of the losses does not matter.
    std::map<u64, u64> patterns;
};

// What one call does about the NaNs that it loses: it notes them, or if `keeps`, puts them back.
struct NanWatch {
    explicit operator bool() const { return keeps || losses->is_open(); }
    void lose(const Lanes& lanes, ShortTile& result) const {
        Lanes lost = lanes.without(result.undefined);
        if (!lost) return;
        if (!keeps) return losses->add(lost, pc);
        result.lengthen(SIDE);
        lost.fill(result, QUIET_NAN);
    }
    Losses* losses;
    u32 pc;
    bool keeps;
};

}  // namespace ttc
