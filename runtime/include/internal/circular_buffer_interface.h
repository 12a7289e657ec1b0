// A circular buffer's registers.
#pragma once

#include "ttc/kernel.h"

struct LocalCBInterface {
    uint32_t fifo_size, fifo_limit, fifo_page_size, fifo_num_pages, fifo_rd_ptr, fifo_wr_ptr;
};
TTC_INLINE LocalCBInterface& get_local_cb_interface(uint32_t) { ttc::unsupported("get_local_cb_interface"); }
constexpr uint32_t cb_addr_shift = 0;
