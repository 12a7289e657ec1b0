// The calls of the low-level kernel library that TT-NN's kernels make directly. Most come in pairs,
// one for the unpack thread and one for the math thread, of which one does the work here.
#pragma once

#include "ckernel.h"
#include "internal/compute/instructions.h"

enum class p_dim_stride_target { IGNORE, FACE_ROW_MAJOR };

namespace ckernel::native {
void llk_copy_init(uint32_t cb) TTC_NATIVE(copy_init);
void llk_copy_transpose(uint32_t how) TTC_NATIVE(set_copy_transpose);
void llk_reduce_init(PoolType pool, ReduceDim dim) TTC_NATIVE(reduce_init);
}  // namespace ckernel::native

template <bool, bool out_of_order = false, PackMode mode = PackMode::Default> TTC_INLINE void llk_pack(uint32_t dst, uint32_t cb, uint32_t tile = 0) {
    static_assert(mode == PackMode::Default, "the simulator models only the default");
    pack_tile<out_of_order>(dst, cb, tile);
}
template <PackMode mode = PackMode::Default, bool zero = false, bool = false, bool = false>
TTC_INLINE void llk_pack_init(uint32_t cb, uint32_t tiles = 1, uint32_t = 0) {
    static_assert(mode != PackMode::Untilize && !zero, "the simulator models only the default");
    native::pack_init(cb, tiles);
}
TTC_INLINE void llk_pack_reconfig_l1_acc(uint32_t enable) { pack_reconfig_l1_acc(enable); }
TTC_INLINE void llk_pack_relu_config(const ReluConfig& config) { pack_relu_config(config); }
template <bool, class... Buffers> TTC_INLINE void llk_pack_reconfig_data_format(Buffers... cbs) { pack_reconfig_data_format(cbs...); }
template <bool> TTC_INLINE void llk_pack_hw_configure(uint32_t cb) { pack_reconfig_data_format(cb); }
template <ReduceDim dim, PackMode = PackMode::Default> TTC_INLINE void llk_pack_reduce_mask_config(uint32_t) { native::set_pack_mask(int(dim)); }
TTC_INLINE void llk_pack_reduce_mask_clear() { native::set_pack_mask(-1); }

TTC_INLINE void llk_math_wait_for_dest_available() { tile_regs_acquire(); }
template <bool> TTC_INLINE void llk_math_dest_section_done() { tile_regs_commit(); }
TTC_INLINE void llk_packer_wait_for_math_done() { tile_regs_wait(); }
template <bool> TTC_INLINE void llk_pack_dest_section_done() { tile_regs_release(); }
TTC_INLINE void llk_math_reconfig_remap(bool) {}

#define TTC_RECONFIG(name)                                                                                                  \
    template <bool, p_dim_stride_target, bool = false, class... Buffers> TTC_INLINE void llk_unpack_##name(Buffers... cbs) { name(cbs...); } \
    template <bool, bool = false, class... Buffers> TTC_INLINE void llk_math_##name(Buffers...) {}
TTC_RECONFIG(reconfig_data_format)
TTC_RECONFIG(reconfig_data_format_srca)
TTC_RECONFIG(reconfig_data_format_srcb)
#undef TTC_RECONFIG

template <BroadcastType = BroadcastType::NONE, bool = false, EltwiseBinaryReuseDestType side = EltwiseBinaryReuseDestType::NONE, bool = false>
TTC_INLINE void llk_unpack_A_init(uint32_t of_faces, uint32_t within_faces, uint32_t cb) {
    if (side != EltwiseBinaryReuseDestType::NONE) return;
    native::llk_copy_init(cb);
    if (of_faces || within_faces) native::llk_copy_transpose(2 * bool(of_faces) + bool(within_faces));
}
template <DataCopyType, bool, BroadcastType = BroadcastType::NONE, bool = false, PackMode = PackMode::Default>
TTC_INLINE void llk_math_eltwise_unary_datacopy_init(uint32_t) {}

template <PoolType, ReduceDim> TTC_INLINE void llk_unpack_AB_reduce_init(uint32_t, uint32_t) {}
template <bool = false, uint32_t = false, bool = false, bool = false> TTC_INLINE void llk_unpack_tilizeA_B_init(uint32_t, uint32_t, uint32_t) {}
template <PoolType pool, ReduceDim dim, bool, MathFidelity> TTC_INLINE void llk_math_reduce_init(uint32_t, uint32_t) {
    native::llk_reduce_init(pool, dim);
}

template <BroadcastType = BroadcastType::NONE> TTC_INLINE void llk_unpack_AB_init(uint32_t, uint32_t, Transpose how = Transpose::None) {
    if (how != Transpose::None) ttc::unsupported("llk_unpack_AB_init with a transposition");
}
