#pragma once

#include "api/compute/tile_move_copy.h"

namespace ckernel {

// Deprecated in Metalium.
TTC_INLINE void unary_op_init_common(uint32_t in, uint32_t out) { compute_kernel_hw_startup(in, out), copy_init(in); }
TTC_INLINE void init_sfpu(uint32_t in, uint32_t out) { unary_op_init_common(in, out); }

}  // namespace ckernel
