// Startup, and the handing of DST from the math thread to the pack thread.
#pragma once

namespace ckernel {

namespace native {
void startup(uint32_t src_a, uint32_t src_b, uint32_t out) TTC_NATIVE(compute_kernel_hw_startup);
void commit() TTC_NATIVE(tile_regs_commit);
void release() TTC_NATIVE(tile_regs_release);
void set_dst_width(bool wide) TTC_NATIVE(set_dst_width);
void set_fidelity(uint32_t phases) TTC_NATIVE(set_fidelity);
uint32_t read_pointer(uint32_t cb) TTC_NATIVE(get_read_ptr);
uint32_t tile_size(uint32_t cb) TTC_NATIVE(get_tile_size);
}  // namespace native

template <SrcOrder order = SrcOrder::Regular> TTC_INLINE void compute_kernel_hw_startup(uint32_t in0, uint32_t in1, uint32_t out) {
#if defined(TTC_HOSTED) && defined(TTC_TILE_SIZES)
    ttc::describe_small_tiles(std::make_integer_sequence<uint32_t, sizeof unpack_src_format>());
#endif
    order == SrcOrder::Regular ? native::startup(in0, in1, out) : native::startup(in1, in0, out);
}
TTC_INLINE void compute_kernel_hw_startup(uint32_t in, uint32_t out) { compute_kernel_hw_startup(in, in, out); }

void tile_regs_acquire() TTC_NATIVE(tile_regs_acquire);
void tile_regs_wait() TTC_NATIVE(tile_regs_wait);
template <TTC_WIDTH> TTC_INLINE void tile_regs_commit() { native::commit(); }
template <TTC_WIDTH> TTC_INLINE void tile_regs_release() { native::release(); }
TTC_INLINE void acquire_dst() { tile_regs_acquire(), tile_regs_wait(); }
template <TTC_WIDTH> TTC_INLINE void release_dst() { native::commit(), native::release(); }

TTC_INLINE void enable_fp32_dest_acc() { native::set_dst_width(true); }
TTC_INLINE void disable_fp32_dest_acc() { native::set_dst_width(false); }
template <bool wide> TTC_INLINE void set_fp32_dest_acc() { if (wide != DST_ACCUM_MODE) native::set_dst_width(wide); }
template <bool wide> TTC_INLINE void restore_fp32_dest_acc() { if (wide != DST_ACCUM_MODE) native::set_dst_width(DST_ACCUM_MODE); }

#ifdef TTC_HOSTED
TTC_INLINE uint32_t get_tile_address(uint32_t cb, uint32_t tile) {
    const LocalCBInterface& buffer = get_local_cb_interface(cb);
    return (buffer.fifo_rd_ptr + tile * buffer.fifo_page_size) << cb_addr_shift;
}
#else
TTC_INLINE uint32_t get_tile_address(uint32_t cb, uint32_t tile) { return native::read_pointer(cb) + tile * native::tile_size(cb); }
#endif
TTC_INLINE uint32_t get_tile_l1_byte_address(uint32_t cb, uint32_t tile) { return get_tile_address(cb, tile); }
TTC_INLINE uint32_t read_tile_value(uint32_t cb, uint32_t tile, uint32_t word) {
    return reinterpret_cast<volatile uint32_t*>(get_tile_address(cb, tile))[word];
}

}  // namespace ckernel
