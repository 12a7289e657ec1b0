// The NoC calls and semaphores. network.cpp decides when a packet lands.
#include "fabric.h"
#include "recording.h"

namespace ttc {
namespace {

constexpr u32 L1_ALIGNMENT = 16;

// A NoC address holds x and y, and for a multicast the first corner's above them.
u32 field(u64 address, int index) { return address >> (36 + 6 * index) & 63; }

u32 noc_of(Processor& p, const Import& call, u32 noc) {
    if (p.role == COMPUTE) p.fault("a compute kernel cannot call ", call.name);
    if (noc > 1) p.fault(call.name, " names NoC ", noc, ", but there are only 0 and 1");
    return noc;
}

// The last argument of a transfer, as include/internal/dataflow/commands.h packs it.
struct Route {
    u32 noc;
    u8 channel, disabled_bytes;
    bool posted;
    Traffic& traffic;
    Traffic::Command& state;
};
enum CommandBuffer { FOR_WRITES, FOR_READS, FOR_SEMAPHORES, FOR_WORDS };

Route route_of(Processor& p, const Import& call, u32 command, CommandBuffer usual, bool multicast = false) {
    constexpr u32 UNICAST_CHANNEL = 1, MULTICAST_CHANNEL = 4, CHANNELS = 6;  // the last two are for multicasts
    u32 noc = noc_of(p, call, command & 255), channel = (command >> 8 & 255) ^ (multicast ? MULTICAST_CHANNEL : UNICAST_CHANNEL);
    if (channel >= CHANNELS || (channel >= MULTICAST_CHANNEL) != multicast)
        p.fault(call.name, " names virtual channel ", channel, ", but a ", multicast ? "multicast takes 4 or 5" : "unicast takes 0 to 3");
    Traffic& traffic = p.traffic[noc];
    return {noc, u8(channel), u8(command >> 20 & 15), bool(command >> 16 & 1), traffic, traffic.commands[(command >> 17 & 3) ^ usual]};
}

Transfer transfer_on(const Route& route, Transfer::Kind kind, u32 local, u32 size, Remote remote = {}) {
    Transfer transfer{kind, route.noc, local, size, remote};
    transfer.channel = route.channel;
    transfer.tag = route.posted ? Transfer::POSTED : route.state.trid;
    transfer.disabled_bytes = route.disabled_bytes;
    return transfer;
}

// A plain transfer goes through the registers that hold the state.
void replace_state(Processor& p, const Route& route, Transfer::Kind kind, u64 address, u32 size) {
    Traffic::Command& state = route.state;
    u32 most = p.machine->chip.packet_bytes;
    state.node = address >> 32;
    state.size = size <= most ? size : (size - 1) % most + 1;
    state.replaced_at = p.pc;
    state.kind = kind;
    state.posted = route.posted;
    state.channel = route.channel;
    state.disabled_bytes = route.disabled_bytes;
}

constexpr u32 KEPT_SIZE = ~0u;

bool set_state(Processor& p, const Import& call) {
    Route route = route_of(p, call, p.arg(3), FOR_WRITES);
    Traffic::Command& state = route.state;
    u32 size = p.arg(2), kept = state.size, most = p.machine->chip.packet_bytes;
    if (size != KEPT_SIZE && size > most) p.fault("the state of one packet is given ", size, " bytes, but a packet holds ", most);
    replace_state(p, route, Transfer::READ, p.wide_arg(0), size == KEPT_SIZE ? kept : size);
    state.is_set = true;
    state.replaced_at = 0;
    state.asked_node = state.node;
    state.asked_size = state.size;
    charge(p, call);
    return true;
}

// Completes a transfer from its command buffer, and returns the NoC address.
u64 recall_state(Processor& p, const Import& call, Route& route, Transfer::Kind kind, u32 address, u32& size) {
    Traffic::Command& state = route.state;
    if (!state.is_set) p.fault(call.name, " has no state to use: its set_state call is missing");
    bool same_kind = !state.replaced_at || (state.kind == kind && !(state.node >> 16));
    if (!same_kind || state.node != state.asked_node || (size == KEPT_SIZE && state.size != state.asked_size)) {
        Fault replaced{"", {p.site(call.name + " uses a state that another transfer has replaced: set it again", p.pc)}};
        if (state.replaced_at) replaced.sites.push_back(p.site("the transfer", state.replaced_at));
        if (!same_kind) throw replaced;
        p.note(replaced);
    }
    if (route.posted != state.posted) p.fault(call.name, " and its state disagree on whether the write is posted");
    if (size == KEPT_SIZE) size = state.size;
    else state.asked_size = state.size = (size - 1) % p.machine->chip.packet_bytes + 1;
    route.channel = state.channel;
    route.disabled_bytes = state.disabled_bytes;
    return u64(state.node) << 32 | address;
}

u32 trid_of(Processor& p, const Import& call, u32 trid) {
    if (trid >= Transfer::POSTED) p.fault(call.name, " names transaction id ", trid, ", but the last is ", Transfer::POSTED - 1);
    return trid;
}

Core& worker(Machine& machine, Processor& p, const Import& call, u32 x, u32 y) {
    int column = machine.column_of[x], row = machine.row_of[y];
    if (column < 0 || row < 0) p.fault(call.name, " addresses NoC node (", x, ", ", y, "), which is not a worker core");
    return machine.core_at(column, row);
}

void check_allocated(Processor& p, const Import& call, Core& core, u32 address, u32 size, bool write) {
    u32 end = std::max(core.plain_end(address), write ? 0 : core.zeros_end(address));
    for (CircularBuffer& buffer : core.buffers)
        if (buffer.holds(address)) end = std::max(end, buffer.end);
    if (u64(address) + size <= end) return;
    bool in_l1 = address >= ARGS_BASE && u64(address) + size <= p.machine->chip.l1_bytes;
    if (in_l1 && p.is_noted(p.pc)) return;
    std::string message = text(call.name, " of ", size, " bytes ", end ? "runs past the end of " : "touches ", core.describe(address),
                               ", on core (", core.x, ", ", core.y, ")");
    if (!in_l1) p.fault(message);
    p.hazard(message);
}

// How many of the bytes are in the DRAM buffer.
u32 held_by_buffer(const Remote& remote, u32 size) {
    u64 offset = remote.address - remote.buffer->address, held = remote.buffer->bytes_in(remote.bank);
    return offset < held ? std::min<u64>(size, held - offset) : 0;
}

void check_congruent(Processor& p, const Import& call, u32 local, u32 remote, u32 alignment) {
    if ((local - remote) % alignment)
        p.fault(call.name, " is misaligned: the L1 address ", hex(local), " (", p.core->describe(local),
                ") and the NoC address ", hex(remote), " must be equal modulo ", alignment);
}

// Waits until fewer than `limit` packets are counted. `freed_at` is when the count last fell.
bool await(Processor& p, u32 count, u32 limit, Time freed_at, Cause cause) {
    bool was_held = std::exchange(p.held_back, count >= limit);
    if (p.held_back) return p.wait(Processor::ON_NOC);
    if (limit == 1 || was_held) p.clock().wait_until(freed_at, cause);
    return true;
}

bool is_empty(Processor& p, const Import& call, u32 size) {
    if (size) return false;
    p.hazard(call.name, " of 0 bytes: the NoC cannot send an empty packet");
    charge(p, call);
    return true;
}

bool await_read_queue(Processor& p, const Route& route) {
    return await(p, route.traffic.unserved, p.machine->chip.timing.read_queue, route.traffic.served_at, NOC_READ);
}

bool read(Processor& p, const Import& call, const Route& route, u64 address, u32 local, u32 size) {
    if (is_empty(p, call, size)) return true;
    Remote remote = resolve(*p.machine, p, call, address, size, route.noc, false);
    p.check_owned(local, size, true, "noc_async_read");
    check_congruent(p, call, local, remote.address, remote.buffer ? p.machine->chip.dram_alignment : L1_ALIGNMENT);
    if (remote.core == p.core) check_settled(p, remote.address, remote.address + size, false, "noc_async_read");
    for (Traffic& own : p.traffic) {
        if (own.outgoing.overlaps(local, local + size)) check_settled(p, local, local + size, true, "noc_async_read");
        for (u32 i = 0; i < std::min<u32>(own.recent_count, own.recent.size()); i++) {
            const Traffic::Write& write = own.recent[i];
            if (write.node != (remote.buffer ? ~int(remote.bank) : remote.node)) continue;
            if (remote.address < write.begin || u64(remote.address) + size > write.end) continue;
            const char* message = "noc_async_read fetches bytes whose write is in flight: noc_async_write_barrier is missing";
            p.note({"", {p.site(message, p.pc), p.site("the write", write.pc)}});
        }
    }
    Transfer whole = transfer_on(route, Packet::READ, local, size, remote);
    route.traffic.incoming.add(local, local + size, p.pc, whole.tag);
    transfer(p, call, whole, nullptr);
    return true;
}

bool plain_read(Processor& p, const Import& call) {
    Route route = route_of(p, call, p.arg(4), FOR_READS);
    if (!await_read_queue(p, route)) return false;
    replace_state(p, route, Packet::READ, p.wide_arg(0), p.arg(3));
    return read(p, call, route, p.wide_arg(0), p.arg(2), p.arg(3));
}

bool read_with_state(Processor& p, const Import& call) {
    Route route = route_of(p, call, p.arg(3), FOR_READS);
    if (!await_read_queue(p, route)) return false;
    u32 size = p.arg(2);
    u64 address = recall_state(p, call, route, Packet::READ, p.arg(0), size);
    return read(p, call, route, address, p.arg(1), size);
}

bool write(Processor& p, const Import& call, const Route& route, u32 local, u64 address, u32 size, bool semaphore) {
    if (is_empty(p, call, size)) return true;
    Remote remote = resolve(*p.machine, p, call, address, size, route.noc, true);
    check_congruent(p, call, local, remote.address, L1_ALIGNMENT);
    Transfer whole = transfer_on(route, Packet::WRITE, local, size, remote);
    const u8* payload = source(p, call, whole, semaphore);
    Traffic& traffic = route.traffic;
    if (!semaphore && !route.posted)
        traffic.recent[traffic.recent_count++ % traffic.recent.size()] = {
            remote.buffer ? ~int(remote.bank) : remote.node, remote.address, u64(remote.address) + size, p.pc};
    transfer(p, call, whole, payload);
    return true;
}

bool plain_write(Processor& p, const Import& call, u32 size, u32 command, bool semaphore) {
    Route route = route_of(p, call, command, semaphore ? FOR_SEMAPHORES : FOR_WRITES);
    if (!await_queue(p, route.noc)) return false;
    replace_state(p, route, Packet::WRITE, p.wide_arg(1), size);
    return write(p, call, route, p.arg(0), p.wide_arg(1), size, semaphore);
}

bool write_with_state(Processor& p, const Import& call) {
    Route route = route_of(p, call, p.arg(3), FOR_WRITES);
    if (!await_queue(p, route.noc)) return false;
    u32 size = p.arg(2);
    u64 address = recall_state(p, call, route, Packet::WRITE, p.arg(1), size);
    return write(p, call, route, p.arg(0), address, size, false);
}

template <class Visit> void each_destination(Processor& issuer, const Transfer& packet, Visit visit) {
    for (int y = packet.rectangle.y0; y <= packet.rectangle.y1; y++)
        for (int x = packet.rectangle.x0; x <= packet.rectangle.x1; x++) {
            Core& core = issuer.machine->core_at(x, y);
            if (packet.loopback || &core != issuer.core) visit(core);
        }
}

// Makes `packet` a multicast to the rectangle of `address`. Returns false if nobody is there.
bool spread(Processor& p, const Import& call, Transfer& packet, u64 address, u32 count) {
    Core* first = &worker(*p.machine, p, call, field(address, 2), field(address, 3));
    Core* last = &worker(*p.machine, p, call, field(address, 0), field(address, 1));
    if (packet.noc == 1) std::swap(first, last);
    if (first->x > last->x || first->y > last->y)
        p.fault(call.name, " has its corners in the wrong order: (", field(address, 2), ", ", field(address, 3), ") to (",
                field(address, 0), ", ", field(address, 1), "), but NoC ", packet.noc, " takes the ", packet.noc ? "high" : "low",
                " corner first");
    packet.multicast = true;
    packet.remote.address = u32(address);
    packet.rectangle = {u8(first->x), u8(first->y), u8(last->x), u8(last->y)};
    u32 destinations = 0;
    each_destination(p, packet, [&](Core& core) {
        check_allocated(p, call, core, u32(address), packet.size, true);
        destinations++;
    });
    if (count == destinations && count) return true;
    std::string message = text(call.name, " is given a count of ", count, ", but its rectangle has ", destinations, " destinations",
                               packet.loopback ? "" : " besides the sender");
    // The count is that of the acknowledgements to wait for, so a wrong one hangs the next barrier.
    if (count != destinations) p.fault(message);
    p.hazard(message);
    charge(p, call);
    return false;
}

// `rest` is the position of the arguments that follow the size: the count, linked and the command.
bool multicast(Processor& p, const Import& call, u32 size, int rest, bool loopback) {
    bool semaphore = rest == 3;
    Route route = route_of(p, call, p.arg(rest + 2), semaphore ? FOR_SEMAPHORES : FOR_WRITES, true);
    if (!await_queue(p, route.noc)) return false;
    replace_state(p, route, Packet::WRITE, p.wide_arg(1), size);
    Transfer packet = transfer_on(route, Packet::WRITE, p.arg(0), size);
    packet.loopback = loopback;
    packet.linked = p.arg(rest + 1) & 1;
    if (!spread(p, call, packet, p.wide_arg(1), p.arg(rest)) || is_empty(p, call, size)) return true;
    check_congruent(p, call, packet.local, packet.remote.address, L1_ALIGNMENT);
    const u8* payload = source(p, call, packet, semaphore);
    // TT-NN's senders use their own copy, and reset their own semaphore, once the multicast is flushed.
    bool is_early = loopback && p.machine->options.tolerant;
    if (is_early && semaphore && packet.local == packet.remote.address && p.arg(rest) > 1) packet.loopback = false;
    if (is_early && !semaphore && !p.machine->options.timing_only) {
        std::vector<u8> own(payload, payload + size);
        std::memcpy(p.core->l1.bytes(packet.remote.address, size), own.data(), size);
    }
    transfer(p, call, packet, payload);
    return true;
}

bool send_word(Processor& p, const Import& call, const Transfer& packet, u32 value) {
    if (packet.remote.buffer || packet.remote.address % 4) p.fault(call.name, " needs an aligned word of L1");
    transfer(p, call, packet, reinterpret_cast<u8*>(&value));
    return true;
}

bool plain_word(Processor& p, const Import& call, Packet::Kind kind) {
    Route route = route_of(p, call, p.arg(3), FOR_WORDS);
    if (!await_queue(p, route.noc)) return false;
    replace_state(p, route, kind, p.wide_arg(0), 4);
    return send_word(p, call, transfer_on(route, kind, 0, 4, resolve(*p.machine, p, call, p.wide_arg(0), 4, route.noc, true)), p.arg(2));
}

bool word_with_state(Processor& p, const Import& call) {
    Route route = route_of(p, call, p.arg(2), FOR_WORDS);
    if (!await_queue(p, route.noc)) return false;
    u32 size = 4;
    u64 address = recall_state(p, call, route, Packet::WRITE, p.arg(0), size);
    return send_word(p, call, transfer_on(route, Packet::WRITE, 0, 4, resolve(*p.machine, p, call, address, 4, route.noc, true)), p.arg(1));
}

bool multicast_word(Processor& p, const Import& call, Packet::Kind kind) {
    Route route = route_of(p, call, p.arg(4), FOR_WORDS, true);
    if (!await_queue(p, route.noc)) return false;
    replace_state(p, route, kind, p.wide_arg(0), 4);
    Transfer packet = transfer_on(route, kind, 0, 4);
    return !spread(p, call, packet, p.wide_arg(0), p.arg(3)) || send_word(p, call, packet, p.arg(2));
}

enum Barrier { READS = 1, SENT = 2, WRITES = 4, ATOMICS = 8, POSTED_SENT = 16 };

bool barrier(Processor& p, const Import& call, int kinds) {
    constexpr u32 POSTED_BIT = 1 << Packet::POSTED;
    Traffic& traffic = p.traffic[noc_of(p, call, p.arg(0))];
    const Traffic::Tag& posted = traffic.tags[Packet::POSTED];
    if (kinds & READS && !await(p, traffic.reads, 1, traffic.read_at, NOC_READ)) return false;
    if (kinds & SENT && !await(p, traffic.unsent, 1, traffic.sent_at, NOC_WRITE)) return false;
    if (kinds & WRITES && !await(p, traffic.writes, 1, traffic.written_at, NOC_WRITE)) return false;
    if (kinds & ATOMICS && !await(p, traffic.atomics, 1, traffic.incremented_at, NOC_WRITE)) return false;
    if (kinds & POSTED_SENT && !await(p, posted.unsent, 1, posted.sent_at, NOC_WRITE)) return false;
    if (kinds & READS) traffic.incoming.clear();
    if (kinds & (SENT | WRITES)) traffic.outgoing.remove(~POSTED_BIT);
    if (kinds & POSTED_SENT) traffic.outgoing.remove(POSTED_BIT);
    if (kinds & WRITES) traffic.recent_count = 0;
    charge(p, call);
    return true;
}

bool trid_barrier(Processor& p, const Import& call, Barrier kind, u32 trid, u32 noc) {
    Traffic& traffic = p.traffic[noc_of(p, call, noc)];
    const Traffic::Tag& tag = traffic.tags[trid_of(p, call, trid)];
    if (kind == READS && !await(p, tag.reads, 1, tag.read_at, NOC_READ)) return false;
    if (kind == SENT && !await(p, tag.unsent, 1, tag.sent_at, NOC_WRITE)) return false;
    if (kind == WRITES && !await(p, tag.writes, 1, tag.written_at, NOC_WRITE)) return false;
    (kind == READS ? traffic.incoming : traffic.outgoing).remove(1 << trid);
    if (kind == WRITES) traffic.recent_count = 0;
    charge(p, call);
    return true;
}

bool poll_trid(Processor& p, const Import& call) {
    u32 noc = noc_of(p, call, p.arg(0)), trid = trid_of(p, call, p.arg(1));
    if (!p.catch_up()) return false;
    if (!p.traffic[noc].tags[trid].reads) return trid_barrier(p, call, READS, trid, noc) && p.give(true);
    charge(p, call);
    return p.give(false);
}

u32& word(Processor& p, const Import& call, bool write) {
    noc_of(p, call, 0);
    if (p.arg(0) % 4 || p.arg(0) >= LOCAL_BASE) p.fault(call.name, " needs an aligned word of L1");
    return *reinterpret_cast<u32*>(p.bytes(p.arg(0), 4, write, call.name.c_str()));
}

bool await_semaphore(Processor& p, const Import& call, bool at_least) {
    if (!p.catch_up()) return false;
    Processor::Wait wanted{call.name.c_str(), nullptr, p.arg(0), p.arg(1), at_least};
    if (!wanted.accepts(word(p, call, false))) return p.wait(Processor::ON_MEMORY, wanted);
    if (p.machine->fabric) p.machine->fabric->observe(*p.core, p.arg(0), p.arg(0) + 4);
    charge(p, call);
    return true;
}

const Routines routines{
    {"noc_async_read", plain_read},
    {"noc_async_write", ROUTINE { return plain_write(p, call, p.arg(3), p.arg(4), false); }},
    {"noc_semaphore_set_remote", ROUTINE { return plain_write(p, call, 4, p.arg(3), true); }},
    {"noc_set_state", set_state},
    {"noc_async_read_with_state", read_with_state},
    {"noc_async_write_with_state", write_with_state},
    {"noc_inline_dw_write_with_state", word_with_state},
    {"noc_set_channel", ROUTINE {
         Route route = route_of(p, call, p.arg(0), FOR_WRITES);
         route.state.channel = route.channel;
         charge(p, call);
         return true;
     }},
    {"noc_set_trid", ROUTINE {
         route_of(p, call, p.arg(1), FOR_WRITES).state.trid = trid_of(p, call, p.arg(0));
         charge(p, call);
         return true;
     }},
    {"noc_async_write_multicast", ROUTINE { return multicast(p, call, p.arg(3), 4, false); }},
    {"noc_async_write_multicast_loopback_src", ROUTINE { return multicast(p, call, p.arg(3), 4, true); }},
    {"noc_semaphore_set_multicast", ROUTINE { return multicast(p, call, 4, 3, false); }},
    {"noc_semaphore_set_multicast_loopback_src", ROUTINE { return multicast(p, call, 4, 3, true); }},
    {"noc_semaphore_inc", ROUTINE { return plain_word(p, call, Packet::INCREMENT); }},
    {"noc_inline_dw_write", ROUTINE { return plain_word(p, call, Packet::WRITE); }},
    {"noc_semaphore_inc_multicast", ROUTINE { return multicast_word(p, call, Packet::INCREMENT); }},
    {"noc_inline_mcast_dw_write", ROUTINE { return multicast_word(p, call, Packet::WRITE); }},
    {"noc_async_read_barrier", ROUTINE { return barrier(p, call, READS); }},
    {"noc_async_writes_flushed", ROUTINE { return barrier(p, call, SENT); }},
    {"noc_async_write_barrier", ROUTINE { return barrier(p, call, WRITES); }},
    {"noc_async_atomic_barrier", ROUTINE { return barrier(p, call, ATOMICS); }},
    {"noc_async_full_barrier", ROUTINE { return barrier(p, call, READS | WRITES | ATOMICS | POSTED_SENT); }},
    {"noc_async_posted_writes_flushed", ROUTINE { return barrier(p, call, POSTED_SENT); }},
    {"noc_async_read_barrier_with_trid", ROUTINE { return trid_barrier(p, call, READS, p.arg(0), p.arg(1)); }},
    {"noc_async_write_flushed_with_trid", ROUTINE { return trid_barrier(p, call, SENT, p.arg(0), p.arg(1)); }},
    {"noc_async_write_barrier_with_trid", ROUTINE { return trid_barrier(p, call, WRITES, p.arg(0), p.arg(1)); }},
    {"noc_read_with_trid_flushed", poll_trid},
    {"noc_semaphore_wait", ROUTINE { return await_semaphore(p, call, false); }},
    {"noc_semaphore_wait_min", ROUTINE { return await_semaphore(p, call, true); }},
    {"noc_semaphore_set", ROUTINE {
         if (!p.catch_up()) return false;
         word(p, call, true) = p.arg(1);
         charge(p, call);
         return true;
     }},
    {"noc_semaphore_add", ROUTINE {
         if (!p.catch_up()) return false;
         word(p, call, true) += p.arg(1);
         charge(p, call);
         return true;
     }},
    {"get_semaphore", ROUTINE {
         if (p.arg(0) >= SEMAPHORES) p.fault("there is no semaphore ", p.arg(0), ": a core has ", SEMAPHORES);
         p.cycles += call.issue;
         return p.give(SEMAPHORE_BASE + p.arg(0) * SEMAPHORE_BYTES);
     }},
};

u8* bytes_of(const Remote& remote, u32 size, bool overwrite) {
    if (remote.core) return remote.core->l1.bytes(remote.address, size, overwrite);
    return remote.buffer->bytes(remote.bank, remote.address - remote.buffer->address, size, overwrite);
}

void deliver(const Packet& packet, Core& core) {
    u32 begin = packet.remote.address, end = begin + packet.size;
    for (CircularBuffer& buffer : core.buffers) {
        const BufferPlan& plan = *buffer.plan;
        if (plan.backed || begin < plan.address || end > buffer.end) continue;
        for (u32 page = (begin - plan.address) / plan.page_bytes; plan.address + page * plan.page_bytes < end; page++) {
            if ((page + plan.pages - buffer.popped % plan.pages) % plan.pages >= buffer.pushed - buffer.popped) continue;
            if (packet.issuer->is_noted(packet.pc)) break;
            std::string message = text("a write lands in page ", page, " of ", buffer.name(), " on core (", core.x, ", ", core.y,
                                       "), which is pushed and not yet popped: it was in flight at the push, or came too early");
            packet.issuer->note({"", {packet.issuer->site(message, packet.pc)}});
        }
    }
    if (packet.hollow) return;
    if (Recorder* recorder = core.machine->options.recorder) recorder->deliver(packet, core);
    if (packet.kind == Packet::INCREMENT) {
        u32 step;
        std::memcpy(&step, packet.payload.data(), 4);
        core.word(begin) += step;
    } else if (packet.disabled_bytes) {
        u8* bytes = core.l1.bytes(begin, 4);
        for (int i = 0; i < 4; i++)
            if (!(packet.disabled_bytes >> i & 1)) bytes[i] = packet.payload[i];
    } else {
        std::memcpy(core.l1.bytes(begin, packet.size, true), packet.payload.data(), packet.size);
    }
    core.wake(Processor::ON_MEMORY, core.machine->now);
}

}  // namespace

Remote resolve(Machine& machine, Processor& p, const Import& call, u64 address, u32 size, u32 noc, bool write) {
    if (address >> 48 || address >> 32 & 15) p.fault(call.name, " is given ", hex(address), ", which is not a unicast NoC address");
    Remote remote;
    remote.address = u32(address);
    if (field(address, 0) != DRAM_COLUMN || field(address, 1) >= machine.chip.banks.size()) {
        remote.core = &worker(machine, p, call, field(address, 0), field(address, 1));
        remote.node = remote.core->node;
        check_allocated(p, call, *remote.core, remote.address, size, write);
        return remote;
    }
    remote.bank = field(address, 1);
    remote.node = machine.network.node_at(machine.chip.banks[remote.bank][noc]);
    auto after = std::upper_bound(machine.buffers.begin(), machine.buffers.end(), remote.address,
                                  [](u32 at, DramBuffer* buffer) { return at < buffer->address; });
    if (after == machine.buffers.begin())
        p.fault(call.name, " touches DRAM at ", hex(remote.address), ", which is in no buffer of this launch");
    DramBuffer& buffer = *(remote.buffer = after[-1]);
    if (held_by_buffer(remote, size) == size || (!write && p.is_noted(p.pc))) return remote;
    u64 page = (remote.address - buffer.address) / buffer.stride * buffer.banks + remote.bank;
    std::string message = text(call.name, " of ", size, " bytes at page ", page, " is outside the DRAM buffer at ", hex(buffer.address),
                               ", which has ", buffer.pages, " pages of ", buffer.page_bytes, " bytes");
    // A kernel may fetch padding that it never uses.
    if (write) p.fault(message);
    p.hazard(message);
    return remote;
}

// Without the tile math nothing needs the floats. Integers still move: they may steer the kernel.
bool is_hollow(Processor& p, u32 local) {
    if (!p.machine->options.timing_only) return false;
    for (CircularBuffer& buffer : p.core->buffers)
        if (buffer.holds(local) && is_integer(buffer.plan->format)) return false;
    return local >= p.machine->chip.l1_base && !p.core->plain_end(local);
}

// Cuts a transfer into packets, each of which the RISC-V has to issue.
Packet& transfer(Processor& p, const Import& call, const Transfer& whole, const u8* payload) {
    Traffic& traffic = p.traffic[whole.noc];
    Traffic::Tag& tag = traffic.tags[whole.tag];
    u32 most = p.machine->chip.packet_bytes;
    p.core->counters[whole.kind == Packet::READ ? BYTES_READ : BYTES_WRITTEN] += whole.size;
    bool hollow = whole.size > 4 && is_hollow(p, whole.local);
    p.machine->spend(whole.size / 8);
    Packet* last = nullptr;
    for (u32 done = 0; done < whole.size; done += most) {
        Packet& packet = *(last = &p.machine->network.new_packet());
        static_cast<Transfer&>(packet) = whole;
        packet.issuer = &p;
        packet.node = p.core->node;
        packet.attempts = 0;
        packet.pc = p.pc;
        packet.size = std::min(most, whole.size - done);
        packet.local += done;
        packet.remote.address += done;
        packet.hollow = hollow;
        if (payload && !hollow) packet.payload.assign(payload + done, payload + done + packet.size);
        if (Recorder* recorder = p.machine->options.recorder; recorder && payload) recorder->send(packet);
        if (whole.kind == Packet::READ) {
            traffic.reads++;
            traffic.unserved++;
            tag.reads++;
        } else {
            traffic.unsent++;
            tag.unsent++;
            if (whole.tag != Packet::POSTED) {
                (whole.kind == Packet::WRITE ? traffic.writes : traffic.atomics)++;
                tag.writes += whole.kind == Packet::WRITE;
            }
            packet.follows_link = std::exchange(traffic.linked, whole.linked);
        }
        charge(p, call);
        p.machine->network.issue(packet, p.clock().now);
    }
    p.close_windows();
    return *last;
}

bool await_queue(Processor& p, u32 noc) {
    return await(p, p.traffic[noc].unsent, p.machine->chip.timing.write_queue, p.traffic[noc].sent_at, NOC_WRITE);
}

// Semaphores are sent by value: a kernel may learn from the reply that one has left.
const u8* source(Processor& p, const Import& call, const Transfer& whole, bool semaphore) {
    u32 local = whole.local, size = whole.size;
    p.check_owned(local, size, false, call.name.c_str());
    check_settled(p, local, local + size, false, call.name.c_str());
    if (!semaphore) p.traffic[whole.noc].outgoing.add(local, local + size, p.pc, whole.tag);
    return p.core->l1.bytes(local, size > 4 && is_hollow(p, local) ? 0 : size);
}

void Traffic::reset() {
    reads = unserved = unsent = writes = atomics = recent_count = 0;
    read_at = served_at = sent_at = written_at = incremented_at = 0;
    linked = false;
    tags = {};
    commands = {};
}

void land(Machine& machine, Packet& packet) {
    DramBuffer* buffer = packet.remote.buffer;
    if (packet.hollow && (packet.kind == Packet::READ || buffer)) return;
    if (Recorder* recorder = machine.options.recorder) recorder->land(packet);
    if (packet.kind == Packet::READ) {
        L1& l1 = packet.issuer->core->l1;
        if (u32 held = buffer ? held_by_buffer(packet.remote, packet.size) : packet.size; held < packet.size) {
            u8* to = l1.bytes(packet.local, packet.size);
            fill_poison(to, packet.size);
            if (held) std::memcpy(to, bytes_of(packet.remote, held, false), held);
            return;
        }
        const u8* from = bytes_of(packet.remote, packet.size, false);
        // A tensor in L1 outlives the launch, so it always gets a copy.
        bool may_borrow = buffer && buffer->lending != DramBuffer::WRITTEN && packet.local + packet.size <= machine.l1_floor;
        if (may_borrow && l1.borrow(packet.local, packet.size, from)) buffer->lending = DramBuffer::LENT;
        else std::memmove(l1.bytes(packet.local, packet.size, true), from, packet.size);
    } else if (packet.multicast) {
        each_destination(*packet.issuer, packet, [&](Core& core) { deliver(packet, core); });
    } else if (packet.remote.core) {
        if (machine.journal.is_open && packet.remote.address >= machine.l1_floor)
            machine.journal.save(bytes_of(packet.remote, packet.size, false), packet.size);
        deliver(packet, *packet.remote.core);
    } else {
        if (std::exchange(buffer->lending, DramBuffer::WRITTEN) == DramBuffer::LENT) machine.copy_loans();
        if (machine.journal.is_open) machine.journal.save(bytes_of(packet.remote, packet.size, false), packet.size);
        std::memcpy(bytes_of(packet.remote, packet.size, true), packet.payload.data(), packet.size);
    }
}

void check_exit(Processor& p) {
    if (p.role == COMPUTE) {
        for (Thread thread : {UNPACK, MATH, PACK}) issued(p, thread);
        if (p.core->tensix.acquired != p.core->tensix.released)
            p.fault("the kernel ends while it holds DST: tile_regs_release is missing");
        return;
    }
    p.clock();
    auto check = [&](const ByteSet& set, const char* message) {
        if (!set.empty()) p.note({"", {p.site(message, set.added_at(0, ~0u))}});
    };
    for (Traffic& traffic : p.traffic) {
        check(traffic.incoming, "the kernel ends with this read in flight: noc_async_read_barrier is missing");
        check(traffic.outgoing, "the kernel ends with this write in flight: noc_async_write_barrier is missing");
    }
}

}  // namespace ttc
