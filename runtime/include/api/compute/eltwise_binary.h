#pragma once

#include "api/compute/common.h"

namespace ckernel {

#define TTC_TILES uint32_t in0, uint32_t in1, uint32_t tile0, uint32_t tile1, uint32_t dst
#define TTC_BINARY(op)                                                                                                      \
    namespace native {                                                                                                      \
    void op##_init(uint32_t in0, uint32_t in1, bool accumulate) TTC_NATIVE(op##_init);                                      \
    void op##_tiles(TTC_TILES) TTC_NATIVE(op##_tiles);                                                                      \
    void op##_reuse_init(EltwiseBinaryReuseDestType side) TTC_NATIVE(op##_reuse_dest_init);                                 \
    void op##_reuse(uint32_t cb, uint32_t tile, uint32_t dst, EltwiseBinaryReuseDestType side) TTC_NATIVE(op##_reuse_dest_tiles); \
    }                                                                                                                       \
    TTC_INLINE void op##_init(uint32_t in0, uint32_t in1, bool accumulate = false, TTC_LINE) { native::op##_init(in0, in1, accumulate); } \
    template <TTC_WIDTH> TTC_INLINE void op##_tiles(TTC_TILES) { native::op##_tiles(in0, in1, tile0, tile1, dst); }         \
    template <TTC_WIDTH> TTC_INLINE void op##_block(TTC_TILES, uint32_t tiles) {                                            \
        for (uint32_t i = 0; i < tiles; i++) op##_tiles(in0, in1, tile0 + i, tile1 + i, dst + i);                           \
    }                                                                                                                       \
    template <EltwiseBinaryReuseDestType side> TTC_INLINE void op##_reuse_dest_init(uint32_t, TTC_LINE) { native::op##_reuse_init(side); } \
    template <EltwiseBinaryReuseDestType side, TTC_WIDTH> TTC_INLINE void op##_reuse_dest_tiles(uint32_t cb, uint32_t tile, uint32_t dst) { \
        native::op##_reuse(cb, tile, dst, side);                                                                            \
    }
TTC_BINARY(add)
TTC_BINARY(sub)
TTC_BINARY(mul)
#undef TTC_BINARY
#undef TTC_TILES

// Makes the one of three calls that an EltwiseBinaryType names.
#define TTC_CHOOSE(op, scope, ...)                                                                          \
    static_assert(op != EltwiseBinaryType::ELWDIV && op != EltwiseBinaryType::ELWLESS, "the FPU has no such operation"); \
    if constexpr (op == EltwiseBinaryType::ELWADD) scope add##__VA_ARGS__;                                  \
    else if constexpr (op == EltwiseBinaryType::ELWSUB) scope sub##__VA_ARGS__;                             \
    else scope mul##__VA_ARGS__

template <bool full_init, EltwiseBinaryType op> TTC_INLINE void binary_tiles_init(uint32_t in0, uint32_t in1, bool accumulate = false, TTC_LINE) {
    TTC_CHOOSE(op, , _init(in0, in1, accumulate));
}

namespace detail {
template <EltwiseBinaryType op, EltwiseBinaryReuseDestType side> TTC_INLINE void binary_reuse_dest_init(uint32_t cb, uint32_t) {
    TTC_CHOOSE(op, , _reuse_dest_init<side>(cb));
}
template <EltwiseBinaryType op, EltwiseBinaryReuseDestType side, TTC_WIDTH>
TTC_INLINE void binary_reuse_dest_tiles(uint32_t cb, uint32_t tile, uint32_t dst) {
    TTC_CHOOSE(op, , _reuse_dest_tiles<side>(cb, tile, dst));
}
}  // namespace detail

}  // namespace ckernel
