// A kernel's calls on its connection to a router. include/internal/dataflow/fabric.h makes them.
#include "fabric.h"

namespace ttc {
namespace {

constexpr int MOST_HOPS = 16;  // of LowLatencyPacketHeader, in fabric_edm_packet_header.hpp

struct Header {
    enum Kind : u8 { WRITE, INLINE_WRITE, INCREMENT, WRITE_AND_INCREMENT, SCATTER, KINDS };
    u64 addresses[4];
    u16 chunk_bytes[3], size;
    u32 value;
    Kind kind;
    u8 first_hop, range, detail;  // whether to flush, or the chunks of a scatter
};
static_assert(sizeof(Header) == HEADER_BYTES);

Fabric& fabric_of(Processor& p, const Import& call) {
    if (!p.machine->fabric || p.role == COMPUTE) p.fault(call.name, " needs a reader or a writer of a program for several chips");
    return *p.machine->fabric;
}

Fabric::Router& held_router(Processor& p, const Import& call) {
    Fabric::Router& router = fabric_of(p, call).router_of(p, call);
    if (router.holder != &p) p.fault(call.name, " uses a connection that is not open");
    return router;
}

bool open(Processor& p, const Import& call) {
    Fabric& fabric = fabric_of(p, call);
    if (!p.catch_up()) return false;
    Fabric::Router& router = fabric.router_of(p, call);
    if (router.holder)
        throw Fault{"", {p.site(text("opens the link to chip ", router.far->chip, ", which only one worker at a time may hold"), p.pc),
                         router.holder->site("holds it", router.opened_at)}};
    router.holder = &p;
    router.opened_at = p.pc;
    charge(p, call);
    p.clock().wait_until(p.time() + fabric.timing.connect, NOC_READ);
    return true;
}

bool close(Processor& p, const Import& call) {
    held_router(p, call).holder = nullptr;
    charge(p, call);
    p.clock().wait_until(p.time() + p.machine->fabric->timing.connect, NOC_WRITE);
    return true;
}

bool await_slot(Processor& p, const Import& call) {
    Fabric::Router& router = held_router(p, call);
    bool was_held = std::exchange(p.held_back, router.used_slots >= p.machine->fabric->timing.send_slots);
    if (p.held_back) return p.wait(Processor::ON_NOC);
    if (was_held) p.clock().wait_until(router.slot_free_at, NOC_WRITE);
    charge(p, call);
    return true;
}

// The header's commands, each with its NoC address. A word to write or add goes after the payload.
std::vector<std::pair<Parcel::Command, u64>> commands_of(Processor& p, const Header& header) {
    if (header.kind >= Header::KINDS) p.fault("a packet's header has no command");
    u32 size = header.size;
    Parcel::Command word{header.kind == Header::INLINE_WRITE ? Transfer::WRITE : Transfer::INCREMENT, size, 4, header.detail != 0};
    if (header.kind == Header::INLINE_WRITE || header.kind == Header::INCREMENT) return {{word, header.addresses[0]}};
    u32 chunks = header.kind == Header::SCATTER ? header.detail : 1;
    constexpr u32 FEWEST_CHUNKS = 2;  // NOC_SCATTER_WRITE_MIN_CHUNKS in fabric_edm_packet_header.hpp
    if ((header.kind == Header::SCATTER && chunks < FEWEST_CHUNKS) || chunks > std::size(header.addresses)) p.fault("a scatter write has ", chunks, " chunks");
    std::vector<std::pair<Parcel::Command, u64>> commands;
    for (u32 chunk = 0, offset = 0; chunk < chunks; chunk++) {
        u32 end = chunk + 1 < chunks ? offset + header.chunk_bytes[chunk] : size;
        if (end <= offset || end > size) p.fault("a packet of ", size, " bytes has a chunk that is empty, or lies outside it");
        if ((header.addresses[chunk] - offset) % 16) p.fault("a packet is misaligned: its NoC address ", hex(u32(header.addresses[chunk])), " must be a multiple of 16");
        commands.push_back({{Transfer::WRITE, offset, end - offset, false}, header.addresses[chunk]});
        offset = end;
    }
    if (header.kind == Header::WRITE_AND_INCREMENT) commands.push_back({word, header.addresses[1]});
    return commands;
}

const Routines routines{
    {"fabric_open", open},
    {"fabric_close", close},
    {"fabric_wait_for_slot", await_slot},
    {"fabric_send", ROUTINE { return fabric_of(p, call).send(p, call); }},
};

}  // namespace

Fabric::Router& Fabric::router_of(Processor& p, const Import& call) {
    auto& own = routers[p.machine->index];
    if (p.arg(0) >= own.size() || !own[p.arg(0)].far) p.fault(call.name, " names Ethernet channel ", p.arg(0), ", which has no link");
    return own[p.arg(0)];
}

// The arguments are the channel, the header, the payload and the NoC.
bool Fabric::send(Processor& p, const Import& call) {
    Router& router = held_router(p, call);
    u32 header_at = p.arg(1), payload_at = p.arg(2), noc = p.arg(3) & 1;
    if (!await_queue(p, noc)) return false;
    if (header_at >= LOCAL_BASE) p.fault("a packet's header must be in L1");
    Header header;
    std::memcpy(&header, p.bytes(header_at, HEADER_BYTES, false, "a packet's header"), HEADER_BYTES);
    if (header.size > timing.payload_bytes) p.fault("a packet is given ", header.size, " bytes, but the most is ", timing.payload_bytes);
    if (header.size && payload_at % 16) p.fault("a packet is misaligned: its L1 address ", hex(payload_at), " must be a multiple of 16");
    if (!header.first_hop || !header.range) p.fault("a packet is sent no hops");
    if (header.first_hop + header.range - 1 > MOST_HOPS) p.fault("a packet is sent more than the ", MOST_HOPS, " hops that its header can count");

    auto parcel = std::make_shared<Parcel>(Parcel{&p, p.pc, header.size, header.first_hop, header.first_hop + header.range - 1u});
    auto commands = commands_of(p, header);
    Router* at = &router;
    for (u32 hop = 1; hop <= parcel->last_hop; hop++, at = at->far->onward) {
        if (!at->far) p.fault("a packet is sent ", parcel->last_hop, " hops, but the line ends after ", hop - 1, ", at chip ", at->chip);
        int chip = at->far->chip;
        if (hop < parcel->first_hop) continue;
        if (!members_[chip].is_launched) p.fault("a packet is sent to chip ", chip, ", which takes no part in the launch");
        members_[router.chip].last_sent[chip] = {&p, p.pc};
        for (auto& [command, address] : commands) {
            Import named{text("a packet for chip ", chip)};
            const Remote& remote = command.remotes.emplace_back(resolve(*machines[chip], p, named, address, command.size, ROUTER_NOC, true));
            if (command.offset == header.size && (remote.buffer || remote.address % 4)) p.fault(named.name, " needs an aligned word of L1");
        }
    }
    for (auto& command : commands) parcel->commands.push_back(std::move(command.first));
    parcel->hollow = header.size && is_hollow(p, payload_at);
    parcel->payload.resize(header.size + 4);
    if (header.size) {
        const u8* payload = source(p, call, {Transfer::WRITE, noc, payload_at, header.size}, false);
        if (!parcel->hollow) std::memcpy(parcel->payload.data(), payload, header.size);
    }
    std::memcpy(&parcel->payload[header.size], &header.value, 4);
    p.traffic[noc].outgoing.add(header_at, header_at + HEADER_BYTES, p.pc, 0);

    // The payload, the header and the slot's count are a NoC command each.
    p.cycles += (header.size ? 2 : 1) * p.machine->chip.timing.write_issue;
    Remote remote;
    remote.node = router.node;
    Transfer whole{Transfer::WRITE, noc, header_at, header.size + HEADER_BYTES, remote};
    whole.for_router = true;
    handed_[&transfer(p, call, whole, nullptr)] = {&router, parcel};
    router.used_slots++;
    parcel->heard = members_[router.chip].heard;
    parcel->heard[router.chip] = std::max(p.time(), p.machine->now);
    return true;
}

}  // namespace ttc
