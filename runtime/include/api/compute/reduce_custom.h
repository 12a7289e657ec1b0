// The greatest element of each row of several tiles.
#pragma once

#include "api/compute/reduce.h"

namespace ckernel {

namespace native {
void reduce_block_max_row(uint32_t in, uint32_t scaler, uint32_t tile, uint32_t scaler_tile, uint32_t dst, uint32_t tiles)
    TTC_NATIVE(reduce_block_max_row);
inline uint32_t max_row_tiles;
TTC_INLINE void max_row_init(uint32_t tiles) { max_row_tiles = tiles, reduce_init(PoolType::MAX, ReduceDim::REDUCE_ROW); }
}  // namespace native

#define TTC_INITS(name)                                                                                                       \
    template <uint32_t tiles, bool = false, TTC_WIDTH> TTC_INLINE void name(const TensorShape&, uint32_t) { native::max_row_init(tiles); } \
    template <uint32_t tiles, bool = false, uint32_t = 4> TTC_INLINE void name(uint32_t) { native::max_row_init(tiles); }
#define TTC_REINITS(name)                                                                                                     \
    TTC_INITS(name)                                                                                                           \
    template <TTC_WIDTH> TTC_INLINE void name##_runtime(const TensorShape&, uint32_t, uint32_t tiles, bool = false) { native::max_row_init(tiles); } \
    TTC_INLINE void name##_runtime(uint32_t, uint32_t tiles, bool = false, uint32_t = 4) { native::max_row_init(tiles); }
TTC_INITS(reduce_block_max_row_init)
#ifdef ARCH_BLACKHOLE
TTC_REINITS(reduce_block_max_row_reinit_short)
TTC_REINITS(reduce_block_max_row_reinit_minimal)
#endif
#undef TTC_REINITS
#undef TTC_INITS
TTC_INLINE void reduce_block_max_row_init_runtime(const TensorShape&, uint32_t, uint32_t tiles, uint32_t, uint32_t, bool = false) {
    native::max_row_init(tiles);
}
TTC_INLINE void reduce_block_max_row_init_runtime(uint32_t, uint32_t tiles, uint32_t, uint32_t, bool = false, uint32_t = 4) {
    native::max_row_init(tiles);
}

// With a trigger, the unpack thread waits for the pack thread's word that the tiles are written.
TTC_INLINE void reduce_block_max_row_runtime(uint32_t in, uint32_t scaler, uint32_t tile, uint32_t dst, bool trigger = false,
                                             bool = false, uint32_t = 4) {
    if (trigger) t6_semaphore_wait_on_zero<p_stall::STALL_UNPACK>(semaphore::FPU_SFPU);
    native::reduce_block_max_row(in, scaler, tile, 0, dst, native::max_row_tiles);
}
template <TTC_WIDTH>
TTC_INLINE void reduce_block_max_row_runtime(const TensorShape&, uint32_t in, uint32_t scaler, uint32_t tile, uint32_t dst,
                                             bool trigger = false, bool = false) {
    reduce_block_max_row_runtime(in, scaler, tile, dst, trigger);
}
template <uint32_t tiles, bool trigger = false, uint32_t = 4>
TTC_INLINE void reduce_block_max_row(uint32_t in, uint32_t scaler, uint32_t tile, uint32_t dst) {
    native::max_row_tiles = tiles, reduce_block_max_row_runtime(in, scaler, tile, dst, trigger);
}
template <uint32_t tiles, bool trigger = false, TTC_WIDTH>
TTC_INLINE void reduce_block_max_row(const TensorShape&, uint32_t in, uint32_t scaler, uint32_t tile, uint32_t dst) {
    reduce_block_max_row<tiles, trigger>(in, scaler, tile, dst);
}

TTC_INLINE void reduce_block_max_row_uninit_runtime(uint32_t cb, bool trigger = false, bool overlap_first_half = false) {
    reduce_uninit(cb);
    if (trigger) t6_semaphore_get(semaphore::FPU_SFPU);
    if (trigger && overlap_first_half) t6_semaphore_get(semaphore::UNPACK_MATH_DONE);
}
template <bool trigger = false> TTC_INLINE void reduce_block_max_row_uninit(uint32_t cb) { reduce_block_max_row_uninit_runtime(cb, trigger); }

}  // namespace ckernel
