#pragma once

#include "api/compute/common.h"
#include "tensor_shape.h"

namespace ckernel {

namespace native {
void reduce_init(PoolType pool, ReduceDim dim) TTC_NATIVE(reduce_init);
void reduce_tile(uint32_t in, uint32_t scaler, uint32_t tile, uint32_t scaler_tile, uint32_t dst, PoolType pool, ReduceDim dim)
    TTC_NATIVE(reduce_tile);
void reduce_tile_math(uint32_t dst, PoolType pool, ReduceDim dim, uint32_t faces) TTC_NATIVE(reduce_tile_math);
}  // namespace native

template <PoolType pool, ReduceDim dim, TTC_WIDTH> TTC_INLINE void reduce_init(uint32_t in, uint32_t scaler, uint32_t out, TTC_LINE) {
    native::reduce_init(pool, dim);
}
template <PoolType pool, ReduceDim dim, TTC_WIDTH>
TTC_INLINE void reduce_tile(uint32_t in, uint32_t scaler, uint32_t tile, uint32_t scaler_tile, uint32_t dst) {
    native::reduce_tile(in, scaler, tile, scaler_tile, dst, pool, dim);
}
template <PoolType pool, ReduceDim dim, TTC_WIDTH>
TTC_INLINE void reduce_block(uint32_t in, uint32_t scaler, uint32_t tile, uint32_t scaler_tile, uint32_t dst, uint32_t tiles) {
    for (uint32_t i = 0; i < tiles; i++) reduce_tile<pool, dim>(in, scaler, tile + i, scaler_tile, dst + i);
}
template <PoolType pool, ReduceDim dim, TTC_WIDTH> TTC_INLINE void reduce_tile_math(uint32_t dst, uint32_t faces = 4) {
    native::reduce_tile_math(dst, pool, dim, faces);
}
template <PoolType pool, ReduceDim dim, TTC_WIDTH> TTC_INLINE void reduce_tile_math(uint32_t dst, const TensorShape& shape) {
    native::reduce_tile_math(dst, pool, dim, shape.total_num_faces());
}
void reduce_uninit(uint32_t cb = 0) TTC_NATIVE(reduce_uninit);

}  // namespace ckernel
