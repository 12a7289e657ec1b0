// The NoC calls that keep state in a command buffer, carry a transaction id, or send a word to many cores.
#pragma once

#include "internal/dataflow/commands.h"

namespace ttc {
constexpr uint32_t KEPT_SIZE = ~0u;  // the size that the command buffer holds

// set_state and set_trid serve every kind of transfer, so their usual command buffer is a write's.
constexpr TTC_INLINE uint32_t read_state(uint32_t noc, uint32_t vc = NOC_UNICAST_WRITE_VC) { return command(noc, vc, false, read_cmd_buf, 0); }
void set_state(uint64_t remote, uint32_t size, uint32_t command) TTC_NATIVE(noc_set_state);
void set_trid(uint32_t trid, uint32_t command) TTC_NATIVE(noc_set_trid);
void read_with_state(uint32_t from, uint32_t to, uint32_t size, uint32_t command) TTC_NATIVE(noc_async_read_with_state);
void write_with_state(uint32_t from, uint32_t to, uint32_t size, uint32_t command) TTC_NATIVE(noc_async_write_with_state);
void multicast_word(uint64_t to, uint32_t value, uint32_t destinations, uint32_t command) TTC_NATIVE(noc_inline_mcast_dw_write);
void multicast_increment(uint64_t to, uint32_t step, uint32_t destinations, uint32_t command) TTC_NATIVE(noc_semaphore_inc_multicast);
}  // namespace ttc

template <ProgrammableCoreType type> TTC_INLINE uint32_t get_semaphore(uint32_t id) {
    static_assert(type == ProgrammableCoreType::TENSIX, "the simulator has no Ethernet cores");
    return get_semaphore(id);
}

TTC_INLINE void noc_async_read_set_state(uint64_t from, uint8_t noc = noc_index) {
    ttc::set_state(from, ttc::KEPT_SIZE, ttc::read_state(noc));
}
template <bool use_vc = false>
TTC_INLINE void noc_async_read_one_packet_set_state(uint64_t from, uint32_t size, uint32_t vc = 0, uint8_t noc = noc_index) {
    ttc::set_state(from, size, ttc::read_state(noc, use_vc ? vc : NOC_UNICAST_WRITE_VC));
}
// A kernel may count its reads itself, later. The engine counts each as it is issued.
template <bool counted = true, bool unchecked = false>
TTC_INLINE void noc_async_read_with_state(uint32_t from, uint32_t to, uint32_t size, uint8_t noc = noc_index) {
    ttc::read_with_state(from, to, size, ttc::read_command(noc));
}
TTC_INLINE void noc_async_read_inc_num_issued(uint32_t, uint8_t = noc_index) {}
template <bool counted = true, bool use_vc = false>
TTC_INLINE void noc_async_read_one_packet_with_state(uint32_t from, uint32_t to, uint32_t = 0, uint8_t noc = noc_index) {
    noc_async_read_with_state(from, to, ttc::KEPT_SIZE, noc);
}

template <bool posted = false>
TTC_INLINE void noc_async_write_one_packet_set_state(uint64_t to, uint32_t size, uint8_t noc = noc_index, uint8_t vc = NOC_UNICAST_WRITE_VC) {
    ttc::set_state(to, size, ttc::write_command(noc, vc, posted));
}
template <bool posted = false> TTC_INLINE void noc_async_write_set_state(uint64_t to, uint8_t noc = noc_index, uint8_t vc = NOC_UNICAST_WRITE_VC) {
    noc_async_write_one_packet_set_state<posted>(to, ttc::KEPT_SIZE, noc, vc);
}
template <bool posted = false, bool counted = true, bool unchecked = false>
TTC_INLINE void noc_async_write_with_state(uint32_t from, uint32_t to, uint32_t size, uint8_t noc = noc_index) {
    ttc::write_with_state(from, to, size, ttc::write_command(noc, NOC_UNICAST_WRITE_VC, posted));
}
template <bool posted = false> TTC_INLINE void noc_async_write_one_packet_with_state(uint32_t from, uint32_t to, uint8_t noc = noc_index) {
    noc_async_write_with_state<posted>(from, to, ttc::KEPT_SIZE, noc);
}
void noc_async_posted_writes_flushed(uint8_t noc = noc_index) TTC_NATIVE(noc_async_posted_writes_flushed);

// A transaction id stays in its command buffer, and marks every transfer until the next is set.
TTC_INLINE void noc_async_read_set_trid(uint32_t trid = 0, uint8_t noc = noc_index) { ttc::set_trid(trid, ttc::read_state(noc)); }
TTC_INLINE void noc_async_write_set_trid(uint32_t trid = 0, uint8_t noc = noc_index) { ttc::set_trid(trid, ttc::write_command(noc)); }
template <bool uncounted = false, bool unchecked = false>
TTC_INLINE void noc_async_read_one_packet_with_state_with_trid(uint32_t base, uint32_t from, uint32_t to, uint32_t = 0, uint8_t noc = noc_index) {
    noc_async_read_one_packet_with_state(base + from, to, 0, noc);
}
template <bool counted = true, bool posted = false>
TTC_INLINE void noc_async_write_one_packet_with_trid(uint32_t from, uint64_t to, uint32_t size, uint32_t trid, uint8_t buffer = write_cmd_buf,
                                                     uint8_t noc = noc_index, uint8_t vc = NOC_UNICAST_WRITE_VC) {
    ASSERT(size <= NOC_MAX_BURST_SIZE);
    uint32_t command = ttc::write_command(noc, vc, posted, buffer);
    ttc::set_trid(trid, command);
    ttc::write(from, to, size, command);
}
template <bool posted = false>
TTC_INLINE void noc_async_write_one_packet_with_trid_set_state(uint64_t to, uint8_t buffer = write_cmd_buf, uint8_t noc = noc_index,
                                                               uint8_t vc = NOC_UNICAST_WRITE_VC) {
    ttc::set_state(to, ttc::KEPT_SIZE, ttc::write_command(noc, vc, posted, buffer));
}
template <bool counted = true, bool posted = false>
TTC_INLINE void noc_async_write_one_packet_with_trid_with_state(uint32_t from, uint32_t to, uint32_t size, uint32_t trid,
                                                                uint8_t buffer = write_cmd_buf, uint8_t noc = noc_index) {
    uint32_t command = ttc::write_command(noc, NOC_UNICAST_WRITE_VC, posted, buffer);
    ttc::set_trid(trid, command);
    ttc::write_with_state(from, to, size, command);
}
void noc_async_read_barrier_with_trid(uint32_t trid, uint8_t noc = noc_index) TTC_NATIVE(noc_async_read_barrier_with_trid);
void noc_async_write_barrier_with_trid(uint32_t trid, uint8_t noc = noc_index) TTC_NATIVE(noc_async_write_barrier_with_trid);
void noc_async_write_flushed_with_trid(uint32_t trid, uint8_t noc = noc_index) TTC_NATIVE(noc_async_write_flushed_with_trid);
bool ncrisc_noc_read_with_transaction_id_flushed(uint32_t noc, uint32_t trid) TTC_NATIVE(noc_read_with_trid_flushed);

// Of a command buffer's registers, a kernel may write the one that chooses its reads' virtual channel.
namespace ttc {
void set_channel(uint32_t command) TTC_NATIVE(noc_set_channel);
}
constexpr uint32_t NCRISC_RD_CMD_BUF = 1, BRISC_RD_CMD_BUF = 1;
#define NOC_CTRL 0x1C
#define NOC_CMD_CPY 0
#define NOC_CMD_RD 0
#define NOC_CMD_RESP_MARKED (1 << 4)
#define NOC_CMD_VC_STATIC (1 << 7)
#define NOC_CMD_STATIC_VC(vc) (uint32_t(vc) << 13)
TTC_INLINE void NOC_CMD_BUF_WRITE_REG(uint32_t noc, uint32_t buffer, uint32_t address, uint32_t value) {
    if (buffer != read_cmd_buf || address != NOC_CTRL || (value & ~NOC_CMD_STATIC_VC(7)) != (NOC_CMD_RESP_MARKED | NOC_CMD_VC_STATIC))
        ttc::unsupported("a write to a NoC register, other than to choose the virtual channel of reads");
    ttc::set_channel(ttc::read_state(noc, value >> 13));
}

// The chip's counts for each id may be stale from an earlier kernel. The engine's start at zero.
#define NOC_CLEAR_OUTSTANDING_REQ_MASK 0xFFFF
TTC_INLINE void reset_noc_trid_barrier_counter(uint32_t = NOC_CLEAR_OUTSTANDING_REQ_MASK, uint32_t = noc_index) {}

template <bool traced = true>
TTC_INLINE void noc_async_write_multicast_one_packet(uint32_t from, uint64_t to, uint32_t size, uint32_t destinations, bool linked = false,
                                                     uint8_t noc = noc_index) {
    ASSERT(size <= NOC_MAX_BURST_SIZE);
    noc_async_write_multicast(from, to, size, destinations, linked, noc);
}
template <bool posted = false>
TTC_INLINE void noc_semaphore_inc_multicast(uint64_t to, uint32_t step, uint32_t destinations, uint8_t noc = noc_index,
                                            uint8_t vc = NOC_MULTICAST_WRITE_VC) {
    ttc::multicast_increment(to, step, destinations, ttc::word_command(noc, ttc::multicast_channel(vc), posted));
}
template <InlineWriteDst = InlineWriteDst::DEFAULT, bool posted = false, bool flush = true>
TTC_INLINE void noc_inline_mcast_dw_write(uint64_t to, uint32_t value, uint8_t byte_enable = 0xF, uint8_t noc = noc_index,
                                          uint8_t vc = NOC_MULTICAST_WRITE_VC, uint32_t = 0, uint32_t destinations = 1) {
    ttc::multicast_word(to, value, destinations, ttc::word_command(noc, ttc::multicast_channel(vc), posted, byte_enable));
}

namespace ttc {
// An inline write keeps its whole address and its value too. The engine checks the rest of the state.
struct InlineState {
    uint32_t address, value;
};
inline InlineState inline_states[NUM_NOCS][4];
void write_word_with_state(uint32_t to, uint32_t value, uint32_t command) TTC_NATIVE(noc_inline_dw_write_with_state);
}  // namespace ttc

template <bool posted = false, bool set_value = false>
TTC_INLINE void noc_inline_dw_write_set_state(uint64_t to, uint32_t value = 0, uint8_t byte_enable = 0xF, uint8_t buffer = write_at_cmd_buf,
                                              uint8_t noc = noc_index, uint8_t vc = NOC_UNICAST_WRITE_VC) {
    ttc::set_state(to, 4, ttc::write_command(noc, vc, posted, buffer) | ttc::disabled(byte_enable));
    ttc::inline_states[noc][buffer].address = to;
    if (set_value) ttc::inline_states[noc][buffer].value = value;
}
template <bool new_address = false, bool counted = true, bool posted = false, bool new_core = false, bool new_value = false,
          InlineWriteDst = InlineWriteDst::DEFAULT>
TTC_INLINE void noc_inline_dw_write_with_state(uint32_t value, uint32_t address = 0, uint8_t buffer = write_at_cmd_buf, uint8_t noc = noc_index) {
    static_assert(!new_core, "the simulator does not model an inline write that replaces its state's core");
    ttc::InlineState& state = ttc::inline_states[noc][buffer];
    if (new_address) state.address = address;
    if (new_value) state.value = value;
    ttc::write_word_with_state(state.address, state.value, ttc::word_command(noc, NOC_UNICAST_WRITE_VC, posted, 0xF, buffer));
}
