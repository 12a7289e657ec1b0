// What a hand-written compute kernel can ask of its settings and its buffers as it is built.
#pragma once

#include <array>

#include "llk_defs.h"
#include "ttc/descriptors.h"

#ifndef TTC_FULL_SYNC
#define TTC_FULL_SYNC 0
#define TTC_FIDELITY 4
#endif
#define DST_SYNC_MODE ckernel::DstSync(TTC_FULL_SYNC)
constexpr auto MATH_FIDELITY = ckernel::MathFidelity(TTC_FIDELITY == 1 ? 0 : TTC_FIDELITY);

#ifdef TTC_TILE_SIZES
namespace ttc {
template <class Of> constexpr auto for_each_buffer(Of of) {
    std::array<uint8_t, sizeof unpack_src_format> values{};
    for (uint32_t cb = 0; cb < values.size(); cb++) values[cb] = uint8_t(of(cb));
    return values;
}

// A tile of two faces has them side by side, unless it is narrow.
constexpr uint32_t faces_down(uint32_t cb) { return unpack_tile_num_faces[cb] > (unpack_tile_c_dim[cb] < 32 ? 1 : 2) ? 2 : 1; }

// The format in which a buffer's elements reach DST or the FPU.
constexpr DataFormat unpacked_format(uint32_t cb) {
    auto format = DataFormat(unpack_src_format[cb]);
    if (format != DataFormat::Float32 || (DST_ACCUM_MODE && TTC_UNPACK_TO_DEST >> cb & 1)) return format;
    return DST_ACCUM_MODE ? DataFormat::Tf32 : DataFormat::Float16_b;
}

void describe_tiles(uint32_t cb, uint32_t face_rows, uint32_t down, uint32_t across) TTC_NATIVE(describe_tiles);
template <uint32_t... cbs> TTC_INLINE void describe_small_tiles(std::integer_sequence<uint32_t, cbs...>) {
    ((unpack_tile_face_r_dim[cbs] * unpack_tile_num_faces[cbs] == 64
          ? void()
          : describe_tiles(cbs, unpack_tile_face_r_dim[cbs], faces_down(cbs), unpack_tile_num_faces[cbs] / faces_down(cbs))),
     ...);
}
}  // namespace ttc

constexpr auto unpack_dst_format = ttc::for_each_buffer(ttc::unpacked_format);
constexpr auto unpack_partial_face = ttc::for_each_buffer([](uint32_t cb) { return unpack_tile_r_dim[cb] < 32; });
constexpr auto unpack_narrow_tile = ttc::for_each_buffer([](uint32_t cb) { return unpack_tile_c_dim[cb] < 32; });
constexpr auto unpack_num_faces_r_dim = ttc::for_each_buffer(ttc::faces_down);
constexpr auto unpack_num_faces_c_dim = ttc::for_each_buffer([](uint32_t cb) { return unpack_tile_num_faces[cb] / ttc::faces_down(cb); });

#define TTC_SAME(name) constexpr auto& pack_##name = unpack_##name;
TTC_SAME(tile_num_faces) TTC_SAME(tile_r_dim) TTC_SAME(tile_c_dim) TTC_SAME(tile_face_r_dim) TTC_SAME(tile_size)
TTC_SAME(partial_face) TTC_SAME(narrow_tile) TTC_SAME(num_faces_r_dim) TTC_SAME(num_faces_c_dim) TTC_SAME(src_format)
#undef TTC_SAME
constexpr auto& pack_dst_format = unpack_src_format;

constexpr uint32_t get_operand_id(uint32_t cb) { return cb; }
constexpr uint32_t get_output_id(uint32_t cb) { return cb; }
constexpr uint32_t get_operand_src_format(uint32_t cb) { return unpack_src_format[cb]; }
constexpr uint32_t get_operand_dst_format(uint32_t cb) { return unpack_dst_format[cb]; }
constexpr uint32_t get_operand_num_faces(uint32_t cb) { return unpack_tile_num_faces[cb]; }
constexpr uint32_t get_operand_face_r_dim(uint32_t cb) { return unpack_tile_face_r_dim[cb]; }
constexpr uint32_t get_operand_tile_r_dim(uint32_t cb) { return unpack_tile_r_dim[cb]; }
constexpr uint32_t get_operand_tile_c_dim(uint32_t cb) { return unpack_tile_c_dim[cb]; }
constexpr uint32_t get_output_num_faces(uint32_t cb) { return unpack_tile_num_faces[cb]; }
constexpr uint32_t get_output_face_r_dim(uint32_t cb) { return unpack_tile_face_r_dim[cb]; }
#endif
