#pragma once

#include "api/compute/common.h"

namespace ckernel {

void copy_init(uint32_t cb) TTC_NATIVE(copy_init);
void copy_tile(uint32_t cb, uint32_t tile, uint32_t dst) TTC_NATIVE(copy_tile);
TTC_INLINE void copy_block(uint32_t cb, uint32_t tile, uint32_t dst, uint32_t tiles) {
    for (uint32_t i = 0; i < tiles; i++) copy_tile(cb, tile + i, dst + i);
}

// Deprecated in Metalium.
TTC_INLINE void copy_tile_init(uint32_t cb) { copy_init(cb); }
TTC_INLINE void copy_tile_to_dst_init_short(uint32_t cb) { copy_init(cb); }
TTC_INLINE void copy_tile_to_dst_init_short_with_dt(uint32_t old_cb, uint32_t cb) {
    reconfig_data_format_srca(old_cb, cb);
    copy_init(cb);
}

}  // namespace ckernel
