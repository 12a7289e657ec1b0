// Unpacking and packing.
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "simd.h"
#include "tiles.h"

namespace ttc {

const char* name_of(Format format) {
    switch (format) {
    case Format::Float32: return "float32";
    case Format::Bf16: return "bfloat16";
    case Format::Bfp8: return "bfloat8_b";
    case Format::Bfp4: return "bfloat4_b";
    case Format::Int32: return "int32";
    case Format::UInt8: return "uint8";
    case Format::UInt16: return "uint16";
    case Format::UInt32: return "uint32";
    default: return "no format";
    }
}

namespace {

template <class T> INLINE T load(const u8* from, size_t index) {
    T value;
    std::memcpy(&value, from + index * sizeof(T), sizeof(T));
    return value;
}

INLINE u32 block_value(u32 byte, i32 exponent) {
    i32 magnitude = as_bits(float(i32(byte & 127))), biased = (magnitude >> 23) + exponent - 133;
    return ((byte & 128) << 24 | u32(biased) << 23 | (magnitude & 0x7FFFFF)) & u32((-magnitude & -biased) >> 31);
}

// Decodes the rows of faces from `first` to `last`. Returns whether any has an exponent of 255.
template <bool operand> bool decode_run(const u8* __restrict from, Format format, u32 mask, u32* __restrict to, size_t first, size_t last) {
    u32 largest = 0;
    auto finish = [mask, &largest](u32 bits) {
        largest = std::max(largest, bits & INFINITE);
        return operand ? as_operand(bits, mask) : bits;
    };
    switch (format) {
    case Format::Bf16:
        for (size_t i = first * FACE; i < last * FACE; i++) to[i] = finish(u32(load<u16>(from, i)) << 16);
        break;
    case Format::UInt8:
        for (size_t i = first * FACE; i < last * FACE; i++) to[i] = from[i];
        break;
    case Format::UInt16:
        for (size_t i = first * FACE; i < last * FACE; i++) to[i] = load<u16>(from, i);
        break;
    case Format::Bfp8:
    case Format::Bfp4: {
        // With a byte and an exponent for each element, one long loop does the rest.
        u8 widened[ELEMENTS], exponents[ELEMENTS];
        const u8* bytes = format == Format::Bfp8 ? from + BLOCKS : widened;
        for (size_t block = first; block < last; block++) std::memset(exponents + block * FACE, from[block], FACE);
        if (format == Format::Bfp4)
            for (size_t i = first * FACE / 2; i < last * FACE / 2; i++) widened[2 * i] = from[BLOCKS + i] << 4, widened[2 * i + 1] = from[BLOCKS + i] & 0xF0;
        for (size_t i = first * FACE; i < last * FACE; i++) to[i] = finish(block_value(bytes[i], exponents[i]));
        break;
    }
    default:
        for (size_t i = first * FACE; i < last * FACE; i++) to[i] = finish(load<u32>(from, i));
    }
    return largest == INFINITE;
}

template <class T> int count_distinct(const u8* from) {
    constexpr int WORDS = FACE * sizeof(T) / 8;  // in a row of a face
    auto word = [from](int row, int column, int i) { return load<u64>(from + Tile::index(row, column) * sizeof(T), i); };
    auto repeat_last = [&](int first, int count) {
        if (word(first, 0, 0) != word(SIDE - 1, 0, 0)) return false;
        u64 differences[WORDS] = {}, any = 0;
        for (int column = 0; column < SIDE; column += FACE)
            for (int row = 0; row < count; row++)
                for (int i = 0; i < WORDS; i++) differences[i] |= word(first, column, row * WORDS + i) ^ word(SIDE - 1, column, i);
        for (u64 difference : differences) any |= difference;
        return !any;
    };
    // By halves first: most tiles that have padding have little else.
    int rows = SIDE;
    for (int count = FACE; count > 1 && repeat_last(count, count); count /= 2) rows = count + 1;
    while (rows > 1 && repeat_last(rows - 2, 1)) rows--;
    return rows;
}

void repeat_row(Tile& tile, int from, int to) {
    for (int half = 0; half < SIDE; half += FACE) {
        u32 last[FACE];
        std::copy_n(&tile.at(from - 1, half), FACE, last);
        for (int row = from; row < to; row++)
            for (size_t i = 0; i < FACE; i++) tile.bits[Tile::index(row, half) + i] = last[i];
    }
}

void plain_all(Tile& tile) {
    for (u32& bits : tile.bits) bits = plain(bits);
}

// Four perfect shuffles transpose a face, and they vectorize.
void transpose_faces(Tile& tile) {
    constexpr int AREA = FACE * FACE, MIRROR[] = {0, 2, 1, 3};
    auto shuffle = [](const u32* __restrict from, u32* __restrict to) __attribute__((always_inline)) {
        for (int i = 0; i < AREA / 2; i++) to[2 * i] = from[i], to[2 * i + 1] = from[AREA / 2 + i];
    };
    Tile half_way;
    alignas(64) u32 between[AREA];
    for (int face = 0; face < 4; face++) shuffle(tile.bits + face * AREA, between), shuffle(between, half_way.bits + face * AREA);
    for (int face = 0; face < 4; face++) shuffle(half_way.bits + face * AREA, between), shuffle(between, tile.bits + MIRROR[face] * AREA);
}

#ifdef __x86_64__
// Squares of 8 x 8 stay in registers.
AVX2 void transpose_squares(Tile& tile) {
    auto load = [&](int row, int column, __m256* to) AVX2 {
        auto at = [&](int down, int across) { return reinterpret_cast<float*>(&tile.at(row + down, column + across)); };
        for (int half = 0; half < 8; half += 4) {
            __m256 rows[4], pairs[4];
            for (int i = 0; i < 4; i++) rows[i] = _mm256_loadu2_m128(at(i + 4, half), at(i, half));
            for (int i = 0; i < 4; i += 2) pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]), pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
            for (int i = 0; i < 2; i++) {
                to[half + 2 * i] = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0x44);
                to[half + 2 * i + 1] = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0xEE);
            }
        }
    };
#pragma GCC unroll 4
    for (int row = 0; row < SIDE; row += 8)
#pragma GCC unroll 4
        for (int column = row; column < SIDE; column += 8) {
            __m256 above[8], below[8];
            load(row, column, above);
            load(column, row, below);
            for (int i = 0; i < 8; i++) _mm256_store_ps(reinterpret_cast<float*>(&tile.at(column + i, row)), above[i]);
            for (int i = 0; i < 8; i++) _mm256_store_ps(reinterpret_cast<float*>(&tile.at(row + i, column)), below[i]);
        }
}
#else
constexpr auto transpose_squares = transpose_faces;
#endif

void pack_blocks(const Tile& from, const PackConfig& config, u8* to) {
    for (int block = 0; block < BLOCKS; block++) {
        u32 values[FACE], shared = 0;
        for (int i = 0; i < FACE; i++) {
            u32 bits = plain(from.bits[block * FACE + i]);
            // Unless it is told to be precise, the packer first rounds to 7 significant bits.
            values[i] = config.precise ? bits : (bits + 0x10000) & 0xFFFE0000;
            shared = std::max(shared, values[i] >> 23 & 255);
        }
        to[block] = shared;
        for (int i = 0; i < FACE; i++) {
            u32 exponent = values[i] >> 23 & 255, shift = std::min(17 + shared - exponent, 31u);
            u32 significand = exponent ? (values[i] & 0x7FFFFF) | 0x800000 : 0;
            u32 magnitude = std::min((significand + (1 << (shift - 1))) >> shift, 127u), sign = values[i] >> 31;
            int index = block * FACE + i;
            if (config.format == Format::Bfp8) {
                to[BLOCKS + index] = magnitude ? sign << 7 | magnitude : 0;
                continue;
            }
            u8 nibble = magnitude >> 4 ? sign << 3 | magnitude >> 4 : 0, &pair = to[BLOCKS + index / 2];
            pair = index % 2 ? pair | nibble << 4 : nibble;
        }
    }
}

// ReluType in llk_defs.h, with a bf16 threshold in the high half.
INLINE u32 relu(u32 bits, u32 config) {
    u32 threshold = config & 0xFFFF0000;
    if (bits & SIGN) return 0;
    if (config % 4 == 2) return bits > threshold ? bits : 0;
    return config % 4 == 3 ? std::min(bits, threshold) : bits;
}

void pack_any(const Tile& dst, const PackConfig& config, u8* __restrict to) {
    Tile changed, old;
    const Tile* from = &dst;
    bool integer = is_integer(config.format);
    if (config.relu % 4) {
        for (int i = 0; i < ELEMENTS; i++) changed.bits[i] = relu(from->bits[i], config.relu);
        from = &changed;
    }
    if (config.accumulate) {
        decode(to, config.format, old);
        const u32* fresh = from->bits;
        if (integer)
            for (int i = 0; i < ELEMENTS; i++) old.bits[i] += fresh[i];
        else if (config.format == Format::Float32)
            for (int i = 0; i < ELEMENTS; i++)
                old.bits[i] = flushed(as_bits(as_float(flushed(old.bits[i])) + as_float(flushed(fresh[i]))));
        else
            for (int i = 0; i < ELEMENTS; i++)
                old.bits[i] = bf16_ties_even(as_bits(as_float(old.bits[i]) + as_float(bf16_ties_away(plain(fresh[i])))));
        from = &old;
    }
    auto halves = [&](auto convert) __attribute__((always_inline)) {
        for (int i = 0; i < ELEMENTS; i++) {
            u16 half = convert(from->bits[i]);
            std::memcpy(to + 2 * i, &half, 2);
        }
    };
    switch (config.format) {
    case Format::Bf16: return halves([](u32 bits) { return bf16_ties_away(plain(bits)) >> 16; });
    case Format::UInt16: return halves([shift = config.dst32 ? 16 : 0](u32 bits) { return bits >> shift; });
    case Format::UInt8:
        for (int i = 0; i < ELEMENTS; i++) to[i] = std::clamp(i32(from->bits[i]), 0, 255);
        return;
    case Format::Bfp8:
    case Format::Bfp4: return pack_blocks(*from, config, to);
    default: std::memcpy(to, from->bits, sizeof(Tile));
    }
}

// Calls `copy` with the offsets in a tile of `shape` and in a whole one, and the size, of each part.
template <class Copy> u32 each_part(Format format, const TileShape& shape, Copy copy) {
    bool blocks = format == Format::Bfp8 || format == Format::Bfp4;
    u32 faces = shape.faces_down * shape.faces_across, rows = shape.face_rows;
    u32 exponents = blocks ? (faces * rows + 15) / 16 * 16 : 0, skipped = blocks ? BLOCKS : 0;
    u32 row_bytes = (tile_bytes(format) - skipped) / BLOCKS;
    for (u32 face = 0; face < faces; face++) {
        u32 first_row = (face / shape.faces_across * 2 + face % shape.faces_across) * FACE;
        if (blocks) copy(face * rows, first_row, rows);
        copy(exponents + face * rows * row_bytes, skipped + first_row * row_bytes, rows * row_bytes);
    }
    return exponents + faces * rows * row_bytes;
}

}  // namespace

u32 tile_bytes(Format format, const TileShape& shape) {
    return shape.is_whole() ? tile_bytes(format) : each_part(format, shape, [](u32, u32, u32) {});
}

void widen(const u8* from, Format format, const TileShape& shape, u8* whole) {
    std::memset(whole, 0, tile_bytes(format));
    each_part(format, shape, [&](u32 small, u32 large, u32 size) { std::memcpy(whole + large, from + small, size); });
}

void crop(const u8* whole, Format format, const TileShape& shape, u8* to) {
    each_part(format, shape, [&](u32 small, u32 large, u32 size) { std::memcpy(to + small, whole + large, size); });
}

void swap_faces(Tile& tile) { std::swap_ranges(&tile.at(0, FACE), &tile.at(FACE, 0), &tile.at(FACE, 0)); }

bool decode(const u8* from, Format format, Tile& to) { return simd<decode_run<false>>(from, format, 0, to.bits, 0, BLOCKS); }

bool decode_operand(const u8* from, Format format, u32 mask, Tile& to, int rows) {
    auto run = [&](int first, int count) { return simd<decode_run<true>>(from, format, mask, to.bits, first, first + count); };
    if (rows >= FACE) return run(0, rows > FACE ? BLOCKS : BLOCKS / 2);
    return run(0, rows) | run(FACE, rows);
}

int distinct_rows(const u8* from, Format format) {
    if (format == Format::Bf16) return simd<count_distinct<u16>>(from);
    return format == Format::Float32 ? simd<count_distinct<u32>>(from) : SIDE;
}

void ShortTile::lengthen(int to) {
    if (rows < to) simd<repeat_row>(*this, std::exchange(rows, to), to);
}

void ShortTile::shorten() {
    if (rows == SIDE) rows = distinct_rows(reinterpret_cast<const u8*>(bits), Format::Float32);
}

void ShortTile::clear() {
    rows = 1;
    undefined = {};
    for (int half = 0; half < SIDE; half += FACE) std::fill_n(&at(0, half), FACE, 0);
}

void make_plain(Tile& tile) { simd<plain_all>(tile); }
void transpose(Tile& tile) { simd<transpose_faces, transpose_squares>(tile); }
void pack(const Tile& from, const PackConfig& config, u8* to) { simd<pack_any>(from, config, to); }

}  // namespace ttc
