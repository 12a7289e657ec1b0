#pragma once

#include_next "api/compute/sfpu_binary_bcast.h"

#ifdef TTC_HOSTED
namespace ckernel {

#define TTC_BROADCAST_INITS(op)                                               \
    TTC_INLINE void sfpu_##op##_bcast_row_init() { sfpu_bcast_row_init(); } \
    TTC_INLINE void sfpu_##op##_bcast_col_init() { sfpu_bcast_col_init(); }
TTC_BROADCAST_INITS(add)
TTC_BROADCAST_INITS(sub)
TTC_BROADCAST_INITS(mul)
#undef TTC_BROADCAST_INITS

TTC_INLINE void sfpu_normalize_bcast_col_two_tiles(uint32_t first, uint32_t second, uint32_t mean, uint32_t factor) {
    sfpu_normalize_bcast_col(first, mean, factor), sfpu_normalize_bcast_col(second, mean, factor);
}

template <BroadcastType dim> TTC_INLINE void sfpu_bcast_init() {
    static_assert(dim == BroadcastType::ROW || dim == BroadcastType::COL, "the SFPU broadcasts a row or a column");
    dim == BroadcastType::ROW ? sfpu_bcast_row_init() : sfpu_bcast_col_init();
}

template <BroadcastType dim, auto op, bool wide = DST_ACCUM_MODE> TTC_INLINE void sfpu_bcast(uint32_t data, uint32_t other) {
    constexpr bool row = dim == BroadcastType::ROW;
    if (op == decltype(op)::ELWADD) row ? sfpu_add_bcast_row(data, other) : sfpu_add_bcast_col(data, other);
    else if (op == decltype(op)::ELWSUB) row ? sfpu_sub_bcast_row(data, other) : sfpu_sub_bcast_col(data, other);
    else row ? sfpu_mul_bcast_row(data, other) : sfpu_mul_bcast_col(data, other);
}

}  // namespace ckernel
#endif
