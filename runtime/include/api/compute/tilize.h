// From rows of elements to tiles.
#pragma once

#include "api/compute/reduce.h"
#include "ckernel_defs.h"

namespace ckernel {

namespace native {
void tilize_init() TTC_NATIVE(tilize_init);
void tilize_uninit() TTC_NATIVE(tilize_uninit);
// Fills the first `tiles` slots, from rows that are `width` tiles long.
void tilize(uint32_t cb, uint32_t width, uint32_t first, uint32_t tiles) TTC_NATIVE(tilize_block);
void tilize_for_reduction(uint32_t in, uint32_t scaler, uint32_t width, uint32_t scaler_tile) TTC_NATIVE(unpack_tilizeA_B_block);

TTC_INLINE void tilize_rows(uint32_t in, uint32_t width, uint32_t out, uint32_t in_tile, uint32_t out_tile, uint32_t step) {
    for (uint32_t done = 0; done < width; done += step) {
        uint32_t tiles = std::min(step, width - done);
        tile_regs_acquire();
        tilize(in, width, in_tile + done, tiles);
        commit(), tile_regs_wait();
        pack_block(0, out, out_tile + done, true, tiles);
        release();
    }
}
}  // namespace native

template <TTC_WIDTH> TTC_INLINE void tilize_init(uint32_t, uint32_t, uint32_t out, TTC_LINE) { native::tilize_init(), pack_init(out); }
template <TTC_WIDTH> TTC_INLINE void tilize_init_short_with_dt(uint32_t old_in, uint32_t in, uint32_t width, uint32_t out) {
    reconfig_data_format_srca(old_in, in), tilize_init(in, width, out);
}
template <TTC_WIDTH> TTC_INLINE void tilize_block(uint32_t in, uint32_t width, uint32_t out, uint32_t in_tile = 0, uint32_t out_tile = 0) {
    native::tilize_rows(in, width, out, in_tile, out_tile, 1);
}
TTC_INLINE void tilize_uninit(uint32_t, uint32_t) { native::tilize_uninit(); }

// These take several tiles to a DST section.
#define TTC_FAST(suffix)                                                                                                   \
    template <TTC_WIDTH> TTC_INLINE void fast_tilize_init##suffix(uint32_t in, uint32_t width, uint32_t out, TTC_LINE) {   \
        tilize_init(in, width, out);                                                                                       \
    }                                                                                                                      \
    template <TTC_WIDTH> TTC_INLINE void fast_tilize_init_with_dt##suffix(uint32_t in, uint32_t width, uint32_t out) {     \
        reconfig_data_format(in, in), tilize_init(in, width, out);                                                         \
    }
TTC_FAST()
TTC_FAST(_skip_remap)
#undef TTC_FAST
template <bool wide = DST_ACCUM_MODE>
TTC_INLINE void fast_tilize_block(uint32_t in, uint32_t width, uint32_t out, uint32_t in_tile = 0, uint32_t out_tile = 0) {
#ifdef ARCH_BLACKHOLE
    native::tilize_rows(in, width, out, in_tile, out_tile, 4);
#else
    native::tilize_rows(in, width, out, in_tile, out_tile, wide ? 4 : 8);
#endif
}
template <TTC_WIDTH> TTC_INLINE void fast_tilize_uninit(uint32_t, uint32_t, uint32_t) { native::tilize_uninit(); }

// Rows go straight to a reduction, which leaves the packer's mask alone.
#if defined(REDUCE_OP) && defined(REDUCE_DIM)
template <bool = true, bool = false, TTC_WIDTH> TTC_INLINE void tilizeA_B_reduce_init(uint32_t, uint32_t, uint32_t, TTC_LINE) {
    native::reduce_init(REDUCE_OP, REDUCE_DIM), native::set_pack_mask(-1);
}
#endif
template <bool = true, uint32_t = true, bool = false, bool = false>
TTC_INLINE void unpack_tilizeA_B_block(uint32_t in, uint32_t scaler, uint32_t width, uint32_t scaler_tile) {
    native::tilize_for_reduction(in, scaler, width, scaler_tile);
}
TTC_INLINE void unpack_tilizeA_B_uninit(uint32_t) {}

}  // namespace ckernel
