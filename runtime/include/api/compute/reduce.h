#pragma once

#include "api/compute/common.h"

namespace ckernel {

namespace native {
void reduce_init(PoolType pool, ReduceDim dim) TTC_NATIVE(reduce_init);
void reduce_tile(uint32_t in, uint32_t scaler, uint32_t tile, uint32_t scaler_tile, uint32_t dst, PoolType pool, ReduceDim dim)
    TTC_NATIVE(reduce_tile);
}  // namespace native

template <PoolType pool, ReduceDim dim> TTC_INLINE void reduce_init(uint32_t in, uint32_t scaler, uint32_t out) {
    native::reduce_init(pool, dim);
}
template <PoolType pool, ReduceDim dim>
TTC_INLINE void reduce_tile(uint32_t in, uint32_t scaler, uint32_t tile, uint32_t scaler_tile, uint32_t dst) {
    native::reduce_tile(in, scaler, tile, scaler_tile, dst, pool, dim);
}
void reduce_uninit(uint32_t cb = 0) TTC_NATIVE(reduce_uninit);

}  // namespace ckernel
