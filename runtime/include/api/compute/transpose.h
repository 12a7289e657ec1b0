#pragma once

#include "api/compute/common.h"

namespace ckernel {

namespace native {
void transpose_init(uint32_t cb) TTC_NATIVE(transpose_init);
void transpose_tile(uint32_t cb, uint32_t tile, uint32_t dst) TTC_NATIVE(transpose_tile);
}  // namespace native

template <TTC_WIDTH> TTC_INLINE void transpose_init(uint32_t cb, TTC_LINE) { native::transpose_init(cb); }
template <TTC_WIDTH> TTC_INLINE void transpose_tile(uint32_t cb, uint32_t tile, uint32_t dst) { native::transpose_tile(cb, tile, dst); }
template <TTC_WIDTH> TTC_INLINE void transpose_block(uint32_t cb, uint32_t tile, uint32_t dst, uint32_t tiles) {
    for (uint32_t i = 0; i < tiles; i++) transpose_tile(cb, tile + i, dst + i);
}

}  // namespace ckernel
