// Subtracts one tile's first column from several tiles, and unpacks it once.
#pragma once

#include "api/compute/bcast.h"

namespace ckernel {

TTC_INLINE void sub_bcast_cols_init_short_custom(uint32_t in0, uint32_t in1, uint32_t, TTC_LINE) { sub_bcast_cols_init(in0, in1); }
void sub_tiles_bcast_cols_custom(uint32_t in0, uint32_t in1, uint32_t tile0, uint32_t tile1, uint32_t dst, uint32_t tiles)
    TTC_NATIVE(sub_tiles_bcast_cols_custom);

}  // namespace ckernel
