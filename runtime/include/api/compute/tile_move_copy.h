#pragma once

#include "api/compute/common.h"

namespace ckernel {

namespace native {
void copy_init(uint32_t cb) TTC_NATIVE(copy_init);
void set_copy_transpose(Transpose how) TTC_NATIVE(set_copy_transpose);
void copy_tile(uint32_t cb, uint32_t tile, uint32_t dst) TTC_NATIVE(copy_tile);
}  // namespace native

template <TTC_WIDTH> TTC_INLINE void copy_init(uint32_t cb, uint32_t of_faces = 0, uint32_t within_faces = 0, TTC_LINE) {
    native::copy_init(cb);
    if (of_faces || within_faces) native::set_copy_transpose(Transpose(2 * bool(of_faces) + bool(within_faces)));
}
template <TTC_WIDTH> TTC_INLINE void copy_tile(uint32_t cb, uint32_t tile, uint32_t dst) { native::copy_tile(cb, tile, dst); }
template <TTC_WIDTH> TTC_INLINE void copy_block(uint32_t cb, uint32_t tile, uint32_t dst, uint32_t tiles) {
    for (uint32_t i = 0; i < tiles; i++) copy_tile(cb, tile + i, dst + i);
}
TTC_INLINE void dummy_unpack(uint32_t) {}

// Deprecated in Metalium.
template <TTC_WIDTH> TTC_INLINE void copy_tile_init(uint32_t cb, TTC_LINE) { copy_init(cb); }
template <TTC_WIDTH> TTC_INLINE void copy_tile_to_dst_init_short(uint32_t cb, uint32_t of_faces = 0, uint32_t within_faces = 0, TTC_LINE) {
    copy_init(cb, of_faces, within_faces);
}
template <TTC_WIDTH> TTC_INLINE void copy_tile_to_dst_init_short_with_dt(uint32_t old_cb, uint32_t cb, uint32_t of_faces = 0) {
    reconfig_data_format_srca(old_cb, cb);
    copy_init(cb, of_faces);
}

}  // namespace ckernel
