#pragma once

#include_next "api/compute/compute_kernel_api.h"

#ifdef TTC_HOSTED
#include "api/compute/add_int_sfpu.h"
#include "api/compute/binary_max_min.h"
#include "api/compute/eltwise_binary_sfpu.h"

namespace ckernel {

// The rows of a block of tiles. Each result is in the first tile of its row of tiles.
template <PoolType pool, DataFormat format, ReduceDim dim = ReduceDim::REDUCE_COL, bool wide = DST_ACCUM_MODE>
TTC_INLINE void sfpu_reduce(uint32_t dst, uint32_t columns, uint32_t rows = 1) {
    constexpr bool is_float = format == DataFormat::Float32 || format == DataFormat::Float16_b, is_signed = format == DataFormat::Int32;
    if (columns * rows > 1 && (dim != ReduceDim::REDUCE_ROW || pool == PoolType::AVG)) ttc::unsupported("this sfpu_reduce of several tiles");
    for (uint32_t first = dst; first < dst + rows * columns; first += columns) {
        for (uint32_t other = first + 1; other < first + columns; other++)
            ttc::without_init([=] {
                if (pool == PoolType::SUM) is_float ? add_binary_tile(first, other, first) : add_int_tile<format>(first, other, first);
                else if (is_float) pool == PoolType::MAX ? binary_max_tile(first, other, first) : binary_min_tile(first, other, first);
                else if (pool == PoolType::MAX) (is_signed ? binary_max_int32_tile : binary_max_uint32_tile)(first, other, first);
                else (is_signed ? binary_min_int32_tile : binary_min_uint32_tile)(first, other, first);
            });
        sfpu_reduce<pool, format, dim>(first);
    }
}

TTC_NOT_MODELLED(tiled_prod_tile)
TTC_NOT_MODELLED(tiled_prod_tile_init)
TTC_NOT_MODELLED(max_reduce_with_indices)
TTC_NOT_MODELLED(max_reduce_with_indices_init)

}  // namespace ckernel
#endif
