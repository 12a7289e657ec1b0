#pragma once

#include_next "api/compute/eltwise_unary/typecast.h"

#ifdef TTC_HOSTED
namespace ckernel {
template <uint32_t from, uint32_t to, bool wide> TTC_INLINE void typecast_tile(uint32_t dst) { typecast_tile<from, to>(dst); }
}
#endif
