// The format and the shape of each circular buffer's tiles.
#pragma once

#include "ttc/kernel.h"

// These are constants when the circular buffers are known as the kernel is built.
#ifdef TTC_TILE_SIZES
constexpr uint8_t unpack_src_format[] = {TTC_DATA_FORMATS}, unpack_tile_num_faces[] = {TTC_NUM_FACES};
constexpr uint8_t unpack_tile_r_dim[] = {TTC_TILE_ROWS}, unpack_tile_c_dim[] = {TTC_TILE_COLUMNS};
constexpr uint8_t unpack_tile_face_r_dim[] = {TTC_FACE_ROWS};
constexpr uint16_t unpack_tile_size[] = {TTC_TILE_SIZES};
#define DATA_FORMATS_DEFINED

constexpr TTC_INLINE int32_t get_tile_size(int32_t cb) { return unpack_tile_size[cb]; }
constexpr TTC_INLINE DataFormat get_dataformat(int32_t cb) { return DataFormat(unpack_src_format[cb]); }
constexpr TTC_INLINE uint32_t get_tile_hw(int32_t cb) { return unpack_tile_r_dim[cb] * unpack_tile_c_dim[cb]; }
constexpr TTC_INLINE uint32_t get_tile_num_faces(int32_t cb) { return unpack_tile_num_faces[cb]; }
#else
int32_t get_tile_size(int32_t cb) TTC_NATIVE(get_tile_size);
DataFormat get_dataformat(int32_t cb) TTC_NATIVE(get_dataformat);
constexpr uint32_t get_tile_hw(int32_t) { return 1024; }
constexpr uint32_t get_tile_num_faces(int32_t) { return 4; }
#endif
