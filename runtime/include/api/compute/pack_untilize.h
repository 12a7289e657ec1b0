// From tiles to rows of elements, by the packer.
#pragma once

#include "api/compute/tile_move_copy.h"
#include "ckernel_defs.h"

namespace ckernel {

namespace native {
void pack_rows_init(uint32_t cb) TTC_NATIVE(pack_untilize_dest_init);
// Slots become the tiles from `first` on of rows that are `width` tiles long, and that start `page` pages in.
void pack_rows(uint32_t cb, uint32_t dst, uint32_t tiles, uint32_t width, uint32_t first, uint32_t page, uint32_t columns)
    TTC_NATIVE(pack_untilize_dest);

TTC_INLINE void untilize(uint32_t in, uint32_t tile, uint32_t tiles, uint32_t out, uint32_t width, uint32_t first, uint32_t page) {
    tile_regs_acquire();
    copy_block(in, tile, 0, tiles);
    commit(), tile_regs_wait();
    pack_rows(out, 0, tiles, width, first, page, TILE_C_DIM);
    release();
}
}  // namespace native

#define TTC_BLOCK uint32_t tiles = 8, uint32_t width = tiles
template <TTC_BLOCK, bool narrow = false, uint32_t columns = TILE_C_DIM, bool dense = false, bool = true, TTC_WIDTH>
TTC_INLINE void pack_untilize_dest_init(uint32_t out, TTC_LINE) { native::pack_rows_init(out); }
template <TTC_BLOCK, TTC_WIDTH> TTC_INLINE void pack_untilize_init(uint32_t in, uint32_t out, TTC_LINE) {
    copy_init(in), native::pack_rows_init(out);
}
template <TTC_BLOCK, TTC_WIDTH> TTC_INLINE void pack_untilize_init_skip_remap(uint32_t in, uint32_t out, TTC_LINE) { pack_untilize_init(in, out); }
template <TTC_BLOCK, TTC_WIDTH> TTC_INLINE void pack_untilize_block(uint32_t in, uint32_t times, uint32_t out, uint32_t block = 0) {
    for (uint32_t i = 0; i < times; i++) native::untilize(in, 0, tiles, out, width, block * tiles, 0);
}
template <TTC_BLOCK, bool diagonal = false, bool narrow = false, uint32_t columns = TILE_C_DIM, uint32_t offset = 0, bool dense = false>
TTC_INLINE void pack_untilize_dest(uint32_t out, uint32_t height = 1, uint32_t block = 0, uint32_t dst = 0) {
    if (diagonal || dense) ttc::unsupported("pack_untilize_dest with diagonal or dense");
    for (uint32_t row = 0; row < height; row++)
        native::pack_rows(out, dst + offset + row * tiles, tiles, width, block * tiles, row * width, narrow ? columns : TILE_C_DIM);
}
#undef TTC_BLOCK
template <TTC_WIDTH> TTC_INLINE void pack_untilize_uninit(uint32_t out) { pack_reconfig_data_format(out), pack_init(out); }

}  // namespace ckernel
