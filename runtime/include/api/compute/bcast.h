#pragma once

#include "api/compute/eltwise_binary.h"
#include "api/compute/tile_move_copy.h"

namespace ckernel {

#define TTC_TILES uint32_t in0, uint32_t in1, uint32_t tile0, uint32_t tile1, uint32_t dst
#define TTC_INIT(name)                                                             \
    namespace native {                                                             \
    void name(uint32_t in0, uint32_t in1) TTC_NATIVE(name);                        \
    }                                                                              \
    TTC_INLINE void name(uint32_t in0, uint32_t in1, TTC_LINE) { native::name(in0, in1); }
#define TTC_BROADCAST(op)                                                                                                  \
    TTC_INIT(op##_bcast_rows_init) TTC_INIT(op##_bcast_cols_init) TTC_INIT(op##_bcast_scalar_init)                         \
    namespace native {                                                                                                     \
    void op##_rows(TTC_TILES, uint32_t row) TTC_NATIVE(op##_tiles_bcast_rows);                                             \
    void op##_cols(TTC_TILES) TTC_NATIVE(op##_tiles_bcast_cols);                                                           \
    void op##_scalar(TTC_TILES) TTC_NATIVE(op##_tiles_bcast_scalar);                                                       \
    }                                                                                                                      \
    template <TTC_WIDTH> TTC_INLINE void op##_tiles_bcast_rows(TTC_TILES, uint32_t row = 0) {                              \
        native::op##_rows(in0, in1, tile0, tile1, dst, row);                                                               \
    }                                                                                                                      \
    template <TTC_WIDTH> TTC_INLINE void op##_tiles_bcast_cols(TTC_TILES) { native::op##_cols(in0, in1, tile0, tile1, dst); }     \
    template <TTC_WIDTH> TTC_INLINE void op##_tiles_bcast_scalar(TTC_TILES) { native::op##_scalar(in0, in1, tile0, tile1, dst); } \
    template <BroadcastType type, TTC_WIDTH> TTC_INLINE void op##_tiles_bcast(TTC_TILES, uint32_t row = 0) {               \
        if (type == BroadcastType::NONE) op##_tiles(in0, in1, tile0, tile1, dst);                                          \
        if (type == BroadcastType::ROW) native::op##_rows(in0, in1, tile0, tile1, dst, row);                               \
        if (type == BroadcastType::COL) native::op##_cols(in0, in1, tile0, tile1, dst);                                    \
        if (type == BroadcastType::SCALAR) native::op##_scalar(in0, in1, tile0, tile1, dst);                               \
    }                                                                                                                      \
    namespace detail {                                                                                                     \
    template <BroadcastType type> TTC_INLINE void op##_bcast_init(uint32_t in0, uint32_t in1, bool accumulate) {           \
        if (type == BroadcastType::NONE) op##_init(in0, in1, accumulate);                                                  \
        if (type == BroadcastType::ROW) op##_bcast_rows_init(in0, in1);                                                    \
        if (type == BroadcastType::COL) op##_bcast_cols_init(in0, in1);                                                    \
        if (type == BroadcastType::SCALAR) op##_bcast_scalar_init(in0, in1);                                               \
    }                                                                                                                      \
    }
TTC_BROADCAST(add)
TTC_BROADCAST(sub)
TTC_BROADCAST(mul)

template <EltwiseBinaryType op, BroadcastType type> TTC_INLINE void bcast_init(uint32_t in0, uint32_t in1, TTC_LINE) {
    TTC_CHOOSE(op, detail::, _bcast_init<type>(in0, in1, false));
}
template <EltwiseBinaryType op, BroadcastType type, TTC_WIDTH> TTC_INLINE void any_tiles_bcast(TTC_TILES, uint32_t row = 0) {
    TTC_CHOOSE(op, , _tiles_bcast<type>(in0, in1, tile0, tile1, dst, row));
}
#undef TTC_BROADCAST
#undef TTC_INIT
#undef TTC_TILES

namespace native {
void unary_bcast(uint32_t cb, uint32_t tile, uint32_t dst, BroadcastType type) TTC_NATIVE(unary_bcast);
}
template <BroadcastType, TTC_WIDTH> TTC_INLINE void unary_bcast_init(uint32_t cb) { copy_init(cb); }
template <BroadcastType type, TTC_WIDTH> TTC_INLINE void unary_bcast(uint32_t cb, uint32_t tile, uint32_t dst) {
    native::unary_bcast(cb, tile, dst, type);
}
template <BroadcastType> TTC_INLINE void unary_bcast_uninit(uint32_t) {}

}  // namespace ckernel

#ifdef TTC_HOSTED
template <EltwiseBinaryType op, BroadcastType type, MathFidelity, EltwiseBinaryReuseDestType side = EltwiseBinaryReuseDestType::NONE>
TTC_INLINE void llk_math_eltwise_binary_init(uint32_t in0, uint32_t in1, uint32_t accumulate = 0) {
    if constexpr (side != EltwiseBinaryReuseDestType::NONE) {
        ckernel::detail::binary_reuse_dest_init<op, side>(in0, 0);
    } else {
        TTC_CHOOSE(op, ckernel::detail::, _bcast_init<type>(in0, in1, accumulate));
    }
}
#endif
