// On Wormhole and Blackhole a kernel is one thread.
#pragma once

#include "ttc/kernel.h"

TTC_INLINE uint32_t get_num_threads() { return 1; }
TTC_INLINE uint32_t get_my_thread_id() { return 0; }
TTC_INLINE void sync_threads() {}
