// The watcher keeps the last few of these values. Here each is printed.
#pragma once

#include "api/debug/dprint.h"

#ifdef FORCE_WATCHER_OFF
#define WATCHER_RING_BUFFER_PUSH(value)
#else
#define WATCHER_RING_BUFFER_PUSH(value) DPRINT("ring buffer: {:#010x}\n", uint32_t(value))
#endif
#define WATCHER_RING_BUFFER_INIT()
