// The 1D fabric's API for a worker. runtime/engine/fabric_calls.cpp reads the header that it fills in.
#pragma once

#include "api/dataflow/dataflow_api.h"

#ifndef TTC_HOSTED
enum ProgrammableCoreType { TENSIX };
#endif

namespace tt::tt_fabric {

struct NocUnicastCommandHeader {
    uint64_t noc_address;
};
struct NocUnicastInlineWriteCommandHeader {
    uint64_t noc_address;
    uint32_t value;
};
struct NocUnicastAtomicIncCommandHeader {
    TTC_INLINE NocUnicastAtomicIncCommandHeader(uint64_t noc_address, uint32_t val, bool flush = true)
        : noc_address(noc_address), val(val), flush(flush) {}
    uint64_t noc_address;
    uint32_t val;
    bool flush;
};
struct NocUnicastAtomicIncFusedCommandHeader {
    TTC_INLINE NocUnicastAtomicIncFusedCommandHeader(uint64_t noc_address, uint64_t semaphore_noc_address, uint32_t val, bool flush = true)
        : noc_address(noc_address), semaphore_noc_address(semaphore_noc_address), val(val), flush(flush) {}
    uint64_t noc_address, semaphore_noc_address;
    uint32_t val;
    bool flush;
};
struct NocUnicastScatterCommandHeader {
    TTC_INLINE NocUnicastScatterCommandHeader(const uint64_t* addresses, const uint16_t* sizes, uint8_t count) : chunk_count(count) {
        ASSERT(count > 0 && count <= 4);
        for (uint8_t i = 0; i < count; i++) noc_address[i] = addresses[i];
        for (uint8_t i = 0; i + 1 < count; i++) chunk_size[i] = sizes[i];
    }
#ifdef TTC_HOSTED
    TTC_INLINE NocUnicastScatterCommandHeader(std::initializer_list<uint64_t> addresses, std::initializer_list<uint16_t> sizes)
        : NocUnicastScatterCommandHeader(addresses.begin(), sizes.begin(), addresses.size()) {}
#endif
    uint64_t noc_address[4];
    uint16_t chunk_size[3];
    uint8_t chunk_count;
};

struct LowLatencyPacketHeader {
    uint64_t addresses[4];
    uint16_t chunk_bytes[3], size;
    uint32_t value, command;
};
#define PACKET_HEADER_TYPE tt::tt_fabric::LowLatencyPacketHeader

}  // namespace tt::tt_fabric

namespace ttc::fabric {
void open(uint32_t channel) TTC_NATIVE(fabric_open);
void close(uint32_t channel) TTC_NATIVE(fabric_close);
void wait_for_slot(uint32_t channel) TTC_NATIVE(fabric_wait_for_slot);
void send(uint32_t channel, volatile PACKET_HEADER_TYPE* header, uint32_t payload, uint32_t noc) TTC_NATIVE(fabric_send);

enum Kind : uint32_t { WRITE, INLINE_WRITE, INCREMENT, WRITE_AND_INCREMENT, SCATTER };

// Each fills in its part of the header, and gives the kind with a byte of detail.
TTC_INLINE uint32_t fill(volatile PACKET_HEADER_TYPE* header, tt::tt_fabric::NocUnicastCommandHeader command) {
    header->addresses[0] = command.noc_address;
    return WRITE;
}
TTC_INLINE uint32_t fill(volatile PACKET_HEADER_TYPE* header, tt::tt_fabric::NocUnicastInlineWriteCommandHeader command) {
    header->addresses[0] = command.noc_address;
    header->value = command.value;
    return INLINE_WRITE;
}
TTC_INLINE uint32_t fill(volatile PACKET_HEADER_TYPE* header, tt::tt_fabric::NocUnicastAtomicIncCommandHeader command) {
    header->addresses[0] = command.noc_address;
    header->value = command.val;
    return INCREMENT | command.flush << 24;
}
TTC_INLINE uint32_t fill(volatile PACKET_HEADER_TYPE* header, tt::tt_fabric::NocUnicastAtomicIncFusedCommandHeader command) {
    header->addresses[0] = command.noc_address;
    header->addresses[1] = command.semaphore_noc_address;
    header->value = command.val;
    return WRITE_AND_INCREMENT | command.flush << 24;
}
TTC_INLINE uint32_t fill(volatile PACKET_HEADER_TYPE* header, const tt::tt_fabric::NocUnicastScatterCommandHeader& command) {
    for (uint8_t i = 0; i < command.chunk_count; i++) header->addresses[i] = command.noc_address[i];
    for (uint8_t i = 0; i + 1 < command.chunk_count; i++) header->chunk_bytes[i] = command.chunk_size[i];
    return SCATTER | command.chunk_count << 24;
}

template <class Sender, class Command>
TTC_INLINE void send(Sender* sender, volatile PACKET_HEADER_TYPE* header, uint32_t payload, uint32_t size, const Command& command,
                     uint8_t first_hop, uint8_t range) {
    header->command = fill(header, command) | first_hop << 8 | range << 16;
    header->size = size;
    sender->wait_for_empty_write_slot();
    send(sender->channel, header, payload, noc_index);
}
}  // namespace ttc::fabric

// The reader and the writer have half of the pool each.
class PacketHeaderPool {
public:
    static TTC_INLINE volatile PACKET_HEADER_TYPE* allocate_header(uint8_t count = 1) {
        uint32_t first = used_;
        used_ += count;
        ASSERT(used_ <= HEADERS);
        return reinterpret_cast<volatile PACKET_HEADER_TYPE*>(BASE + first * STRIDE);
    }
    static TTC_INLINE void reset() { used_ = 0; }

private:
    static constexpr uint32_t HEADERS = 8, STRIDE = 144;  // dev_mem_map.h of Wormhole, which has the fewest
#ifdef COMPILE_FOR_BRISC
    static constexpr uint32_t BASE = 0x19200;
#else
    static constexpr uint32_t BASE = 0x19200 + HEADERS * STRIDE;
#endif
    static inline uint32_t used_ = 0;
};

TTC_INLINE uint64_t safe_get_noc_addr(uint8_t x, uint8_t y, uint32_t address, uint8_t noc = noc_index) { return get_noc_addr(x, y, address, noc); }

namespace tt::tt_fabric {

struct WorkerToFabricEdmSender {
    template <ProgrammableCoreType type> static TTC_INLINE WorkerToFabricEdmSender build_from_args(std::size_t& index) {
        static_assert(type == ProgrammableCoreType::TENSIX, "the simulator runs no kernels on Ethernet cores");
        index += 3;
        return {get_arg_val<uint32_t>(index - 3)};
    }
    TTC_INLINE void open() { ttc::fabric::open(channel); }
    TTC_INLINE void close() {
        noc_async_write_barrier();
        ttc::fabric::close(channel);
    }
    TTC_INLINE void wait_for_empty_write_slot() const { ttc::fabric::wait_for_slot(channel); }
    uint32_t channel;
};

namespace linear::addrgen_detail {
template <class Pages> TTC_INLINE uint64_t get_noc_address(const Pages& pages, uint32_t page, uint32_t offset = 0) {
    return pages.get_noc_addr(page, offset);
}
}  // namespace linear::addrgen_detail

namespace linear::experimental {
#define TTC_FABRIC_CALLS(name, Command, payload, size, ...)                                                                      \
    template <class Sender>                                                                                                      \
    TTC_INLINE void fabric_unicast_noc_##name(Sender* sender, volatile PACKET_HEADER_TYPE* header, __VA_ARGS__ Command command,  \
                                              uint8_t hops) {                                                                    \
        ttc::fabric::send(sender, header, payload, size, command, hops, 1);                                                      \
    }                                                                                                                            \
    template <class Sender>                                                                                                      \
    TTC_INLINE void fabric_multicast_noc_##name(Sender* sender, volatile PACKET_HEADER_TYPE* header, __VA_ARGS__ Command command, \
                                                uint8_t start_distance, uint8_t range) {                                         \
        ttc::fabric::send(sender, header, payload, size, command, start_distance, range);                                        \
    }
TTC_FABRIC_CALLS(unicast_write, NocUnicastCommandHeader, from, size, uint32_t from, uint32_t size, )
TTC_FABRIC_CALLS(scatter_write, NocUnicastScatterCommandHeader, from, size, uint32_t from, uint32_t size, )
TTC_FABRIC_CALLS(fused_unicast_with_atomic_inc, NocUnicastAtomicIncFusedCommandHeader, from, size, uint32_t from, uint32_t size, )
TTC_FABRIC_CALLS(unicast_atomic_inc, NocUnicastAtomicIncCommandHeader, 0, 0, )
TTC_FABRIC_CALLS(unicast_inline_write, NocUnicastInlineWriteCommandHeader, 0, 0, )
#undef TTC_FABRIC_CALLS
}  // namespace linear::experimental

}  // namespace tt::tt_fabric
