#pragma once

#include "api/compute/common.h"

#ifndef MM_THROTTLE
#define MM_THROTTLE 0
#endif

namespace ckernel {

#define TTC_TILES uint32_t in0, uint32_t in1, uint32_t tile0, uint32_t tile1, uint32_t dst
namespace native {
void matmul_init(uint32_t in0, uint32_t in1, uint32_t transpose) TTC_NATIVE(matmul_init);
void matmul_block_init(uint32_t in0, uint32_t in1, uint32_t transpose, uint32_t ct, uint32_t rt, uint32_t kt) TTC_NATIVE(matmul_block_init);
void matmul_block(TTC_TILES, uint32_t transpose, uint32_t ct, uint32_t rt, uint32_t kt) TTC_NATIVE(matmul_block);
}  // namespace native

TTC_INLINE void matmul_init(uint32_t in0, uint32_t in1, uint32_t transpose = 0, TTC_LINE) { native::matmul_init(in0, in1, transpose); }
void matmul_tiles(TTC_TILES) TTC_NATIVE(matmul_tiles);
TTC_INLINE void matmul_block_init(uint32_t in0, uint32_t in1, uint32_t transpose = 0, uint32_t ct = 1, uint32_t rt = 1, uint32_t kt = 1, TTC_LINE) {
    native::matmul_block_init(in0, in1, transpose, ct, rt, kt);
}
TTC_INLINE void matmul_block(TTC_TILES, uint32_t transpose, uint32_t ct, uint32_t rt, uint32_t kt, TTC_LINE) {
    native::matmul_block(in0, in1, tile0, tile1, dst, transpose, ct, rt, kt);
}
TTC_INLINE void mm_uninit(uint32_t, uint32_t) {}
#undef TTC_TILES

}  // namespace ckernel
