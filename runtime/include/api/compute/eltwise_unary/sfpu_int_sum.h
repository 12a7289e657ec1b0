#pragma once

#include_next "api/compute/eltwise_unary/sfpu_int_sum.h"

#ifdef TTC_HOSTED
#include "api/compute/add_int_sfpu.h"

namespace ckernel {
// The chip adds the next slot, whatever the other arguments say.
TTC_INLINE void sfpu_add_int(uint32_t dst, uint32_t = 2, int32_t = 8) {
    ttc::without_init([=] { add_int_tile<DataFormat::Int32>(dst, dst + 1, dst); });
}
}  // namespace ckernel
#endif
