#pragma once

#include "api/dataflow/dfb_access.h"
#include "internal/dataflow/buffer.h"

// Gives the entries that were at a buffer's pointer when it was made.
template <bool writable> class DfbScopedLock {
public:
    TTC_INLINE explicit DfbScopedLock(uint32_t address) : address_(address) {}
    DfbScopedLock(const DfbScopedLock&) = delete;
    template <class T = uint32_t> TTC_INLINE CoreLocalMem<std::conditional_t<writable, T, const T>> get_ptr() const { return address_; }

private:
    uintptr_t address_;
};

class DataflowBuffer : public ttc::Buffer {
public:
    constexpr TTC_INLINE DataflowBuffer(uint16_t id) : Buffer(id) {}
    template <dfb::AccessPattern producer, dfb::AccessPattern consumer>
    constexpr TTC_INLINE DataflowBuffer(DFBBindingToken<producer, consumer> token) : Buffer(token) {}
    constexpr TTC_INLINE uint16_t get_id() const { return id_; }

    TTC_INLINE uint32_t get_entry_size() const { return get_local_cb_interface(id_).fifo_page_size << cb_addr_shift; }
    TTC_INLINE uint32_t get_total_num_entries() const { return get_local_cb_interface(id_).fifo_num_pages; }
    TTC_INLINE uint32_t get_total_size_bytes() const { return get_local_cb_interface(id_).fifo_size << cb_addr_shift; }

    // With one thread at each end, that thread's share is all of the buffer.
    TTC_INLINE uint32_t get_stride_size() const { return get_entry_size(); }
    TTC_INLINE uint32_t get_local_num_entries() const { return get_total_num_entries(); }
    TTC_INLINE uint32_t get_local_size_bytes() const { return get_total_size_bytes(); }
    TTC_INLINE uint32_t get_ring_span_num_entries() const { return get_total_num_entries(); }
    TTC_INLINE uint32_t get_ring_span_bytes() const { return get_total_size_bytes(); }
    TTC_INLINE uint16_t get_producer_share() const { return 1; }
    TTC_INLINE uint16_t get_consumer_share() const { return 1; }
    TTC_INLINE uint16_t get_producer_stride_tiles() const { return 1; }
    TTC_INLINE uint16_t get_consumer_stride_tiles() const { return 1; }
    TTC_INLINE void finish() {}

    constexpr TTC_INLINE uint32_t get_tile_r_dim() const { return unpack_tile_r_dim[id_]; }
    constexpr TTC_INLINE uint32_t get_tile_c_dim() const { return unpack_tile_c_dim[id_]; }
    constexpr TTC_INLINE uint32_t get_tile_num_faces() const { return ::get_tile_num_faces(id_); }
    constexpr TTC_INLINE uint32_t get_face_r_dim() const { return unpack_tile_face_r_dim[id_]; }
    constexpr TTC_INLINE uint32_t get_num_faces_r_dim() const { return get_tile_r_dim() / get_face_r_dim(); }
    constexpr TTC_INLINE uint32_t get_num_faces_c_dim() const { return get_tile_num_faces() / get_num_faces_r_dim(); }
    constexpr TTC_INLINE uint32_t get_partial_face() const { return get_tile_r_dim() < 32; }
    constexpr TTC_INLINE uint32_t get_narrow_tile() const { return get_tile_c_dim() < 32; }
    constexpr TTC_INLINE DataFormat get_pack_dst_format() const { return get_dataformat(); }

    TTC_INLINE void evil_set_write_ptr(uint32_t address) { get_local_cb_interface(id_).fifo_wr_ptr = address; }
    TTC_INLINE void evil_set_read_ptr(uint32_t address) { get_local_cb_interface(id_).fifo_rd_ptr = address; }
    [[nodiscard]] TTC_INLINE auto scoped_write_lock(uint16_t = 1) { return DfbScopedLock<true>(get_write_ptr() << cb_addr_shift); }
    [[nodiscard]] TTC_INLINE auto scoped_read_lock(uint16_t = 1) { return DfbScopedLock<false>(get_read_ptr() << cb_addr_shift); }

#ifndef COMPILE_FOR_TRISC
    TTC_INLINE void write_barrier(const Noc& noc) const { noc.async_write_barrier(); }
#endif
};

#ifndef COMPILE_FOR_TRISC
template <> struct noc_traits_t<DataflowBuffer> : ttc::BufferTraits<DataflowBuffer> {};
#endif
