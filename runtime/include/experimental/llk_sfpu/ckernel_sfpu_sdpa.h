// Attention's routines for a face whose first column alone matters. They take half of its steps,
// and leave no defined value in its other columns.
#pragma once

#include "api/compute/binary_max_min.h"
#include "api/compute/eltwise_binary_sfpu.h"
#include "api/compute/eltwise_unary/binop_with_scalar.h"
#include "api/compute/eltwise_unary/exp.h"
#include "api/compute/eltwise_unary/recip.h"
#include "api/compute/eltwise_unary/softplus.h"
#include "llk_math_eltwise_unary_sfpu_macros.h"
#include "sfpi.h"

namespace ckernel::sfpu {

// As exp_tile with a scale, but for the third option: see engine/sfpu.cpp.
TTC_INLINE void scaled_exp(uint32_t slot, uint32_t scale) { native_exp_tile(1 | 1 << 16, slot, scale); }

template <bool> TTC_INLINE void sfpu_reciprocal_init() {}
template <bool> TTC_INLINE void calculate_recip_first_column() { recip_tile(native::on_face(4)); }
template <bool, uint16_t scale, bool> TTC_INLINE void calculate_exponential_first_column() {
    scaled_exp(native::on_face(4), scale);
}
template <bool> TTC_INLINE void calculate_softplus_first_column(uint32_t beta, uint32_t beta_reciprocal, uint32_t threshold) {
    softplus_tile(native::on_face(4), beta, beta_reciprocal, threshold);
}

enum { ADD_UNARY };
template <bool, int operation, int steps, bool> TTC_INLINE void calculate_binop_with_scalar(uint32_t scalar) {
    add_unary_tile(native::on_face(steps), scalar);
}

// Merges two partial softmaxes. Their maxima, in slots 0 and 1, become their weights. The greater
// goes to slot 2, and the weighted sum of their sums, from slots 3 and 4, to slot 3.
template <bool, bool four_slots = false> TTC_INLINE void calculate_fused_max_sub_exp_add_tile(int scale) {
    if (four_slots) ttc::unsupported("calculate_fused_max_sub_exp_add_tile in four slots");
    uint32_t at = native::on_face(4);
    binary_max_tile(at, at + 1, at + 2);
    for (uint32_t part : {0, 1}) {
        native::on_face(4), sub_binary_tile(at + part, at + 2, at + part);
        native::on_face(4), scaled_exp(at + part, scale);
        native::on_face(4), mul_binary_tile(at + part, at + 3 + part, at + 3 + part);
    }
    native::on_face(4), add_binary_tile(at + 3, at + 4, at + 3);
}

}  // namespace ckernel::sfpu
