// The sizes of tiles and faces, and the names of a core's threads.
#pragma once

#include "llk_defs.h"

namespace ckernel {

constexpr uint32_t FACE_HEIGHT = 16, FACE_WIDTH = 16, FACE_R_DIM = 16, FACE_C_DIM = 16, FACE_SIZE = 256;
constexpr uint32_t TILE_HEIGHT = 32, TILE_WIDTH = 32, TILE_R_DIM = 32, TILE_C_DIM = 32, TILE_NUM_FACES = 4;
// Rows of 16 elements, of 16 bits each.
constexpr uint32_t DEST_REGISTER_FULL_SIZE = 1024, DEST_REGISTER_HALF_SIZE = 512;
constexpr uint32_t DEST_NUM_TILES_FP16 = 16, DEST_NUM_TILES_FP16_HALF = 8;

enum ThreadId { BriscThreadId, UnpackThreadId, MathThreadId, PackThreadId };

template <class T> constexpr auto to_underlying(T value) { return static_cast<__underlying_type(T)>(value); }

}  // namespace ckernel
