// The calls of a reader or a writer.
#pragma once

#ifdef COMPILE_FOR_TRISC
#error "a compute kernel cannot include the dataflow API"
#endif

#include "ttc/kernel.h"

constexpr uint8_t noc_index = NOC_INDEX;
constexpr uint32_t NOC_MAX_BURST_SIZE = TTC_PACKET_BYTES;

uint32_t get_write_ptr(uint32_t cb) TTC_NATIVE(get_write_ptr);
uint32_t get_read_ptr(uint32_t cb) TTC_NATIVE(get_read_ptr);
bool cb_pages_available_at_front(uint32_t cb, uint32_t pages) TTC_NATIVE(cb_pages_available_at_front);
bool cb_pages_reservable_at_back(uint32_t cb, uint32_t pages) TTC_NATIVE(cb_pages_reservable_at_back);
uint32_t get_semaphore(uint32_t id) TTC_NATIVE(get_semaphore);

// These are constants when the circular buffers are known as the kernel is built.
#ifdef TTC_TILE_SIZES
constexpr TTC_INLINE int32_t get_tile_size(int32_t cb) { return TTC_TILE_SIZES 0; }
constexpr TTC_INLINE DataFormat get_dataformat(int32_t cb) { return DataFormat(TTC_DATA_FORMATS 255); }
#else
int32_t get_tile_size(int32_t cb) TTC_NATIVE(get_tile_size);
DataFormat get_dataformat(int32_t cb) TTC_NATIVE(get_dataformat);
#endif
constexpr uint32_t get_tile_hw(int32_t) { return 1024; }
constexpr uint32_t get_tile_num_faces(int32_t) { return 4; }

namespace ttc {
uint32_t own_x() TTC_NATIVE(own_noc_x);
uint32_t own_y() TTC_NATIVE(own_noc_y);
template <uint32_t (*get)()> struct OwnCoordinate {
    TTC_INLINE uint8_t operator[](uint32_t) const { return get(); }
};
void read(uint64_t from, uint32_t to, uint32_t size, uint8_t noc) TTC_NATIVE(noc_async_read);
void write(uint32_t from, uint64_t to, uint32_t size, uint8_t noc) TTC_NATIVE(noc_async_write);
void write_word(uint64_t to, uint32_t value, uint8_t noc) TTC_NATIVE(noc_inline_dw_write);
}  // namespace ttc
constexpr ttc::OwnCoordinate<ttc::own_x> my_x;
constexpr ttc::OwnCoordinate<ttc::own_y> my_y;

TTC_INLINE uint64_t get_noc_addr(uint32_t x, uint32_t y, uint32_t address, uint8_t = noc_index) {
    return uint64_t(y << 10 | x << 4) << 32 | address;
}
TTC_INLINE uint64_t get_noc_addr(uint32_t address, uint8_t = noc_index) {
    return get_noc_addr(ttc::own_x(), ttc::own_y(), address);
}
TTC_INLINE uint64_t get_noc_multicast_addr(uint32_t x0, uint32_t y0, uint32_t x1, uint32_t y1, uint32_t address,
                                           uint8_t = noc_index) {
    return uint64_t(y0 << 22 | x0 << 16 | y1 << 10 | x1 << 4) << 32 | address;
}

template <bool DRAM> TTC_INLINE uint64_t get_noc_addr_from_bank_id(uint32_t bank, uint32_t address, uint8_t = noc_index) {
    if constexpr (DRAM) return get_noc_addr(TTC_DRAM_COLUMN, bank, address);
    // The workers' coordinates, one to a letter.
    return get_noc_addr(TTC_WORKER_X[bank % TTC_GRID_X], TTC_WORKER_Y[bank / TTC_GRID_X], address);
}

namespace ttc {
template <bool DRAM> TTC_INLINE uint64_t interleaved(uint32_t base, uint32_t page_size, uint32_t page, uint32_t offset) {
    constexpr uint32_t banks = DRAM ? NUM_DRAM_BANKS : NUM_L1_BANKS, alignment = DRAM ? DRAM_ALIGNMENT : L1_ALIGNMENT;
    uint32_t stride = (page_size + alignment - 1) & -alignment, row = page / banks;
    return get_noc_addr_from_bank_id<DRAM>(page - row * banks, base + row * stride + offset);
}
}  // namespace ttc

template <bool DRAM> struct InterleavedAddrGen {
    uint32_t bank_base_address;
    const uint32_t page_size;
    TTC_INLINE uint64_t get_noc_addr(uint32_t page, uint32_t offset = 0, uint8_t = noc_index) const {
        return ttc::interleaved<DRAM>(bank_base_address, page_size, page, offset);
    }
};

template <bool DRAM, uint32_t tile_hw = 1024> struct InterleavedAddrGenFast {
    uint32_t bank_base_address;
    uint32_t page_size;
    DataFormat data_format;
    TTC_INLINE uint64_t get_noc_addr(uint32_t page, uint32_t offset = 0, uint8_t = noc_index) const {
        return ttc::interleaved<DRAM>(bank_base_address, page_size, page, offset);
    }
};

template <class Pages, class = decltype(Pages::page_size)>
TTC_INLINE uint64_t get_noc_addr(uint32_t page, const Pages& pages, uint32_t offset = 0, uint8_t = noc_index) {
    return pages.get_noc_addr(page, offset);
}

template <uint32_t max_page_size = 0>
TTC_INLINE void noc_async_read(uint64_t from, uint32_t to, uint32_t size, uint8_t noc = noc_index) {
    ttc::read(from, to, size, noc);
}
template <uint32_t max_page_size = 0>
TTC_INLINE void noc_async_write(uint32_t from, uint64_t to, uint32_t size, uint8_t noc = noc_index) {
    ttc::write(from, to, size, noc);
}
TTC_INLINE void noc_async_read_one_packet(uint64_t from, uint32_t to, uint32_t size, uint8_t noc = noc_index) {
    ASSERT(size <= NOC_MAX_BURST_SIZE);
    ttc::read(from, to, size, noc);
}
TTC_INLINE void noc_async_write_one_packet(uint32_t from, uint64_t to, uint32_t size, uint8_t noc = noc_index) {
    ASSERT(size <= NOC_MAX_BURST_SIZE);
    ttc::write(from, to, size, noc);
}
template <class Pages>
TTC_INLINE void noc_async_read_page(uint32_t page, const Pages& pages, uint32_t to, uint32_t offset = 0, uint8_t noc = noc_index) {
    ttc::read(pages.get_noc_addr(page, offset), to, pages.page_size, noc);
}
template <class Pages>
TTC_INLINE void noc_async_write_page(uint32_t page, const Pages& pages, uint32_t from, uint32_t size = 0, uint32_t offset = 0,
                                     uint8_t noc = noc_index) {
    ttc::write(from, pages.get_noc_addr(page, offset), size ? size : pages.page_size, noc);
}
template <class Pages>
TTC_INLINE void noc_async_read_tile(uint32_t page, const Pages& pages, uint32_t to, uint32_t offset = 0, uint8_t noc = noc_index) {
    noc_async_read_page(page, pages, to, offset, noc);
}
template <class Pages> TTC_INLINE void noc_async_write_tile(uint32_t page, const Pages& pages, uint32_t from, uint8_t noc = noc_index) {
    noc_async_write_page(page, pages, from, 0, 0, noc);
}
TTC_INLINE void noc_inline_dw_write(uint64_t to, uint32_t value, uint8_t byte_enable = 0xF, uint8_t noc = noc_index) {
    if (byte_enable != 0xF) ttc::unsupported("the byte enables of noc_inline_dw_write");
    ttc::write_word(to, value, noc);
}

#define TTC_MULTICAST_TAIL uint32_t destinations, bool linked = false, uint8_t noc = noc_index
void noc_async_write_multicast(uint32_t from, uint64_t to, uint32_t size, TTC_MULTICAST_TAIL) TTC_NATIVE(noc_async_write_multicast);
void noc_async_write_multicast_loopback_src(uint32_t from, uint64_t to, uint32_t size, TTC_MULTICAST_TAIL)
    TTC_NATIVE(noc_async_write_multicast_loopback_src);
void noc_semaphore_set_multicast(uint32_t from, uint64_t to, TTC_MULTICAST_TAIL) TTC_NATIVE(noc_semaphore_set_multicast);
void noc_semaphore_set_multicast_loopback_src(uint32_t from, uint64_t to, TTC_MULTICAST_TAIL)
    TTC_NATIVE(noc_semaphore_set_multicast_loopback_src);
#undef TTC_MULTICAST_TAIL

void noc_semaphore_set_remote(uint32_t from, uint64_t to, uint8_t noc = noc_index) TTC_NATIVE(noc_semaphore_set_remote);
void noc_semaphore_inc(uint64_t to, uint32_t step, uint8_t noc = noc_index) TTC_NATIVE(noc_semaphore_inc);
void noc_semaphore_set(volatile uint32_t* semaphore, uint32_t value) TTC_NATIVE(noc_semaphore_set);
void noc_semaphore_wait(volatile uint32_t* semaphore, uint32_t value) TTC_NATIVE(noc_semaphore_wait);
void noc_semaphore_wait_min(volatile uint32_t* semaphore, uint32_t value) TTC_NATIVE(noc_semaphore_wait_min);

void noc_async_read_barrier(uint8_t noc = noc_index) TTC_NATIVE(noc_async_read_barrier);
void noc_async_write_barrier(uint8_t noc = noc_index) TTC_NATIVE(noc_async_write_barrier);
void noc_async_writes_flushed(uint8_t noc = noc_index) TTC_NATIVE(noc_async_writes_flushed);
void noc_async_atomic_barrier(uint8_t noc = noc_index) TTC_NATIVE(noc_async_atomic_barrier);
void noc_async_full_barrier(uint8_t noc = noc_index) TTC_NATIVE(noc_async_full_barrier);

#include "api/tensor/tensor_accessor.h"
