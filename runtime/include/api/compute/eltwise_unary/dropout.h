#pragma once

#include_next "api/compute/eltwise_unary/dropout.h"

#ifdef TTC_HOSTED
namespace ckernel {
TTC_INLINE void dropout_kernel_init() { dropout_kernel_init(0); }
}
#endif
