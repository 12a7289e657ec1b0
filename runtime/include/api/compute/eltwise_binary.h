#pragma once

#include "api/compute/common.h"

namespace ckernel {

#define TTC_BINARY(op)                                                                                                    \
    void op##_init(uint32_t in0, uint32_t in1, bool accumulate = false) TTC_NATIVE(op##_init);                            \
    void op##_tiles(uint32_t in0, uint32_t in1, uint32_t tile0, uint32_t tile1, uint32_t dst) TTC_NATIVE(op##_tiles);     \
    TTC_INLINE void op##_block(uint32_t in0, uint32_t in1, uint32_t tile0, uint32_t tile1, uint32_t dst, uint32_t tiles) { \
        for (uint32_t i = 0; i < tiles; i++) op##_tiles(in0, in1, tile0 + i, tile1 + i, dst + i);                         \
    }
TTC_BINARY(add)
TTC_BINARY(sub)
TTC_BINARY(mul)
#undef TTC_BINARY

}  // namespace ckernel
