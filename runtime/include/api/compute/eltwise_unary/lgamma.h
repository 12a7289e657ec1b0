#pragma once

#include_next "api/compute/eltwise_unary/lgamma.h"

#ifdef TTC_HOSTED
// The vendor's compiler runs out of registers on this one, so there is nothing to measure.
namespace ckernel {
TTC_NOT_MODELLED(lgamma_stirling_tile)
TTC_NOT_MODELLED(lgamma_stirling_tile_init)
}  // namespace ckernel
#endif
