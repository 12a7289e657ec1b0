// Circular buffers. Each page carries the time of its push and of its pop, so a processor may run
// ahead of the others and still see the times that it would have waited for.
#include "recording.h"

namespace ttc {

static const char* const ROLE_NAMES[] = {"reader", "writer", "compute"};

namespace {

CircularBuffer& counted(Processor& p, const Import& call) {
    CircularBuffer& buffer = p.buffer(p.arg(0));
    if (p.arg(1) > buffer.plan->pages)
        p.fault(call.name, " asks for ", p.arg(1), " pages of ", buffer.name(), ", which has only ", buffer.plan->pages);
    p.close_windows();
    p.machine->spend(u64(p.arg(1)) * (1 + buffer.plan->page_bytes / 64));
    return buffer;
}

// Each processor keeps its own copy of the pointers, so an end cannot be shared.
void claim(Processor& p, const Import& call, CircularBuffer& buffer, int& end, const char* verb) {
    if (end >= 0 && end != p.role) {
        p.hazard(call.name, " on ", buffer.name(), ", which the ", ROLE_NAMES[end], " kernel ", verb, " too");
        buffer.moved = true;
    }
    end = p.role;
}

// The words of LocalCBInterface. A compute kernel counts addresses in units of 16 bytes.
struct Interface {
    u32 size, limit, page_size, pages, read, write, counts, packed;
};
int shift_of(const Processor& p) { return p.role == COMPUTE ? 4 : 0; }
u8* interface_of(Processor& p, CircularBuffer& buffer) {
    return p.local.data() + (buffer.pointers[p.role].interface - LOCAL_BASE);
}

void publish(Processor& p, CircularBuffer& buffer) {
    auto [read, write, interface] = buffer.pointers[p.role];
    if (!interface) return;
    int shift = shift_of(p);
    u32 page = buffer.plan->page_bytes >> shift;
    Interface words{(buffer.end - buffer.begin) >> shift, buffer.end >> shift, page, buffer.plan->pages,
                    read >> shift, write >> shift, 0, buffer.packed * page};
    std::memcpy(interface_of(p, buffer), &words, sizeof words);
}

// Moves one of the processor's pointers past the call's pages, and notes when that happened to each.
void advance(Processor& p, const Import& call, CircularBuffer& buffer, u32& pointer, u64& count, std::vector<Time>& times, Time now) {
    u32 pages = p.arg(1), bytes = pages * buffer.plan->page_bytes;
    if (!buffer.moved && pointer + bytes > buffer.end) {
        p.hazard(call.name, " of ", pages, " pages from page ", count % times.size(), " runs past the end of ", buffer.name(),
                 ", which has ", times.size(), ": the pointer wraps only when it meets the end exactly");
        buffer.moved = true;
    }
    pointer += bytes;
    if (pointer == buffer.end || (pointer > buffer.end && p.role == COMPUTE)) pointer -= buffer.end - buffer.begin;
    u32 first = count % times.size(), before_end = std::min<u32>(pages, times.size() - first);
    std::fill_n(times.begin() + first, before_end, now);
    std::fill_n(times.begin(), pages - before_end, now);
    count += pages;
    publish(p, buffer);
    p.core->wake(Processor::ON_BUFFER, p.machine->now);
}

Clock& clock_of(Processor& p, Thread thread) { return p.role == COMPUTE ? issued(p, thread) : p.clock(); }

void wait_until(Processor& p, Thread thread, Time time, Cause cause) {
    clock_of(p, thread).wait_until(time, cause);
    if (p.role != COMPUTE) return;
    Time& issuer = p.core->tensix.issuers[thread - UNPACK].now;
    issuer = std::max(issuer, time);
}

bool await_room(Processor& p, CircularBuffer& buffer, u64 until) {
    u32 pages = buffer.plan->pages;
    if (until > buffer.popped + pages)
        return p.wait(Processor::ON_BUFFER, {"cb_reserve_back", &buffer, 0, u32(until - buffer.pushed)});
    if (until > pages) wait_until(p, PACK, buffer.popped_at[(until - 1) % pages], OUTPUT);
    return true;
}

// Running ahead would hide the races that shuffling is there to find.
bool in_turn(Processor& p) { return !p.machine->options.shuffle || p.catch_up(); }

bool reserve(Processor& p, const Import& call) {
    CircularBuffer& buffer = counted(p, call);
    if (!in_turn(p) || !finish_reserve(p)) return false;
    claim(p, call, buffer, buffer.producer, "fills");
    for (int role = 0; role < ROLES; role++)
        if (role != p.role && buffer.peeked_at[role] && !buffer.plan->backed) {
            std::string message = text("reads ", buffer.name(), " without cb_wait_front");
            p.note({"", {p.core->processors[role].site(message, std::exchange(buffer.peeked_at[role], 0))}});
        }
    u64 until = buffer.pushed + p.arg(1);
    if (p.role == COMPUTE) {
        // Only the pack thread waits, so a later pop by the unpack thread may still make the room.
        p.core->tensix.reserving = &buffer;
        p.core->tensix.reserving_pc = p.pc;
    } else if (!await_room(p, buffer, until)) {
        return false;
    }
    buffer.reserved = std::max(buffer.reserved, until);
    charge(p, call);
    return true;
}

bool push(Processor& p, const Import& call) {
    CircularBuffer& buffer = counted(p, call);
    if (!finish_reserve(p)) return false;
    u32 count = p.arg(1), pages = buffer.plan->pages;
    claim(p, call, buffer, buffer.producer, "fills");
    if (buffer.plan->backed) buffer.reserved = std::max<u64>(buffer.reserved, pages);
    if (buffer.pushed + count > buffer.reserved)
        p.hazard("cb_push_back pushes ", count, " pages of ", buffer.name(), ", but ", buffer.reserved - buffer.pushed,
                 " are reserved");
    buffer.reserved = std::max(buffer.reserved, buffer.pushed + count);
    u32& begin = pointers_of(p, buffer).write;
    check_settled(p, begin, begin + count * buffer.plan->page_bytes, false, "cb_push_back");
    charge(p, call);
    buffer.packed = 0;
    advance(p, call, buffer, begin, buffer.pushed, buffer.pushed_at, clock_of(p, PACK).now);
    return true;
}

bool wait(Processor& p, const Import& call) {
    CircularBuffer& buffer = counted(p, call);
    if (!in_turn(p)) return false;
    if (buffer.consumer >= 0) claim(p, call, buffer, buffer.consumer, "pops");
    buffer.awaited = true;
    u64 until = buffer.popped + p.arg(1);
    if (until > buffer.pushed) return p.wait(Processor::ON_BUFFER, {"cb_wait_front", &buffer, 0, p.arg(1)});
    if (p.arg(1)) wait_until(p, UNPACK, buffer.pushed_at[(until - 1) % buffer.plan->pages], INPUT);
    // The vendor's stagger holds back a matmul's second operand, in every other row of cores.
    if (const Image& image = *p.kernel->image; image.stagger_period && p.arg(0) == 1 && p.machine->chip.noc_y[p.core->y] % 2)
        if (p.core->tensix.staggered_waits++ % image.stagger_period == 0) issued(p, UNPACK).work(image.stagger_cycles);
    buffer.waited[p.role] = std::max(buffer.waited[p.role], until);
    charge(p, call);
    return true;
}

bool pop(Processor& p, const Import& call) {
    CircularBuffer& buffer = counted(p, call);
    u32 count = p.arg(1);
    claim(p, call, buffer, buffer.consumer, "pops");
    // A kernel knows of the pages that it waited for, and a data-movement kernel of its own too.
    u64 known = std::max(buffer.waited[p.role], buffer.popped);
    if (buffer.producer == p.role && p.role != COMPUTE) known = buffer.pushed;
    if (buffer.popped + count > known && !(buffer.plan->backed && buffer.producer < 0))
        p.hazard("cb_pop_front pops ", count, " pages of ", buffer.name(), ", but the kernel has waited for ",
                 known - buffer.popped);
    u32 &begin = pointers_of(p, buffer).read, end = begin + count * buffer.plan->page_bytes;
    for (Traffic& traffic : p.traffic)
        if (buffer.producer != p.role && traffic.outgoing.overlaps(begin, end)) check_settled(p, begin, end, true, "cb_pop_front");
    charge(p, call);
    advance(p, call, buffer, begin, buffer.popped, buffer.popped_at, clock_of(p, UNPACK).now);
    return true;
}

bool answer(Processor& p, const Import& call, u32 value) {
    p.cycles += call.issue;
    return p.give(value);
}

const RecordedRoutines routines{
    {"cb_reserve_back", reserve},
    {"cb_push_back", push},
    {"cb_wait_front", wait},
    {"cb_pop_front", pop},
    {"describe_tiles", ROUTINE {
         TileShape shape{int(p.arg(1)), int(p.arg(2)), int(p.arg(3))};
         if (p.arg(1) - 1 >= FACE || p.arg(2) - 1 >= 2 || p.arg(3) - 1 >= 2) p.fault("a tile has 1, 2 or 4 faces of up to 16 rows");
         if (p.arg(0) < p.core->buffer_at.size() && p.core->buffer_at[p.arg(0)] >= 0) p.buffer(p.arg(0)).shape = shape;
         return true;
     }},
    {"cb_pages_available_at_front", ROUTINE {
         CircularBuffer& buffer = counted(p, call);
         if (buffer.popped + p.arg(1) > buffer.pushed) return answer(p, call, false);
         return wait(p, call) && p.give(true);
     }},
    {"cb_pages_reservable_at_back", ROUTINE {
         CircularBuffer& buffer = counted(p, call);
         if (buffer.pushed + p.arg(1) > buffer.popped + buffer.plan->pages) return answer(p, call, false);
         return reserve(p, call) && p.give(true);
     }},
};

const Routines queries{
    {"get_write_ptr", ROUTINE { return answer(p, call, pointers_of(p, p.buffer(p.arg(0))).write); }},
    {"get_read_ptr", ROUTINE { return answer(p, call, pointers_of(p, p.buffer(p.arg(0))).read); }},
    {"local_cb_interface", ROUTINE {
         // As on the chip, that of a buffer which does not exist may be looked at.
         if (p.arg(0) < p.core->buffer_at.size() && p.core->buffer_at[p.arg(0)] < 0) return true;
         CircularBuffer& buffer = p.buffer(p.arg(0));
         if (u64(p.arg(1) - LOCAL_BASE) + sizeof(Interface) > p.local.size()) p.fault("a LocalCBInterface must be in local memory");
         if (Recorder* recorder = p.machine->options.recorder) recorder->give_up();
         pointers_of(p, buffer).interface = p.arg(1);
         return publish(p, buffer), true;
     }},
    {"get_tile_size", ROUTINE { return answer(p, call, tile_bytes(p.buffer(p.arg(0)).plan->format)); }},
    {"get_dataformat", ROUTINE { return answer(p, call, u32(p.buffer(p.arg(0)).plan->format)); }},
};

}  // namespace

CircularBuffer::Pointers& pointers_of(Processor& p, CircularBuffer& buffer) {
    CircularBuffer::Pointers& own = buffer.pointers[p.role];
    if (!own.interface) return own;
    Interface words;
    std::memcpy(&words, interface_of(p, buffer), sizeof words);
    int shift = shift_of(p);
    for (auto [pointer, word] : {std::pair{&own.read, words.read}, {&own.write, words.write}})
        if (*pointer >> shift != word) *pointer = word << shift, buffer.moved = true;
    return own;
}

bool finish_reserve(Processor& p) {
    CircularBuffer*& buffer = p.core->tensix.reserving;
    if (p.role != COMPUTE || !buffer) return true;
    if (!await_room(p, *buffer, buffer->reserved)) return false;
    buffer = nullptr;
    return true;
}

}  // namespace ttc
