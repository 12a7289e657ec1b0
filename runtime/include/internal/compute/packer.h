#pragma once

namespace ckernel {

namespace native {
void pack(uint32_t dst, uint32_t cb, uint32_t tile, bool out_of_order) TTC_NATIVE(pack_tile);
void pack_block(uint32_t dst, uint32_t cb, uint32_t tile, bool out_of_order, uint32_t tiles) TTC_NATIVE(pack_block);
// From then on, each pack_tile takes `width` tiles.
void pack_init(uint32_t cb, uint32_t width) TTC_NATIVE(pack_init);
void set_pack_mask(int32_t dim) TTC_NATIVE(set_pack_mask);
}  // namespace native

TTC_INLINE void pack_init(uint32_t cb, TTC_LINE) { native::pack_init(cb, 1); }
template <bool out_of_order = false, TTC_WIDTH> TTC_INLINE void pack_tile(uint32_t dst, uint32_t cb, uint32_t tile = 0) {
    native::pack(dst, cb, tile, out_of_order);
}
template <TTC_WIDTH> TTC_INLINE void pack_block(uint32_t dst, uint32_t cb, uint32_t tiles) {
    for (uint32_t i = 0; i < tiles; i++) pack_tile(dst + i, cb);
}
TTC_INLINE void dummy_pack(uint32_t) {}
void pack_reconfig_l1_acc(uint32_t enable) TTC_NATIVE(pack_reconfig_l1_acc);
void pack_relu_config(ReluConfig config) TTC_NATIVE(pack_relu_config);

}  // namespace ckernel
