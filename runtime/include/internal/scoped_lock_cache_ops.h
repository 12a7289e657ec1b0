// Wormhole and Blackhole have no cache between L1 and the NoC to invalidate or flush.
#pragma once

#include "ttc/kernel.h"

TTC_INLINE void scoped_lock_acquire_cache_ops(uintptr_t, uint32_t) {}
TTC_INLINE void scoped_lock_release_cache_ops(uintptr_t, uint32_t) {}
