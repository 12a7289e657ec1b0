// Who may touch which bytes of L1.
#include "fabric.h"
#include "recording.h"

namespace ttc {

std::string CircularBuffer::name() const {
    return text("circular buffer ", plan->index, plan->name.empty() ? "" : " (" + plan->name + ")");
}

u32 Core::plain_end(u32 address, u32* begin) const {
    auto found = [&](u32 first, u32 size) {
        if (begin) *begin = first;
        return address - first < size ? first + size : 0;
    };
    if (u32 id = (address - SEMAPHORE_BASE) / SEMAPHORE_BYTES; id < SEMAPHORES)
        return found(SEMAPHORE_BASE + id * SEMAPHORE_BYTES, semaphores >> id & 1 ? SEMAPHORE_BYTES : 0);
    if (u32 list = (address - ARGS_BASE) / ARGS_BYTES; list < 2 * ROLES)
        return found(ARGS_BASE + list * ARGS_BYTES, mapped_args[list]);
    if (Fabric* fabric = machine->fabric; fabric && active) {
        if (u32 end = found(HEADER_POOL_BASE, HEADER_POOL_BYTES)) return end;
        if (u32 end = found(fabric->first_semaphore(), fabric->semaphore_bytes)) return end;
    }
    for (auto& tensor : machine->l1_tensors)
        if (address - tensor.address < tensor.size && x < tensor.columns && y < tensor.rows)
            return found(tensor.address, tensor.size);
    return 0;
}

u32 Core::zeros_end(u32 address) {
    if (address - ZEROS_BASE >= ZEROS_BYTES) return 0;
    std::memset(l1.bytes(ZEROS_BASE, ZEROS_BYTES, true), 0, ZEROS_BYTES);
    return ZEROS_BASE + ZEROS_BYTES;
}

std::string Core::describe(u32 address) const {
    if (address - ZEROS_BASE < ZEROS_BYTES) return "the firmware's zeros";
    for (auto& buffer : buffers)
        if (buffer.holds(address))
            return text("page ", (address - buffer.begin) / buffer.plan->page_bytes, " of ", buffer.name());
    if (u32 id = (address - SEMAPHORE_BASE) / SEMAPHORE_BYTES; id < SEMAPHORES)
        return text("semaphore ", id, semaphores >> id & 1 ? "" : ", which this core does not have");
    if (Fabric* fabric = machine->fabric) {
        if (address - HEADER_POOL_BASE < HEADER_POOL_BYTES) return "a packet's header";
        if (u32 offset = address - fabric->first_semaphore(); offset < fabric->semaphore_bytes) return text("global semaphore ", offset / SEMAPHORE_BYTES);
    }
    if (u32 begin; plain_end(address, &begin))
        return begin < SEMAPHORE_BASE ? "the runtime arguments" : text("the L1 tensor at ", hex(begin));
    if (address >= machine->chip.l1_bytes) return text(hex(address), ", which is outside L1");
    for (auto& buffer : buffers)
        if (address - buffer.end < buffer.plan->page_bytes) return text(hex(address), ", past the end of ", buffer.name());
    return text(hex(address), ", which is in no buffer in L1");
}

static bool is_listed(const std::vector<Fault>& hazards, int kernel, u32 pc) {
    auto is_here = [&](const Fault& hazard) { return hazard.sites[0].kernel == kernel && hazard.sites[0].pc == pc; };
    return std::any_of(hazards.begin(), hazards.end(), is_here);
}

bool Processor::is_noted(u32 at) const { return is_listed(machine->hazards, kernel_index, at); }

void Processor::note(Fault hazard) const {
    if (!machine->options.tolerant) throw hazard;
    if (!is_listed(machine->hazards, hazard.sites[0].kernel, hazard.sites[0].pc)) machine->hazards.push_back(std::move(hazard));
}

namespace {

struct Extent {
    u32 begin = 0, end = 0;
};

// The bytes around `address` that the processor's own reserves and waits have made safe.
Extent owned(Processor& p, u32 address, bool write) {
    Extent best;
    auto offer = [&](u32 begin, u32 end) {
        if (begin <= address && address < end && end > best.end) best = {begin, end};
    };
    for (CircularBuffer& buffer : p.core->buffers) {
        if (!buffer.holds(address)) continue;
        const BufferPlan& plan = *buffer.plan;
        auto offer_pages = [&](u64 first, u64 last) {
            if (last <= first) return;
            u32 begin = buffer.address_of(first), end = begin + (last - first) * plan.page_bytes;
            offer(begin, std::min(end, buffer.end));
            if (end > buffer.end) offer(plan.address, plan.address + end - buffer.end);
        };
        if (buffer.is_scratch()) {
            if (!write) buffer.peeked_at[p.role] = p.pc;
            offer(plan.address, buffer.end);
        }
        if (pointers_of(p, buffer); buffer.moved) offer(plan.address, buffer.end);
        offer_pages(buffer.popped, buffer.waited[p.role]);
        if (buffer.producer != p.role) continue;
        offer_pages(buffer.pushed, buffer.reserved);
        // Only the producer changes a page, so it may read back what it has pushed.
        if (!write) offer_pages(0, std::min<u64>(buffer.reserved, plan.pages));
    }
    if (u32 begin, end = p.core->plain_end(address, &begin); end) offer(begin, end);
    if (!write) offer(ZEROS_BASE, p.core->zeros_end(address));
    return best;
}

// The chip guards none of L1, so within it this is only a hazard.
void outside(Processor& p, u32 address, u32 size, bool write, const char* what, Extent extent) {
    bool in_l1 = address >= ARGS_BASE && u64(address) + size <= p.machine->chip.l1_bytes;
    if (in_l1 && p.is_noted(p.pc)) return;
    if (address < LOCAL_BASE && address >= LOCAL_BASE - (1 << 20))
        p.fault("the stack overflows its ", p.kernel->stack_bytes, " bytes");
    u32 culprit = extent.end ? extent.end : address;
    std::string problem = " touches " + p.core->describe(culprit), reason;
    for (CircularBuffer& buffer : p.core->buffers) {
        if (extent.end == buffer.end) {
            problem = " runs past the end of " + buffer.name(), reason = "";
            break;
        }
        if (buffer.holds(culprit))
            reason = write ? ", which this kernel has not reserved" : ", which this kernel has not waited for";
    }
    std::string message = text(what, " of ", size, " bytes at ", hex(address), problem, reason);
    if (!in_l1) p.fault(message);
    p.hazard(message);
}

bool in_flight(Core& core, u32 begin, u32 end, bool write) {
    for (Role role : {READER, WRITER}) {
        if (core.processors[role].state == Processor::ABSENT) continue;
        for (Traffic& traffic : core.processors[role].traffic)
            if (traffic.incoming.overlaps(begin, end) || (write && traffic.outgoing.overlaps(begin, end))) return true;
    }
    return false;
}

}  // namespace

void check_settled(Processor& p, u32 begin, u32 end, bool write, const char* what) {
    if (!in_flight(*p.core, begin, end, write) || p.is_noted(p.pc)) return;
    for (Role role : {READER, WRITER}) {
        Processor& issuer = p.core->processors[role];
        if (issuer.state == Processor::ABSENT) continue;
        auto report = [&](ByteSet& set, const char* problem, const char* transfer) {
            if (!set.overlaps(begin, end)) return;
            Site use = p.site(text(what, " uses ", p.core->describe(begin), problem), p.pc);
            p.note({"", {use, issuer.site(transfer, set.added_at(begin, end))}});
        };
        for (Traffic& traffic : issuer.traffic) {
            report(traffic.incoming, " while a read into it is in flight: noc_async_read_barrier is missing", "the read");
            if (write)
                report(traffic.outgoing, " while it is still being sent: noc_async_write_barrier or "
                                         "noc_async_writes_flushed is missing", "the write");
        }
    }
}

void Processor::check_owned(u32 address, u32 size, bool write, const char* what) {
    Extent extent = owned(*this, address, write);
    if (u64(address) + size > extent.end) outside(*this, address, size, write, what, extent);
}

u8* Processor::bytes(u32 address, u32 size, bool write, const char* what) {
    effects += write;
    if (u64(address - LOCAL_BASE) + size <= local.size()) return local.data() + (address - LOCAL_BASE);
    if (Recorder* recorder = machine->options.recorder) recorder->access(address);
    check_owned(address, size, write, what);
    check_settled(*this, address, address + size, write, what);
    return core->l1.bytes(address, size);
}

u8* Processor::open_window(u32 address, u32 size, bool write) {
    const char* what = write ? "a store" : "a load";
    if (address % size) fault(what, " of ", size, " bytes at ", hex(address), " is misaligned");
    Extent extent = owned(*this, address, write);
    if (u64(address) + size > extent.end) {
        outside(*this, address, size, write, what, extent);
        extent = {address / 64 * 64, address / 64 * 64 + 64};
    }
    for (u32 width : {Window::MOST_BYTES, 64u, size}) {
        u32 first = address / width * width;
        u32 begin = std::max(extent.begin, first), end = std::min(extent.end, first + width);
        if (in_flight(*core, begin, end, write)) continue;
        u32 slot = address / Window::MOST_BYTES % 64;
        core->l1.bytes(begin, end - begin);
        if (Recorder* recorder = machine->options.recorder) write ? recorder->touch(*core, begin, end - begin) : recorder->access(address);
        if (machine->fabric && !write) machine->fabric->observe(*core, begin, end);
        windows[write][slot] = {begin, end - begin};
        open_windows |= u64(1) << slot;
        break;
    }
    check_settled(*this, address, address + size, write, what);
    return core->l1.bytes(address, size);
}

void Processor::close_windows() {
    for (; open_windows; open_windows &= open_windows - 1) {
        int slot = __builtin_ctzll(open_windows);
        windows[0][slot] = windows[1][slot] = {};
    }
}

}  // namespace ttc
