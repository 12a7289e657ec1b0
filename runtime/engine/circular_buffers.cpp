// Circular buffers. Each page carries the time of its push and of its pop, so a processor may run
// ahead of the others and still see the times that it would have waited for.
#include "machine.h"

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
    if (end >= 0 && end != p.role)
        p.fault(call.name, " on ", buffer.name(), ", which the ", ROLE_NAMES[end], " kernel ", verb, " too");
    end = p.role;
}

void check_no_wrap(Processor& p, const Import& call, CircularBuffer& buffer, u64 first) {
    u32 page = first % buffer.plan->pages;
    if (page + p.arg(1) > buffer.plan->pages)
        p.fault(call.name, " of ", p.arg(1), " pages from page ", page, " runs past the end of ", buffer.name(),
                ", which has ", buffer.plan->pages, ": the pointer wraps only when it meets the end exactly");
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
            throw Fault{"", {p.core->processors[role].site(message, buffer.peeked_at[role])}};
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
        p.fault("cb_push_back pushes ", count, " pages of ", buffer.name(), ", but ", buffer.reserved - buffer.pushed,
                " are reserved");
    check_no_wrap(p, call, buffer, buffer.pushed);
    u32 begin = buffer.address_of(buffer.pushed);
    check_settled(p, begin, begin + count * buffer.plan->page_bytes, false, "cb_push_back");
    charge(p, call);
    std::fill_n(buffer.pushed_at.begin() + buffer.pushed % pages, count, clock_of(p, PACK).now);
    buffer.pushed += count;
    buffer.packed = 0;
    p.core->wake(Processor::ON_BUFFER, p.machine->now);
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
        p.fault("cb_pop_front pops ", count, " pages of ", buffer.name(), ", but the kernel has waited for ",
                known - buffer.popped);
    check_no_wrap(p, call, buffer, buffer.popped);
    u32 begin = buffer.address_of(buffer.popped), end = begin + count * buffer.plan->page_bytes;
    for (Traffic& traffic : p.traffic)
        if (buffer.producer != p.role && traffic.outgoing.overlaps(begin, end)) check_settled(p, begin, end, true, "cb_pop_front");
    charge(p, call);
    std::fill_n(buffer.popped_at.begin() + buffer.popped % buffer.plan->pages, count, clock_of(p, UNPACK).now);
    buffer.popped += count;
    p.core->wake(Processor::ON_BUFFER, p.machine->now);
    return true;
}

bool answer(Processor& p, const Import& call, u32 value) {
    p.cycles += call.issue;
    return p.give(value);
}

const Routines routines{
    {"cb_reserve_back", reserve},
    {"cb_push_back", push},
    {"cb_wait_front", wait},
    {"cb_pop_front", pop},
    {"get_write_ptr", ROUTINE {
         CircularBuffer& buffer = p.buffer(p.arg(0));
         return answer(p, call, buffer.address_of(buffer.producer == p.role ? buffer.pushed : 0));
     }},
    {"get_read_ptr", ROUTINE {
         CircularBuffer& buffer = p.buffer(p.arg(0));
         return answer(p, call, buffer.address_of(buffer.consumer == p.role ? buffer.popped : 0));
     }},
    {"get_tile_size", ROUTINE { return answer(p, call, tile_bytes(p.buffer(p.arg(0)).plan->format)); }},
    {"get_dataformat", ROUTINE { return answer(p, call, u32(p.buffer(p.arg(0)).plan->format)); }},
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

}  // namespace

bool finish_reserve(Processor& p) {
    CircularBuffer*& buffer = p.core->tensix.reserving;
    if (p.role != COMPUTE || !buffer) return true;
    if (!await_room(p, *buffer, buffer->reserved)) return false;
    buffer = nullptr;
    return true;
}

}  // namespace ttc
