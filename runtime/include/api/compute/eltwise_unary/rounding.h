#pragma once

#include_next "api/compute/eltwise_unary/rounding.h"

#ifdef TTC_HOSTED
namespace ckernel {
TTC_NOT_MODELLED(stochastic_round_tile)
}
#endif
