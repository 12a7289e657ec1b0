// A circular buffer's registers.
#pragma once

#include "ttc/kernel.h"

struct LocalCBInterface {
    uint32_t fifo_size, fifo_limit, fifo_page_size, fifo_num_pages, fifo_rd_ptr, fifo_wr_ptr;
    union {
        uint32_t tiles_acked_received_init;
        struct {
            uint16_t tiles_acked, tiles_received;
        };
    };
    uint32_t fifo_wr_tile_ptr;
};

namespace ttc {
// From then on the engine keeps `to` up to date, and follows the pointers that the kernel stores there.
void local_cb_interface(uint32_t cb, LocalCBInterface* to) TTC_NATIVE(local_cb_interface);
// The firmware's, so they take nothing from the kernel's own data.
[[gnu::section(".formats.interfaces")]] inline LocalCBInterface interfaces[NUM_CIRCULAR_BUFFERS];
}  // namespace ttc

TTC_INLINE LocalCBInterface& get_local_cb_interface(uint32_t cb) {
    return ttc::local_cb_interface(cb, ttc::interfaces + cb), ttc::interfaces[cb];
}

// A compute kernel counts addresses in words of 16 bytes.
#ifdef COMPILE_FOR_TRISC
constexpr uint32_t cb_addr_shift = 4;
#else
constexpr uint32_t cb_addr_shift = 0;
#endif
