// What CircularBuffer and DataflowBuffer share. On Wormhole and Blackhole both name a circular buffer.
#pragma once

#include "api/core_local_mem.h"
#include "internal/circular_buffer_interface.h"
#include "ttc/descriptors.h"
#ifdef COMPILE_FOR_TRISC
#include "api/compute/common.h"
#endif

namespace ttc {
class Buffer {
public:
    constexpr TTC_INLINE explicit Buffer(uint32_t id) : id_(id) {}

    TTC_INLINE void reserve_back(uint32_t pages) { cb_reserve_back(id_, pages); }
    TTC_INLINE void push_back(uint32_t pages) { cb_push_back(id_, pages); }
    TTC_INLINE void wait_front(uint32_t pages) { cb_wait_front(id_, pages); }
    TTC_INLINE void pop_front(uint32_t pages) { cb_pop_front(id_, pages); }

    constexpr TTC_INLINE uint32_t get_tile_size() const { return ::get_tile_size(id_); }
    constexpr TTC_INLINE uint32_t get_tile_hw() const { return ::get_tile_hw(id_); }
    constexpr TTC_INLINE DataFormat get_dataformat() const { return ::get_dataformat(id_); }

#ifdef COMPILE_FOR_TRISC
    // A compute kernel counts addresses in words of 16 bytes.
    TTC_INLINE uint32_t get_write_ptr() const { return get_local_cb_interface(id_).fifo_wr_ptr; }
    TTC_INLINE uint32_t get_read_ptr() const { return get_local_cb_interface(id_).fifo_rd_ptr; }
    TTC_INLINE uint32_t get_tile_address(uint32_t tile) {
        return (get_read_ptr() + tile * get_local_cb_interface(id_).fifo_page_size) << cb_addr_shift;
    }
    template <class T = uint32_t> TTC_INLINE T read_tile_value(uint32_t tile, uint32_t element) {
        return reinterpret_cast<volatile T*>(get_tile_address(tile))[element];
    }
#else
    TTC_INLINE uint32_t get_write_ptr() const { return ::get_write_ptr(id_); }
    TTC_INLINE uint32_t get_read_ptr() const { return ::get_read_ptr(id_); }
    TTC_INLINE bool pages_reservable_at_back(int32_t pages) const { return cb_pages_reservable_at_back(id_, pages); }
    TTC_INLINE bool pages_available_at_front(int32_t pages) const { return cb_pages_available_at_front(id_, pages); }
#endif

protected:
    uint32_t id_;
};

#ifndef COMPILE_FOR_TRISC
// Data leaves a buffer at its read pointer, and arrives at its write pointer.
template <class T> struct BufferTraits : LocalTraits<T> {
    static TTC_INLINE uint32_t address(const Buffer& buffer, bool written) {
        return written ? buffer.get_write_ptr() : buffer.get_read_ptr();
    }
};
#endif
}  // namespace ttc
