#pragma once

#include "api/compute/common.h"

namespace ckernel {

#define TTC_TILES uint32_t in0, uint32_t in1, uint32_t tile0, uint32_t tile1, uint32_t dst
#define TTC_BROADCAST(op)                                                                          \
    void op##_bcast_rows_init(uint32_t in0, uint32_t in1) TTC_NATIVE(op##_bcast_rows_init);        \
    void op##_bcast_cols_init(uint32_t in0, uint32_t in1) TTC_NATIVE(op##_bcast_cols_init);        \
    void op##_bcast_scalar_init(uint32_t in0, uint32_t in1) TTC_NATIVE(op##_bcast_scalar_init);    \
    void op##_tiles_bcast_rows(TTC_TILES, uint32_t row = 0) TTC_NATIVE(op##_tiles_bcast_rows);     \
    void op##_tiles_bcast_cols(TTC_TILES) TTC_NATIVE(op##_tiles_bcast_cols);                       \
    void op##_tiles_bcast_scalar(TTC_TILES) TTC_NATIVE(op##_tiles_bcast_scalar);                   \
    template <BroadcastType type> TTC_INLINE void op##_tiles_bcast(TTC_TILES, uint32_t row = 0) {  \
        static_assert(type != BroadcastType::NONE);                                                \
        if (type == BroadcastType::ROW) op##_tiles_bcast_rows(in0, in1, tile0, tile1, dst, row);   \
        if (type == BroadcastType::COL) op##_tiles_bcast_cols(in0, in1, tile0, tile1, dst);        \
        if (type == BroadcastType::SCALAR) op##_tiles_bcast_scalar(in0, in1, tile0, tile1, dst);   \
    }
TTC_BROADCAST(add)
TTC_BROADCAST(sub)
TTC_BROADCAST(mul)
#undef TTC_BROADCAST
#undef TTC_TILES

}  // namespace ckernel
