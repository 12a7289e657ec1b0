#pragma once

#include "api/compute/common.h"

namespace ckernel {

void matmul_init(uint32_t in0, uint32_t in1, uint32_t transpose = 0) TTC_NATIVE(matmul_init);
void matmul_tiles(uint32_t in0, uint32_t in1, uint32_t tile0, uint32_t tile1, uint32_t dst) TTC_NATIVE(matmul_tiles);
void matmul_block_init(uint32_t in0, uint32_t in1, uint32_t transpose = 0, uint32_t ct = 1, uint32_t rt = 1, uint32_t kt = 1)
    TTC_NATIVE(matmul_block_init);
void matmul_block(uint32_t in0, uint32_t in1, uint32_t tile0, uint32_t tile1, uint32_t dst, uint32_t transpose, uint32_t ct,
                  uint32_t rt, uint32_t kt) TTC_NATIVE(matmul_block);

}  // namespace ckernel
