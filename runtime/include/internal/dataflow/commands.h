// The engine's routines for NoC transfers. The last argument of each is a command: the NoC, and above
// it how the transfer differs from a plain one. runtime/engine/dataflow.cpp takes it apart.
#pragma once

#include "noc/noc_parameters.h"
#include "ttc/kernel.h"

enum NocMode : uint8_t { DM_DEDICATED_NOC, DM_DYNAMIC_NOC };
#ifndef NOC_MODE
#define NOC_MODE DM_DEDICATED_NOC
#endif
constexpr uint8_t noc_index = NOC_INDEX, noc_mode = NOC_MODE;

// A NoC has four command buffers. In dynamic mode each processor gets two, which its calls share.
constexpr uint32_t write_cmd_buf = 0, read_cmd_buf = 1;
constexpr uint32_t write_reg_cmd_buf = noc_mode == DM_DYNAMIC_NOC ? write_cmd_buf : 2;
constexpr uint32_t write_at_cmd_buf = noc_mode == DM_DYNAMIC_NOC ? read_cmd_buf : 3;

namespace ttc {
constexpr TTC_INLINE uint32_t command(uint32_t noc, uint32_t vc, bool posted, uint32_t buffer, uint32_t usual_buffer) {
    return noc | (vc ^ NOC_UNICAST_WRITE_VC) << 8 | posted << 16 | (buffer ^ usual_buffer) << 17;
}
constexpr TTC_INLINE uint32_t read_command(uint32_t noc, uint32_t vc = NOC_UNICAST_WRITE_VC) { return command(noc, vc, false, 1, 1); }
constexpr TTC_INLINE uint32_t write_command(uint32_t noc, uint32_t vc = NOC_UNICAST_WRITE_VC, bool posted = false, uint32_t buffer = write_cmd_buf) {
    return command(noc, vc, posted, buffer, 0);
}
constexpr TTC_INLINE uint32_t semaphore_command(uint32_t noc, uint32_t vc = NOC_UNICAST_WRITE_VC) {
    return command(noc, vc, false, write_reg_cmd_buf, 2);
}
constexpr TTC_INLINE uint32_t disabled(uint32_t byte_enable) { return (~byte_enable & 0xF) << 20; }
constexpr TTC_INLINE uint32_t word_command(uint32_t noc, uint32_t vc, bool posted, uint32_t byte_enable = 0xF, uint32_t buffer = write_at_cmd_buf) {
    return command(noc, vc, posted, buffer, 3) | disabled(byte_enable);
}
// So that a multicast's usual channel, too, adds nothing to its command.
constexpr TTC_INLINE uint32_t multicast_channel(uint32_t vc) { return vc ^ NOC_MULTICAST_WRITE_VC ^ NOC_UNICAST_WRITE_VC; }

void read(uint64_t from, uint32_t to, uint32_t size, uint32_t command) TTC_NATIVE(noc_async_read);
void write(uint32_t from, uint64_t to, uint32_t size, uint32_t command) TTC_NATIVE(noc_async_write);
void write_word(uint64_t to, uint32_t value, uint32_t command) TTC_NATIVE(noc_inline_dw_write);
void increment(uint64_t to, uint32_t step, uint32_t command) TTC_NATIVE(noc_semaphore_inc);
void set_remote(uint32_t from, uint64_t to, uint32_t command) TTC_NATIVE(noc_semaphore_set_remote);
#define TTC_TAIL uint32_t destinations, bool linked, uint32_t command
void multicast(uint32_t from, uint64_t to, uint32_t size, TTC_TAIL) TTC_NATIVE(noc_async_write_multicast);
void loopback(uint32_t from, uint64_t to, uint32_t size, TTC_TAIL) TTC_NATIVE(noc_async_write_multicast_loopback_src);
void set_multicast(uint32_t from, uint64_t to, TTC_TAIL) TTC_NATIVE(noc_semaphore_set_multicast);
void set_loopback(uint32_t from, uint64_t to, TTC_TAIL) TTC_NATIVE(noc_semaphore_set_multicast_loopback_src);
#undef TTC_TAIL
}  // namespace ttc
