// What a core's threads use to talk to each other. Data-movement kernels include it too.
#pragma once

#include "ckernel_defs.h"

namespace ckernel {

void mailbox_write(uint8_t thread, uint32_t value) TTC_NATIVE(mailbox_write);
uint32_t mailbox_read(uint8_t thread) TTC_NATIVE(mailbox_read);

template <class T> TTC_INLINE T load_blocking(volatile T* address) { return *address; }
template <class T, class U> TTC_INLINE void store_blocking(volatile T* address, U&& value) { *address = value; }
TTC_INLINE void tensix_sync() {}

}  // namespace ckernel
