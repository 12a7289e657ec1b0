#pragma once

#include "api/compute/common.h"

namespace ckernel {

namespace native {
void transpose_dest_init(bool is_32bit) TTC_NATIVE(transpose_dest_init);
void transpose_dest(uint32_t dst, bool is_32bit) TTC_NATIVE(transpose_dest);
}  // namespace native

template <bool is_32bit = false, bool = true> TTC_INLINE void transpose_dest_init(uint32_t = 0) { native::transpose_dest_init(is_32bit); }
template <bool is_32bit = false, bool of_faces = true> TTC_INLINE void transpose_dest(uint32_t dst) {
    if (!of_faces) ttc::unsupported("transpose_dest within faces alone");
    native::transpose_dest(dst, is_32bit);
}

}  // namespace ckernel
