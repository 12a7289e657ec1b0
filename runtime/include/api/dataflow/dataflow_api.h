// The calls of a reader or a writer.
#pragma once

#ifdef COMPILE_FOR_TRISC
#error "a compute kernel cannot include the dataflow API"
#endif

#include "internal/dataflow/commands.h"
#include "internal/dataflow/dataflow_api_addrgen.h"
#include "ttc/descriptors.h"

uint32_t get_write_ptr(uint32_t cb) TTC_LOAD(get_write_ptr);
uint32_t get_read_ptr(uint32_t cb) TTC_LOAD(get_read_ptr);
bool cb_pages_available_at_front(uint32_t cb, uint32_t pages) TTC_NATIVE(cb_pages_available_at_front);
bool cb_pages_reservable_at_back(uint32_t cb, uint32_t pages) TTC_NATIVE(cb_pages_reservable_at_back);
uint32_t get_semaphore(uint32_t id) TTC_LOAD(get_semaphore);

template <uint32_t max_page_size = 0, bool traced = true>
TTC_INLINE void noc_async_read(uint64_t from, uint32_t to, uint32_t size, uint8_t noc = noc_index, uint32_t vc = NOC_UNICAST_WRITE_VC) {
    ttc::read(from, to, size, ttc::read_command(noc, vc));
}
template <uint32_t max_page_size = 0, bool traced = true, bool posted = false>
TTC_INLINE void noc_async_write(uint32_t from, uint64_t to, uint32_t size, uint8_t noc = noc_index, uint32_t vc = NOC_UNICAST_WRITE_VC) {
    ttc::write(from, to, size, ttc::write_command(noc, vc, posted));
}
template <bool traced = true>
TTC_INLINE void noc_async_read_one_packet(uint64_t from, uint32_t to, uint32_t size, uint8_t noc = noc_index, uint32_t vc = NOC_UNICAST_WRITE_VC) {
    ASSERT(size <= NOC_MAX_BURST_SIZE);
    noc_async_read(from, to, size, noc, vc);
}
template <bool traced = true, bool posted = false>
TTC_INLINE void noc_async_write_one_packet(uint32_t from, uint64_t to, uint32_t size, uint8_t noc = noc_index, uint32_t vc = NOC_UNICAST_WRITE_VC) {
    ASSERT(size <= NOC_MAX_BURST_SIZE);
    noc_async_write<0, traced, posted>(from, to, size, noc, vc);
}
template <class Pages, bool traced = true>
TTC_INLINE void noc_async_read_page(uint32_t page, const Pages& pages, uint32_t to, uint32_t offset = 0, uint8_t noc = noc_index) {
    noc_async_read(pages.get_noc_addr(page, offset, noc), to, ttc::page_size_of(pages), noc);
}
template <class Pages, bool traced = true, bool posted = false>
TTC_INLINE void noc_async_write_page(uint32_t page, const Pages& pages, uint32_t from, uint32_t size = 0, uint32_t offset = 0,
                                     uint8_t noc = noc_index) {
    noc_async_write<0, traced, posted>(from, pages.get_noc_addr(page, offset, noc), size ? size : ttc::page_size_of(pages), noc);
}
template <class Pages>
TTC_INLINE void noc_async_read_tile(uint32_t page, const Pages& pages, uint32_t to, uint32_t offset = 0, uint8_t noc = noc_index) {
    noc_async_read_page(page, pages, to, offset, noc);
}
template <class Pages> TTC_INLINE void noc_async_write_tile(uint32_t page, const Pages& pages, uint32_t from, uint8_t noc = noc_index) {
    noc_async_write_page(page, pages, from, 0, 0, noc);
}

enum class InlineWriteDst : uint8_t { DEFAULT, L1, REG };
template <InlineWriteDst = InlineWriteDst::DEFAULT, bool posted = false, bool flush = true>
TTC_INLINE void noc_inline_dw_write(uint64_t to, uint32_t value, uint8_t byte_enable = 0xF, uint8_t noc = noc_index,
                                    uint8_t vc = NOC_UNICAST_WRITE_VC, uint32_t = 0) {
    ttc::write_word(to, value, ttc::word_command(noc, vc, posted, byte_enable));
}

#define TTC_MULTICAST_TAIL uint32_t destinations, bool linked = false, uint8_t noc = noc_index
template <uint32_t max_page_size = 0>
TTC_INLINE void noc_async_write_multicast(uint32_t from, uint64_t to, uint32_t size, TTC_MULTICAST_TAIL, uint8_t vc = NOC_MULTICAST_WRITE_VC) {
    ttc::multicast(from, to, size, destinations, linked, ttc::write_command(noc, ttc::multicast_channel(vc)));
}
TTC_INLINE void noc_async_write_multicast_loopback_src(uint32_t from, uint64_t to, uint32_t size, TTC_MULTICAST_TAIL) {
    ttc::loopback(from, to, size, destinations, linked, ttc::write_command(noc));
}
TTC_INLINE void noc_semaphore_set_multicast(uint32_t from, uint64_t to, TTC_MULTICAST_TAIL, uint8_t vc = NOC_MULTICAST_WRITE_VC) {
    ttc::set_multicast(from, to, destinations, linked, ttc::semaphore_command(noc, ttc::multicast_channel(vc)));
}
TTC_INLINE void noc_semaphore_set_multicast_loopback_src(uint32_t from, uint64_t to, TTC_MULTICAST_TAIL) {
    ttc::set_loopback(from, to, destinations, linked, ttc::semaphore_command(noc));
}
#undef TTC_MULTICAST_TAIL

TTC_INLINE void noc_semaphore_set_remote(uint32_t from, uint64_t to, uint8_t noc = noc_index) {
    ttc::set_remote(from, to, ttc::semaphore_command(noc));
}
template <bool posted = false>
TTC_INLINE void noc_semaphore_inc(uint64_t to, uint32_t step, uint8_t noc = noc_index, uint8_t vc = NOC_UNICAST_WRITE_VC) {
    ttc::increment(to, step, ttc::word_command(noc, vc, posted));
}
void noc_semaphore_set(volatile uint32_t* semaphore, uint32_t value) TTC_NATIVE(noc_semaphore_set);
void noc_semaphore_wait(volatile uint32_t* semaphore, uint32_t value) TTC_NATIVE(noc_semaphore_wait);
void noc_semaphore_wait_min(volatile uint32_t* semaphore, uint32_t value) TTC_NATIVE(noc_semaphore_wait_min);

void noc_async_read_barrier(uint8_t noc = noc_index) TTC_NATIVE(noc_async_read_barrier);
void noc_async_write_barrier(uint8_t noc = noc_index) TTC_NATIVE(noc_async_write_barrier);
void noc_async_writes_flushed(uint8_t noc = noc_index) TTC_NATIVE(noc_async_writes_flushed);
void noc_async_atomic_barrier(uint8_t noc = noc_index) TTC_NATIVE(noc_async_atomic_barrier);
void noc_async_full_barrier(uint8_t noc = noc_index) TTC_NATIVE(noc_async_full_barrier);

#ifdef TTC_HOSTED
#include "api/debug/dprint.h"
#include "internal/circular_buffer_interface.h"
#include "internal/dataflow/transactions.h"
#include "api/tensor/tensor_accessor.h"
#endif
