// The NoC calls, semaphores and arguments. network.cpp decides when a packet lands.
#include "machine.h"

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

Core& worker(Processor& p, const Import& call, u32 x, u32 y) {
    int column = p.machine->column_of[x], row = p.machine->row_of[y];
    if (column < 0 || row < 0) p.fault(call.name, " addresses NoC node (", x, ", ", y, "), which is not a worker core");
    return p.machine->core_at(column, row);
}

void check_allocated(Processor& p, const Import& call, Core& core, u32 address, u32 size) {
    u32 end = core.plain_end(address);
    for (CircularBuffer& buffer : core.buffers)
        if (buffer.holds(address)) end = std::max(end, buffer.end);
    if (u64(address) + size <= end) return;
    p.fault(call.name, " of ", size, " bytes ", end ? "runs past the end of " : "touches ", core.describe(address),
            ", on core (", core.x, ", ", core.y, ")");
}

Remote resolve(Processor& p, const Import& call, u64 address, u32 size, u32 noc) {
    Machine& machine = *p.machine;
    if (address >> 48 || address >> 32 & 15) p.fault(call.name, " is given ", hex(address), ", which is not a unicast NoC address");
    Remote remote;
    remote.address = u32(address);
    if (field(address, 0) != DRAM_COLUMN || field(address, 1) >= machine.chip.banks.size()) {
        remote.core = &worker(p, call, field(address, 0), field(address, 1));
        remote.node = remote.core->node;
        check_allocated(p, call, *remote.core, remote.address, size);
        return remote;
    }
    remote.bank = field(address, 1);
    remote.node = machine.network.node_at(machine.chip.banks[remote.bank][noc]);
    auto after = std::upper_bound(machine.buffers.begin(), machine.buffers.end(), remote.address,
                                  [](u32 at, DramBuffer* buffer) { return at < buffer->address; });
    if (after == machine.buffers.begin())
        p.fault(call.name, " touches DRAM at ", hex(remote.address), ", which is in no buffer of this launch");
    DramBuffer& buffer = *(remote.buffer = after[-1]);
    u64 offset = remote.address - buffer.address;
    if (offset + size > buffer.bytes_in(remote.bank))
        p.fault(call.name, " of ", size, " bytes at page ", offset / buffer.stride * buffer.banks + remote.bank,
                " is outside the DRAM buffer at ", hex(buffer.address), ", which has ", buffer.pages, " pages of ",
                buffer.page_bytes, " bytes");
    return remote;
}

void check_congruent(Processor& p, const Import& call, u32 local, u32 remote, u32 alignment) {
    if ((local - remote) % alignment)
        p.fault(call.name, " is misaligned: the L1 address ", hex(local), " (", p.core->describe(local),
                ") and the NoC address ", hex(remote), " must be equal modulo ", alignment);
}

// Without the tile math nothing needs the floats. Integers still move: they may steer the kernel.
bool is_hollow(Processor& p, u32 local) {
    if (!p.machine->options.timing_only) return false;
    for (CircularBuffer& buffer : p.core->buffers)
        if (buffer.holds(local) && is_integer(buffer.plan->format)) return false;
    return local >= p.machine->chip.l1_base && !p.core->plain_end(local);
}

// Cuts a transfer into packets, each of which the RISC-V has to issue.
void transfer(Processor& p, const Import& call, const Transfer& whole, const u8* payload) {
    Traffic& traffic = p.traffic[whole.noc];
    u32 most = p.machine->chip.packet_bytes;
    p.core->counters[whole.kind == Packet::READ ? BYTES_READ : BYTES_WRITTEN] += whole.size;
    bool hollow = whole.size > 4 && is_hollow(p, whole.local);
    p.machine->spend(whole.size / 8);
    for (u32 done = 0; done < whole.size; done += most) {
        Packet& packet = p.machine->network.new_packet();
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
        if (whole.kind == Packet::READ) {
            traffic.reads++;
            traffic.unserved++;
        } else {
            traffic.unsent++;
            (whole.kind == Packet::WRITE ? traffic.writes : traffic.atomics)++;
            packet.follows_link = std::exchange(traffic.linked, whole.linked);
        }
        charge(p, call);
        p.machine->network.issue(packet, p.clock().now);
    }
    p.close_windows();
}

// Waits until fewer than `limit` packets are counted. `freed_at` is when the count last fell.
bool await(Processor& p, u32 count, u32 limit, Time freed_at, Cause cause) {
    bool was_held = std::exchange(p.held_back, count >= limit);
    if (p.held_back) return p.wait(Processor::ON_NOC);
    if (limit == 1 || was_held) p.clock().wait_until(freed_at, cause);
    return true;
}

bool await_queue(Processor& p, u32 noc) {
    return await(p, p.traffic[noc].unsent, p.machine->chip.timing.write_queue, p.traffic[noc].sent_at, NOC_WRITE);
}

void check_size(Processor& p, const Import& call, u32 size) {
    if (!size) p.fault(call.name, " of 0 bytes: the NoC cannot send an empty packet");
}

bool read(Processor& p, const Import& call) {
    u32 local = p.arg(2), size = p.arg(3), noc = noc_of(p, call, p.arg(4));
    Traffic& traffic = p.traffic[noc];
    if (!await(p, traffic.unserved, p.machine->chip.timing.read_queue, traffic.served_at, NOC_READ)) return false;
    check_size(p, call, size);
    Remote remote = resolve(p, call, p.wide_arg(0), size, noc);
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
            throw Fault{"", {p.site(message, p.pc), p.site("the write", write.pc)}};
        }
    }
    traffic.incoming.add(local, local + size, p.pc);
    transfer(p, call, {Packet::READ, noc, local, size, remote}, nullptr);
    return true;
}

// Semaphores are sent by value: a kernel may learn from the reply that one has left.
const u8* source(Processor& p, const Import& call, u32 local, u32 size, u32 noc, bool semaphore) {
    check_size(p, call, size);
    p.check_owned(local, size, false, call.name.c_str());
    check_settled(p, local, local + size, false, call.name.c_str());
    if (!semaphore) p.traffic[noc].outgoing.add(local, local + size, p.pc);
    return p.core->l1.bytes(local, size > 4 && is_hollow(p, local) ? 0 : size);
}

bool write(Processor& p, const Import& call, u32 local, u64 address, u32 size, u32 noc, bool semaphore) {
    if (!await_queue(p, noc_of(p, call, noc))) return false;
    Remote remote = resolve(p, call, address, size, noc);
    check_congruent(p, call, local, remote.address, L1_ALIGNMENT);
    const u8* payload = source(p, call, local, size, noc, semaphore);
    Traffic& traffic = p.traffic[noc];
    if (!semaphore)
        traffic.recent[traffic.recent_count++ % traffic.recent.size()] = {
            remote.buffer ? ~int(remote.bank) : remote.node, remote.address, u64(remote.address) + size, p.pc};
    transfer(p, call, {Packet::WRITE, noc, local, size, remote}, payload);
    return true;
}

template <class Visit> void each_destination(Processor& issuer, const Transfer& packet, Visit visit) {
    for (int y = packet.rectangle.y0; y <= packet.rectangle.y1; y++)
        for (int x = packet.rectangle.x0; x <= packet.rectangle.x1; x++) {
            Core& core = issuer.machine->core_at(x, y);
            if (packet.loopback || &core != issuer.core) visit(core);
        }
}

// `rest` is the position of the arguments that follow the size: the count, linked and the NoC.
bool multicast(Processor& p, const Import& call, u32 size, int rest, bool loopback) {
    u32 local = p.arg(0), count = p.arg(rest), noc = noc_of(p, call, p.arg(rest + 2));
    u64 address = p.wide_arg(1);
    if (!await_queue(p, noc)) return false;
    Core* first = &worker(p, call, field(address, 2), field(address, 3));
    Core* last = &worker(p, call, field(address, 0), field(address, 1));
    if (noc == 1) std::swap(first, last);
    if (first->x > last->x || first->y > last->y)
        p.fault(call.name, " has its corners in the wrong order: (", field(address, 2), ", ", field(address, 3), ") to (",
                field(address, 0), ", ", field(address, 1), "), but NoC ", noc, " takes the ", noc ? "high" : "low",
                " corner first");
    Transfer packet{Packet::WRITE, noc, local, size, {}, true, loopback, bool(p.arg(rest + 1) & 1)};
    packet.remote.address = u32(address);
    packet.rectangle = {u8(first->x), u8(first->y), u8(last->x), u8(last->y)};
    u32 destinations = 0;
    each_destination(p, packet, [&](Core& core) {
        check_allocated(p, call, core, u32(address), size);
        destinations++;
    });
    if (count != destinations || !count)
        p.fault(call.name, " is given a count of ", count, ", but its rectangle has ", destinations, " destinations",
                loopback ? "" : " besides the sender");
    check_congruent(p, call, local, u32(address), L1_ALIGNMENT);
    transfer(p, call, packet, source(p, call, local, size, noc, rest == 3));
    return true;
}

bool send_word(Processor& p, const Import& call, Packet::Kind kind) {
    u32 value = p.arg(2), noc = noc_of(p, call, p.arg(3));
    if (!await_queue(p, noc)) return false;
    Remote remote = resolve(p, call, p.wide_arg(0), 4, noc);
    if (!remote.core || remote.address % 4) p.fault(call.name, " needs an aligned word of L1");
    transfer(p, call, {kind, noc, 0, 4, remote}, reinterpret_cast<u8*>(&value));
    return true;
}

enum Barrier { READS = 1, SENT = 2, WRITES = 4, ATOMICS = 8 };

bool barrier(Processor& p, const Import& call, int kinds) {
    Traffic& traffic = p.traffic[noc_of(p, call, p.arg(0))];
    if (kinds & READS && !await(p, traffic.reads, 1, traffic.read_at, NOC_READ)) return false;
    if (kinds & SENT && !await(p, traffic.unsent, 1, traffic.sent_at, NOC_WRITE)) return false;
    if (kinds & WRITES && !await(p, traffic.writes, 1, traffic.written_at, NOC_WRITE)) return false;
    if (kinds & ATOMICS && !await(p, traffic.atomics, 1, traffic.incremented_at, NOC_WRITE)) return false;
    if (kinds & READS) traffic.incoming.clear();
    if (kinds & (SENT | WRITES)) traffic.outgoing.clear();
    if (kinds & WRITES) traffic.recent_count = 0;
    charge(p, call);
    return true;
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
    charge(p, call);
    return true;
}

const std::vector<u32>& checked_args(Processor& p, bool common, u32 slack) {
    const std::vector<u32>& args = common ? *p.common_args : *p.args;
    if (p.arg(0) >= args.size() + slack)
        p.fault("reads ", common ? "common " : "", "runtime argument ", i32(p.arg(0)), ", but the kernel was given ", args.size());
    return args;
}

bool arg_value(Processor& p, const Import& call, bool common) {
    p.cycles += call.issue;
    return p.give(checked_args(p, common, 0)[p.arg(0)]);
}

// Arguments are copied into L1 only for a kernel that asks where they are.
bool arg_address(Processor& p, const Import& call, bool common) {
    const std::vector<u32>& args = checked_args(p, common, 1);
    u32 list = 2 * p.role + common, base = ARGS_BASE + list * ARGS_BYTES;
    u32 size = std::min<size_t>(4 * args.size(), ARGS_BYTES);
    if (size && !p.core->mapped_args[list]) std::memcpy(p.core->l1.bytes(base, size), args.data(), size);
    p.core->mapped_args[list] = size;
    p.cycles += call.issue;
    return p.give(base + 4 * p.arg(0));
}

const Routines routines{
    {"noc_async_read", read},
    {"noc_async_write", ROUTINE { return write(p, call, p.arg(0), p.wide_arg(1), p.arg(3), p.arg(4), false); }},
    {"noc_semaphore_set_remote", ROUTINE { return write(p, call, p.arg(0), p.wide_arg(1), 4, p.arg(3), true); }},
    {"noc_async_write_multicast", ROUTINE { return multicast(p, call, p.arg(3), 4, false); }},
    {"noc_async_write_multicast_loopback_src", ROUTINE { return multicast(p, call, p.arg(3), 4, true); }},
    {"noc_semaphore_set_multicast", ROUTINE { return multicast(p, call, 4, 3, false); }},
    {"noc_semaphore_set_multicast_loopback_src", ROUTINE { return multicast(p, call, 4, 3, true); }},
    {"noc_semaphore_inc", ROUTINE { return send_word(p, call, Packet::INCREMENT); }},
    {"noc_inline_dw_write", ROUTINE { return send_word(p, call, Packet::WRITE); }},
    {"noc_async_read_barrier", ROUTINE { return barrier(p, call, READS); }},
    {"noc_async_writes_flushed", ROUTINE { return barrier(p, call, SENT); }},
    {"noc_async_write_barrier", ROUTINE { return barrier(p, call, WRITES); }},
    {"noc_async_atomic_barrier", ROUTINE { return barrier(p, call, ATOMICS); }},
    {"noc_async_full_barrier", ROUTINE { return barrier(p, call, READS | WRITES | ATOMICS); }},
    {"noc_semaphore_wait", ROUTINE { return await_semaphore(p, call, false); }},
    {"noc_semaphore_wait_min", ROUTINE { return await_semaphore(p, call, true); }},
    {"noc_semaphore_set", ROUTINE {
         if (!p.catch_up()) return false;
         word(p, call, true) = p.arg(1);
         charge(p, call);
         return true;
     }},
    {"get_semaphore", ROUTINE {
         if (p.arg(0) >= SEMAPHORES) p.fault("there is no semaphore ", p.arg(0), ": a core has ", SEMAPHORES);
         p.cycles += call.issue;
         return p.give(SEMAPHORE_BASE + p.arg(0) * SEMAPHORE_BYTES);
     }},
    {"get_arg_val", ROUTINE { return arg_value(p, call, false); }},
    {"get_common_arg_val", ROUTINE { return arg_value(p, call, true); }},
    {"get_arg_addr", ROUTINE { return arg_address(p, call, false); }},
    {"get_common_arg_addr", ROUTINE { return arg_address(p, call, true); }},
    {"get_absolute_logical_x", ROUTINE { return p.give(p.core->x); }},
    {"get_absolute_logical_y", ROUTINE { return p.give(p.core->y); }},
    {"get_timestamp_32b", ROUTINE {
         p.cycles += call.issue;
         return p.give(u32(u64(p.time())));
     }},
    {"own_noc_x", ROUTINE { return p.give(p.machine->chip.noc_x[p.core->x]); }},
    {"own_noc_y", ROUTINE { return p.give(p.machine->chip.noc_y[p.core->y]); }},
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
            std::string message = text("a write lands in page ", page, " of ", buffer.name(), " on core (", core.x, ", ", core.y,
                                       "), which is pushed and not yet popped: it was in flight at the push, or came too early");
            throw Fault{"", {packet.issuer->site(message, packet.pc)}};
        }
    }
    if (packet.hollow) return;
    if (packet.kind == Packet::INCREMENT) {
        u32 step;
        std::memcpy(&step, packet.payload.data(), 4);
        core.word(begin) += step;
    } else {
        std::memcpy(core.l1.bytes(begin, packet.size, true), packet.payload.data(), packet.size);
    }
    core.wake(Processor::ON_MEMORY, core.machine->now);
}

}  // namespace

void land(Packet& packet) {
    Machine& machine = *packet.issuer->machine;
    DramBuffer* buffer = packet.remote.buffer;
    if (packet.hollow && (packet.kind == Packet::READ || buffer)) return;
    if (packet.kind == Packet::READ) {
        const u8* from = bytes_of(packet.remote, packet.size, false);
        L1& l1 = packet.issuer->core->l1;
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
        if (!set.empty()) throw Fault{"", {p.site(message, set.added_at(0, ~0u))}};
    };
    for (Traffic& traffic : p.traffic) {
        check(traffic.incoming, "the kernel ends with this read in flight: noc_async_read_barrier is missing");
        check(traffic.outgoing, "the kernel ends with this write in flight: noc_async_write_barrier is missing");
    }
}

}  // namespace ttc
