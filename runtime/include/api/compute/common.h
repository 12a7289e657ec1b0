// What every compute kernel needs: startup, DST, the packer and the unpackers' formats.
#pragma once

#ifndef COMPILE_FOR_TRISC
#error "only a compute kernel can include the compute API"
#endif

#include "ttc/kernel.h"
#include "ttc/power.h"

#ifndef DST_ACCUM_MODE
#define DST_ACCUM_MODE true
#endif
#ifndef APPROX
#define APPROX false
#endif

// One interpreter stands for the three threads.
#define UNPACK(...) __VA_ARGS__
#define MATH(...) __VA_ARGS__
#define PACK(...) __VA_ARGS__

namespace ckernel {

enum class SrcOrder { Regular, Reverse };
enum class VectorMode { RC, R, C, None };
enum class InputClamping { None, ClampToNegative };
enum class RsqrtMode { Default, Fast };
enum class ReciprocalDestAcc { BF16, FP32 };
enum class DstRoundingMode { Default, NearestEven };
enum class PoolType { SUM, AVG, MAX, MIN };
enum class ReduceDim { REDUCE_ROW, REDUCE_COL, REDUCE_SCALAR };
enum class BroadcastType { NONE, COL, ROW, SCALAR };

struct ReluConfig {
    static constexpr ReluConfig none() { return {0}; }
    static constexpr ReluConfig zero() { return {1}; }
    static constexpr ReluConfig min_threshold(uint32_t bf16) { return {2 | bf16 << 16}; }
    static constexpr ReluConfig max_threshold(uint32_t bf16) { return {3 | bf16 << 16}; }
    static constexpr ReluConfig from_packed(uint32_t packed) { return {packed}; }
    uint32_t packed;
};

namespace native {
void startup(uint32_t src_a, uint32_t src_b, uint32_t out) TTC_NATIVE(compute_kernel_hw_startup);
void pack(uint32_t dst, uint32_t cb, uint32_t tile, bool out_of_order) TTC_NATIVE(pack_tile);
uint32_t format(uint32_t cb) TTC_NATIVE(get_dataformat);
uint32_t read_pointer(uint32_t cb) TTC_NATIVE(get_read_ptr);
uint32_t tile_size(uint32_t cb) TTC_NATIVE(get_tile_size);
}  // namespace native

template <SrcOrder order = SrcOrder::Regular> TTC_INLINE void compute_kernel_hw_startup(uint32_t in0, uint32_t in1, uint32_t out) {
    order == SrcOrder::Regular ? native::startup(in0, in1, out) : native::startup(in1, in0, out);
}
TTC_INLINE void compute_kernel_hw_startup(uint32_t in, uint32_t out) { native::startup(in, in, out); }

void tile_regs_acquire() TTC_NATIVE(tile_regs_acquire);
void tile_regs_commit() TTC_NATIVE(tile_regs_commit);
void tile_regs_wait() TTC_NATIVE(tile_regs_wait);
void tile_regs_release() TTC_NATIVE(tile_regs_release);
TTC_INLINE void acquire_dst() { tile_regs_acquire(), tile_regs_wait(); }
TTC_INLINE void release_dst() { tile_regs_commit(), tile_regs_release(); }

template <bool out_of_order = false> TTC_INLINE void pack_tile(uint32_t dst, uint32_t cb, uint32_t tile = 0) {
    native::pack(dst, cb, tile, out_of_order);
}
TTC_INLINE void pack_block(uint32_t dst, uint32_t cb, uint32_t tiles) {
    for (uint32_t i = 0; i < tiles; i++) pack_tile(dst + i, cb);
}
void pack_reconfig_l1_acc(uint32_t enable) TTC_NATIVE(pack_reconfig_l1_acc);
void pack_relu_config(ReluConfig config) TTC_NATIVE(pack_relu_config);

// Given the old buffer too, each of these does nothing unless the two formats differ.
#define TTC_RECONFIG(name)                                            \
    void name(uint32_t cb) TTC_NATIVE(name);                          \
    TTC_INLINE void name(uint32_t old_cb, uint32_t cb) {              \
        if (native::format(old_cb) != native::format(cb)) name(cb);   \
    }
TTC_RECONFIG(reconfig_data_format_srca)
TTC_RECONFIG(reconfig_data_format_srcb)
TTC_RECONFIG(pack_reconfig_data_format)
#undef TTC_RECONFIG

template <SrcOrder order = SrcOrder::Regular> TTC_INLINE void reconfig_data_format(uint32_t in0, uint32_t in1) {
    reconfig_data_format_srca(order == SrcOrder::Regular ? in0 : in1);
    reconfig_data_format_srcb(order == SrcOrder::Regular ? in1 : in0);
}
template <SrcOrder order = SrcOrder::Regular>
TTC_INLINE void reconfig_data_format(uint32_t old0, uint32_t in0, uint32_t old1, uint32_t in1) {
    if (order == SrcOrder::Regular) reconfig_data_format_srca(old0, in0), reconfig_data_format_srcb(old1, in1);
    else reconfig_data_format_srca(old1, in1), reconfig_data_format_srcb(old0, in0);
}

TTC_INLINE uint32_t get_tile_address(uint32_t cb, uint32_t tile) { return native::read_pointer(cb) + tile * native::tile_size(cb); }
TTC_INLINE uint32_t read_tile_value(uint32_t cb, uint32_t tile, uint32_t word) {
    return reinterpret_cast<volatile uint32_t*>(get_tile_address(cb, tile))[word];
}

}  // namespace ckernel

using namespace ckernel;
