// Block matmuls that leave the math thread's loop buffer to other work, and may have a fidelity of their own.
#pragma once

#include "api/compute/matmul.h"

namespace ckernel {

#define TTC_INIT(name)                                                                                                     \
    TTC_INLINE void name(uint32_t in0, uint32_t in1, bool transpose = false, uint32_t ct = 1, uint32_t rt = 1, uint32_t kt = 1) { \
        matmul_block_init(in0, in1, transpose, ct, rt, kt);                                                                \
    }                                                                                                                      \
    template <MathFidelity>                                                                                                \
    TTC_INLINE void name##_fidelity(uint32_t in0, uint32_t in1, bool transpose = false, uint32_t ct = 1, uint32_t rt = 1, uint32_t kt = 1) { \
        matmul_block_init(in0, in1, transpose, ct, rt, kt);                                                                \
    }
TTC_INIT(mm_no_mop_init_short)
TTC_INIT(mm_no_mop_reinit_short)
#undef TTC_INIT

#define TTC_BLOCK uint32_t in0, uint32_t in1, uint32_t tile0, uint32_t tile1, uint32_t dst, bool transpose, uint32_t ct, uint32_t rt, uint32_t kt
template <MathFidelity fidelity> TTC_INLINE void matmul_block_no_mop_fidelity(TTC_BLOCK) {
    if (fidelity != MATH_FIDELITY) native::set_fidelity(uint32_t(fidelity));
    matmul_block(in0, in1, tile0, tile1, dst, transpose, ct, rt, kt);
    if (fidelity != MATH_FIDELITY) native::set_fidelity(uint32_t(MATH_FIDELITY));
}
TTC_INLINE void matmul_block_no_mop(TTC_BLOCK) { matmul_block(in0, in1, tile0, tile1, dst, transpose, ct, rt, kt); }
#undef TTC_BLOCK

TTC_INLINE void matmul_set_in1_column_stride(uint32_t, uint32_t tiles) {
    if (tiles != 1) ttc::unsupported("matmul_set_in1_column_stride");
}

}  // namespace ckernel
