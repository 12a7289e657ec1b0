// Unpacking and packing.
#include "tiles.h"

namespace ttc {

const char* name_of(Format format) {
    switch (format) {
    case Format::Float32: return "float32";
    case Format::Bf16: return "bfloat16";
    case Format::Bfp8: return "bfloat8_b";
    case Format::Bfp4: return "bfloat4_b";
    case Format::Int32: return "int32";
    case Format::UInt16: return "uint16";
    case Format::UInt32: return "uint32";
    default: return "no format";
    }
}

// A block format has one exponent byte for each row of a face, then the signs and magnitudes.
constexpr int BLOCKS = ELEMENTS / FACE;

u32 tile_bytes(Format format) {
    switch (format) {
    case Format::Bf16:
    case Format::UInt16: return 2 * ELEMENTS;
    case Format::Bfp8: return BLOCKS + ELEMENTS;
    case Format::Bfp4: return BLOCKS + ELEMENTS / 2;
    default: return 4 * ELEMENTS;
    }
}

template <class T> static INLINE T load(const u8* from, int index) {
    T value;
    std::memcpy(&value, from + index * sizeof(T), sizeof(T));
    return value;
}

static INLINE u32 block_value(u32 byte, i32 exponent) {
    i32 magnitude = as_bits(float(i32(byte & 127))), biased = (magnitude >> 23) + exponent - 133;
    return magnitude && biased > 0 ? (byte & 128) << 24 | biased << 23 | (magnitude & 0x7FFFFF) : 0;
}

template <class Finish> static INLINE void decode_with(const u8* __restrict from, Format format, u32* __restrict to, Finish finish) {
    switch (format) {
    case Format::Bf16:
        for (int i = 0; i < ELEMENTS; i++) to[i] = finish(u32(load<u16>(from, i)) << 16);
        break;
    case Format::UInt16:
        for (int i = 0; i < ELEMENTS; i++) to[i] = load<u16>(from, i);
        break;
    case Format::Bfp8:
        for (int block = 0; block < BLOCKS; block++)
            for (int i = block * FACE; i < (block + 1) * FACE; i++) to[i] = finish(block_value(from[BLOCKS + i], from[block]));
        break;
    case Format::Bfp4:
        for (int i = 0; i < ELEMENTS; i++)
            to[i] = finish(block_value(from[BLOCKS + i / 2] << (i % 2 ? 0 : 4) & 0xF0, from[i / FACE]));
        break;
    default:
        for (int i = 0; i < ELEMENTS; i++) to[i] = finish(load<u32>(from, i));
    }
}

SIMD void decode(const u8* from, Format format, Tile& to) {
    decode_with(from, format, to.bits, [](u32 bits) { return bits; });
}

SIMD void decode_operand(const u8* from, Format format, u32 mask, Tile& to) {
    decode_with(from, format, to.bits, [mask](u32 bits) { return bits & INFINITE ? bits & mask : 0; });
}

SIMD void make_plain(Tile& tile) {
    for (u32& bits : tile.bits) bits = plain(bits);
}

// Four perfect shuffles transpose a face, and they vectorize.
SIMD void transpose(Tile& tile) {
    constexpr int AREA = FACE * FACE, MIRROR[] = {0, 2, 1, 3};
    auto shuffle = [](const u32* __restrict from, u32* __restrict to) __attribute__((always_inline)) {
        for (int i = 0; i < AREA / 2; i++) to[2 * i] = from[i], to[2 * i + 1] = from[AREA / 2 + i];
    };
    Tile half_way;
    alignas(64) u32 between[AREA];
    for (int face = 0; face < 4; face++) shuffle(tile.bits + face * AREA, between), shuffle(between, half_way.bits + face * AREA);
    for (int face = 0; face < 4; face++) shuffle(half_way.bits + face * AREA, between), shuffle(between, tile.bits + MIRROR[face] * AREA);
}

static void pack_blocks(const Tile& from, const PackConfig& config, u8* to) {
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
static INLINE u32 relu(u32 bits, u32 config) {
    u32 threshold = config & 0xFFFF0000;
    if (bits & SIGN) return 0;
    if (config % 4 == 2) return bits > threshold ? bits : 0;
    return config % 4 == 3 ? std::min(bits, threshold) : bits;
}

SIMD void pack(const Tile& dst, const PackConfig& config, u8* __restrict to) {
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
    case Format::Bfp8:
    case Format::Bfp4: return pack_blocks(*from, config, to);
    default: std::memcpy(to, from->bits, sizeof(Tile));
    }
}

}  // namespace ttc
