#pragma once

#include "api/compute/common.h"

namespace ckernel {

void transpose_init(uint32_t cb) TTC_NATIVE(transpose_init);
void transpose_tile(uint32_t cb, uint32_t tile, uint32_t dst) TTC_NATIVE(transpose_tile);
TTC_INLINE void transpose_block(uint32_t cb, uint32_t tile, uint32_t dst, uint32_t tiles) {
    for (uint32_t i = 0; i < tiles; i++) transpose_tile(cb, tile + i, dst + i);
}

}  // namespace ckernel
