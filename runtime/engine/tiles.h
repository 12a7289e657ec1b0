// Tile arithmetic, with no state: the unpacker, the FPU, the SFPU and the packer.
#pragma once

#include "base.h"

namespace ttc {

// DataFormat in tensix_types.h.
enum class Format : u32 { Float32 = 0, Bf16 = 5, Bfp8 = 6, Bfp4 = 7, Int32 = 8, UInt16 = 9, UInt32 = 24, UInt8 = 30, None = 255 };

const char* name_of(Format format);
inline bool is_integer(Format f) { return f == Format::Int32 || f == Format::UInt32 || f == Format::UInt16 || f == Format::UInt8; }

constexpr int SIDE = 32, FACE = 16, ELEMENTS = SIDE * SIDE;
constexpr u32 SIGN = 0x80000000, INFINITE = 0x7F800000, QUIET_NAN = 0x7FC00000;

// A block format has one exponent byte for each row of a face, then the signs and magnitudes.
constexpr int BLOCKS = ELEMENTS / FACE;

inline u32 tile_bytes(Format format) {
    switch (format) {
    case Format::Bf16:
    case Format::UInt16: return 2 * ELEMENTS;
    case Format::UInt8: return ELEMENTS;
    case Format::Bfp8: return BLOCKS + ELEMENTS;
    case Format::Bfp4: return BLOCKS + ELEMENTS / 2;
    default: return 4 * ELEMENTS;
    }
}

// A tile may have fewer and lower faces than a whole one, whose corner it then stands for.
struct TileShape {
    int rows() const { return face_rows * faces_down; }
    int columns() const { return FACE * faces_across; }
    bool is_whole() const { return rows() * columns() == ELEMENTS; }
    int face_rows = FACE, faces_down = 2, faces_across = 2;
};
u32 tile_bytes(Format format, const TileShape& shape);
// Between the bytes of a tile of `shape` and those of a whole one, which is zero elsewhere.
void widen(const u8* from, Format format, const TileShape& shape, u8* whole);
void crop(const u8* whole, Format format, const TileShape& shape, u8* to);

// Elements keep the order that they have in memory: four faces. Floats are held as f32.
struct alignas(64) Tile {
    static constexpr size_t index(size_t row, size_t column) {
        return (row / FACE * 2 + column / FACE) * FACE * FACE + row % FACE * FACE + column % FACE;
    }
    u32& at(int row, int column) { return bits[index(row, column)]; }
    u32 at(int row, int column) const { return bits[index(row, column)]; }
    u32 bits[ELEMENTS];
};

// A set of a tile's elements.
struct Lanes {
    explicit operator bool() const;
    Lanes operator|(const Lanes& other) const;
    Lanes without(const Lanes& other) const;
    Lanes transposed() const;
    // Row `row` in every row, and the first column in every column.
    Lanes spread_row(int row = 0) const;
    Lanes spread_column() const;
    void fill(Tile& tile, u32 bits) const;
    u32 rows[SIDE] = {};
};

// A tile that holds only its first `rows` rows. The others repeat the last of those, as padding does.
struct ShortTile : Tile {
    void lengthen(int to);
    void shorten();
    void clear();
    template <class Visit> INLINE void each_index(Visit visit) const {
        for (int face = 0; face < 4; face++) {
            size_t begin = face * FACE * FACE, end = begin + std::clamp(rows - face / 2 * FACE, 0, FACE) * FACE;
            for (size_t i = begin; i < end; i++) visit(i);
        }
    }
    int rows = SIDE;
    Lanes undefined;  // computed from poison, and so padding: see nans.h
};

// Denormals become zeros of the same sign.
INLINE u32 flushed(u32 bits) { return bits & INFINITE ? bits : bits & SIGN; }
// What the FPU and the packer make of a float: no NaN, no denormal and no -0.
INLINE u32 plain(u32 bits) {
    u32 exponent = bits & INFINITE;
    return exponent == 0 ? 0 : exponent == INFINITE ? bits & (SIGN | INFINITE) : bits;
}
INLINE u32 bf16_ties_away(u32 bits) { return (bits + 0x8000) & 0xFFFF0000; }
INLINE u32 bf16_ties_even(u32 bits) { return (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000; }

// Both return whether they met an exponent of 255.
bool decode(const u8* from, Format format, Tile& to);
// As the FPU sees a tile: no denormals, and only the bits of `mask`. With a branch, GCC 12 decodes an element at a time.
INLINE u32 as_operand(u32 bits, u32 mask) { return bits & mask & u32(-i32(bits & INFINITE) >> 31); }
bool decode_operand(const u8* from, Format format, u32 mask, Tile& to, int rows = SIDE);
// The rows after this many repeat the last of them.
int distinct_rows(const u8* from, Format format);
void make_plain(Tile& tile);
void transpose(Tile& tile);
// Exchanges the two faces off the diagonal.
void swap_faces(Tile& tile);

struct PackConfig {
    Format format;
    bool dst32, precise, accumulate;
    u32 relu;
};
void pack(const Tile& from, const PackConfig& config, u8* to);

struct FpuConfig {
    int phases;
    bool dst32, exact;
};
// The bits of each factor that the phases use. The wide factor is split 7 + 4, the narrow 5 + 5.
inline u32 wide_mask(int phases) { return phases > 2 ? 0xFFFFE000 : 0xFFFE0000; }
inline u32 narrow_mask(int phases) { return phases > 1 ? 0xFFFFC000 : 0xFFF80000; }
// Each adds to `dst`. A product may lengthen its operands.
void matmul(ShortTile& wide, ShortTile& narrow, const FpuConfig& config, ShortTile& dst);
void multiply(const Tile& narrow, const Tile& wide, const FpuConfig& config, Tile& dst);
void add(const Tile& a, const Tile& b, bool subtract, const FpuConfig& config, Tile& dst);

// The template arguments of an SFPU call are bytes of one word, with flags above them.
constexpr u32 APPROXIMATE = 1 << 24, PRECISE_INPUT = 1 << 25, NARROW = 1 << 26, FACES = 1 << 27, WORMHOLE = 1 << 29;
struct NanWatch;
// What an init or a call leaves in the SFPU's registers for later calls.
struct SfpuState {
    u32 constants[2] = {};
    u32 sums[SIDE] = {}, random[SIDE] = {};
    bool seeded = false;
};
struct SfpuCall {
    u32 option(int index) const { return options >> 8 * index & 255; }
    ShortTile* slots[4];  // whole, and in the order of the call's arguments
    u32 scalar, options;
    bool dst32;
    const NanWatch* watch;
    u32 more[2];  // the scalars after the first
    SfpuState* state;
};
// Returns what is wrong with the call, or null.
using SfpuFunction = const char* (*)(const SfpuCall&);
SfpuFunction find_sfpu(const std::string& name);

}  // namespace ttc
