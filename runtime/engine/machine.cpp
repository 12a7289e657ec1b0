// A launch: set the cores up, run the events in order, and sum up.
#include "machine.h"

#include <cmath>
#include <unordered_map>

#include "recording.h"

namespace ttc {

static auto& registry() {
    static std::unordered_map<std::string, std::pair<Routine, bool>> routines;
    return routines;
}

Routines::Routines(Entries entries, bool are_recorded) {
    for (auto [name, routine] : entries) registry().insert({name, {routine, are_recorded}});
}

std::pair<Routine, bool> Routines::find(const std::string& name) {
    auto found = registry().find(name);
    return found == registry().end() ? std::pair<Routine, bool>() : found->second;
}

std::vector<std::string> Routines::names() {
    std::vector<std::string> all;
    for (auto& entry : registry()) all.push_back(entry.first);
    return all;
}

void Clock::record(Time until, Cause cause) {
    constexpr size_t MOST_STALLS = 1 << 22;
    if (timeline->size() < MOST_STALLS) timeline->push_back({core, u16(thread), u16(cause), now, until});
}

Site Processor::site(std::string message, u32 at) const {
    return {core->x, core->y, kernel_index, at, std::move(message), machine->index};
}

Time Processor::time() const {
    if (role != COMPUTE) return core->clocks[role].now + cycles - charged;
    Time earliest = INFINITY;
    for (auto& issuer : core->tensix.issuers) earliest = std::min(earliest, issuer.now + (cycles - issuer.instructions) * machine->chip.timing.thread_share);
    return earliest;
}

void Processor::time_call() {
    auto& times = call_times[pc];
    for (u32 own = 0; own < (role == COMPUTE ? 3 : 1); own++) {
        u32 thread = role + own;
        Clock& spender = role == COMPUTE ? core->clocks[thread] : clock();
        Time busy = spender.spent[BUSY], waiting = 0;
        for (int cause = INPUT; cause < HANDOVER; cause++) waiting += spender.spent[cause];
        CallTime& sum = times[own];
        sum = {core->index, kernel_index, pc, thread, sum.busy + busy - std::exchange(spender.busy_in_calls, busy),
               sum.waiting + waiting - std::exchange(spender.waiting_in_calls, waiting)};
    }
}

bool Processor::catch_up() {
    Time at = time();
    if (at > machine->now && !machine->is_next(at)) return false;
    machine->now = std::max(machine->now, at);
    return true;
}

void charge(Processor& p, const Import& call) {
    p.effects++;
    p.quiet = 0;
    if (p.role != COMPUTE) {
        p.cycles += call.issue + p.machine->jitter();
        return;
    }
    for (int thread = 0; thread < 3; thread++)
        if (call.threads >> thread & 1) p.core->tensix.issuers[thread].now += call.issue + p.machine->jitter();
}

Clock& issued(Processor& p, Thread thread) {
    Tensix::Issuer& issuer = p.core->tensix.issuers[thread - UNPACK];
    Clock& unit = p.core->clocks[thread];
    issuer.now += (p.cycles - issuer.instructions) * p.machine->chip.timing.thread_share;
    issuer.instructions = p.cycles;
    if (issuer.now > unit.now) unit.work(issuer.now - unit.now);
    return unit;
}

void Core::wake(Processor::State state, Time at) {
    for (Processor& p : processors) {
        if (p.state != state) continue;
        if (state == Processor::ON_MEMORY && p.waiting.call && !p.waiting.accepts(word(p.waiting.address))) continue;
        if (state == Processor::ON_MEMORY && p.role != COMPUTE) p.clock().wait_until(at, SEMAPHORE);
        p.state = Processor::READY;
        machine->schedule(at, Event::RUN, &p);
    }
}

Machine::Machine(Chip description, u64 first_dram_address, int number)
    : chip(std::move(description)), index(number),
      dram(std::make_shared<Allocator>(first_dram_address, chip.bank_bytes, false)),
      l1(std::make_shared<Allocator>(chip.l1_base, chip.l1_bytes, true)),
      cores(chip.grid[0] * chip.grid[1]), network(*this) {
    column_of.fill(-1);
    row_of.fill(-1);
    for (size_t index = 0; index < cores.size(); index++) {
        Core& core = cores[index];
        core.machine = this;
        core.index = index;
        core.x = index % chip.grid[0];
        core.y = index / chip.grid[0];
        core.node = network.node_at({chip.physical_x.at(core.x), chip.physical_y.at(core.y)});
        core.l1.resize(chip.l1_bytes);
        column_of.at(chip.noc_x.at(core.x)) = core.x;
        row_of.at(chip.noc_y.at(core.y)) = core.y;
    }
}

void Machine::copy_loans() {
    for (Core* core : active) core->l1.copy_loans(0, l1_floor);
}

u32 Machine::random() {
    random_ = random_ * 6364136223846793005u + 1442695040888963407u;
    return random_ >> 32;
}

Time Machine::random_delay() {
    u32 bits = random();
    // Mostly short, but now and then long enough to let whole transfers overtake.
    u32 range = bits >> 29 ? 64 : bits >> 26 ? 2048 : 32768;
    return bits % range;
}

Core& Machine::activate(int index) {
    Core& core = cores.at(index);
    if (core.active) return core;
    core.active = true;
    active.push_back(&core);
    core.l1.forget(0, l1_floor);
    core.buffer_at.fill(-1);
    core.lost_in_products = core.lost_elsewhere = {};
    std::fill_n(core.counters, COUNTERS, 0);
    for (int thread = 0; thread < THREADS; thread++)
        core.clocks[thread] = {options.start, {}, options.timeline ? &stalls_ : nullptr, index, thread};
    return core;
}

void Core::add_buffer(const BufferPlan& plan) {
    buffer_at.at(plan.index) = buffers.size();
    CircularBuffer& added = buffers.emplace_back(CircularBuffer{&plan, plan.address, plan.address + plan.pages * plan.page_bytes});
    if (!spare_buffers.empty()) {
        CircularBuffer& spare = spare_buffers.back();
        added.pushed_at.swap(spare.pushed_at), added.popped_at.swap(spare.popped_at), added.undefined.swap(spare.undefined);
        spare_buffers.pop_back();
    }
    added.pushed_at.assign(plan.pages, 0);
    added.popped_at.assign(plan.pages, 0);
    added.undefined.clear();
}

Processor& Core::start(const KernelPlan& kernel, int kernel_index) {
    Processor& p = processors[kernel.role];
    p.role = Role(kernel.role);
    p.machine = machine;
    p.core = this;
    p.kernel = &kernel;
    p.kernel_index = kernel_index;
    const Image& image = *kernel.image;
    p.local.resize(STACK_BYTES + image.data.size());
    std::memcpy(p.local.data() + STACK_BYTES, image.data.data(), image.data.size());
    std::fill_n(p.x, 33, POISON);
    p.x[0] = p.x[1] = 0;  // returning to address 0 ends the kernel
    p.x[2] = LOCAL_BASE + std::min(p.kernel->stack_bytes, STACK_BYTES) / 16 * 16;
    p.pc = image.entry;
    p.state = Processor::READY;
    p.cycles = p.charged = 0;
    p.effects = p.quiet = 0;
    p.held_back = false;
    p.last_landing.clear();
    p.call_times.clear();
    for (Traffic& traffic : p.traffic) traffic.incoming.clear(), traffic.outgoing.clear();
    if (p.role == COMPUTE) {
        tensix = {};
        for (auto& issuer : tensix.issuers) issuer.now = machine->options.start;
        dst.resize(2 * machine->chip.dst_tiles);
    }
    return p;
}

void Machine::reset(std::vector<DramBuffer*> given, const Options& chosen, std::function<void()> poll, Fabric* joined) {
    options = chosen;
    poll_ = std::move(poll);
    fabric = joined;
    buffers = std::move(given);
    std::sort(buffers.begin(), buffers.end(), [](auto* a, auto* b) { return a->address < b->address; });
    for (DramBuffer* buffer : buffers) buffer->lending = DramBuffer::UNLENT;
    // The last launch may have stopped anywhere, and after a fork it was not even unwound.
    for (Core* core : active) {
        core->active = false;
        core->l1.drop_loans();
        std::move(core->buffers.rbegin(), core->buffers.rend(), std::back_inserter(core->spare_buffers));
        core->buffers.clear();
        core->semaphores = 0;
        std::fill_n(core->mapped_args, 2 * ROLES, 0);
        for (Processor& p : core->processors) p.state = Processor::ABSENT;
    }
    active.clear();
    events_.clear();
    stalls_.clear();
    hazards.clear();
    printed.clear();
    print_values.clear();
    printed_bytes = 0;
    network.reset();
    now = 0;
    random_ = options.seed * 0x9E3779B97F4A7C15u + 1;
    l1_tensors = l1->blocks();
    l1_floor = l1_tensors.empty() ? chip.l1_bytes : l1_tensors.front().address;
}

void Machine::prepare(const Plan& plan, const std::vector<u32>* common_args) {
    for (const BufferPlan& buffer : plan.buffers) {
        u64 end = buffer.address + u64(buffer.pages) * buffer.page_bytes;
        u32 limit = buffer.backed ? chip.l1_bytes : l1_floor;
        if (end > limit)
            throw Fault{text(CircularBuffer{&buffer}.name(), " ends at ", end, ", but the L1 that is free of tensors ends at ", limit), {}};
        for (int index : buffer.cores) activate(index).add_buffer(buffer);
    }
    for (const SemaphorePlan& semaphore : plan.semaphores)
        for (int index : semaphore.cores) {
            Core& core = activate(index);
            core.semaphores |= 1 << semaphore.id;
            core.word(SEMAPHORE_BASE + semaphore.id * SEMAPHORE_BYTES) = semaphore.value;
        }
    static const std::vector<u32> none;
    for (const KernelPlan& kernel : plan.kernels)
        for (size_t i = 0; i < kernel.cores.size(); i++) {
            Processor& p = activate(kernel.cores[i]).start(kernel, &kernel - plan.kernels.data());
            p.args = i < kernel.args.size() ? &kernel.args[i] : &none;
            p.common_args = common_args && p.role != COMPUTE ? common_args + (size_t(p.kernel_index) >= plan.second_program) : &kernel.common_args;
            p.reset_pipeline();
            for (Traffic& traffic : p.traffic) traffic.reset();
            p.cycles = (chip.timing.kernel_start + jitter()) / (p.role == COMPUTE ? chip.timing.thread_share : 1);
            schedule(p.time(), Event::RUN, &p);
        }
}

static std::string describe_wait(Processor& p) {
    const auto& [call, buffer, address, value, at_least] = p.waiting;
    if (buffer) {
        u64 filled = buffer->pushed - buffer->popped;
        if (std::strcmp(call, "cb_wait_front") == 0)
            return text(call, " waits for ", value, " pages of ", buffer->name(), ", which holds ", filled);
        return text(call, " waits for room for ", value, " pages in ", buffer->name(), ", which has room for ",
                    buffer->plan->pages - filled);
    }
    if (call && std::strcmp(call, "mailbox_read") == 0) return "mailbox_read waits for a message";
    if (!call) return "spins in a loop that nothing can end";
    return text(call, " waits for ", p.core->describe(address), " to be ", at_least ? "at least " : "", value,
                ", and it is ", p.core->word(address));
}

std::vector<Site> Machine::waits() {
    std::vector<Site> sites;
    for (Core* core : active)
        for (Processor& p : core->processors) {
            if (p.state == Processor::ABSENT || p.state == Processor::DONE) continue;
            bool packer = p.role == COMPUTE && p.waiting.buffer && std::strcmp(p.waiting.call, "cb_reserve_back") == 0;
            sites.push_back(p.site(describe_wait(p), packer ? core->tensix.reserving_pc : p.pc));
        }
    return sites;
}

Result Machine::summarize() {
    Result result;
    result.cycles = fabric ? options.start : now;  // the routers go on for others
    for (Core* core : active) {
        auto runs = [](Processor& p) { return p.state == Processor::DONE; };
        if (std::none_of(core->processors, core->processors + ROLES, runs)) continue;
        result.cores.push_back(core->index);
        for (Clock& clock : core->clocks) {
            result.cycles = std::max(result.cycles, clock.now);
            result.spent.insert(result.spent.end(), clock.spent, clock.spent + CAUSES);
        }
        for (Processor& p : core->processors)
            for (auto& [pc, times] : p.call_times)
                for (CallTime& each : times)
                    if (runs(p) && each.busy + each.waiting > 0) result.calls.push_back(each);
        result.counters.insert(result.counters.end(), core->counters, core->counters + COUNTERS);
    }
    for (int link : network.used_links) result.links.insert(result.links.end(), {double(link), network.links[link].bytes});
    for (auto& bank : network.banks) {
        result.banks.insert(result.banks.end(), {bank.bytes_read, bank.bytes_written});
        result.dram_bytes += bank.bytes_read + bank.bytes_written;
    }
    result.cycles -= options.start;
    for (Stall& stall : stalls_) stall.begin -= options.start, stall.end -= options.start;
    result.stalls = std::move(stalls_);
    return result;
}

void Machine::begin(const Plan& plan, std::vector<DramBuffer*> given, const std::vector<u32>* common_args,
                    const Options& chosen, std::function<void()> poll, Fabric* joined) {
    reset(std::move(given), chosen, std::move(poll), joined);
    prepare(plan, common_args);
}

void Machine::run() {
    while (!events_.empty()) {
        Event event = events_.pop();
        if (event.kind() == Event::PAUSE) return;
        now = event.time;
        spend(64);
        if (event.kind() == Event::RUN) static_cast<Processor*>(event.subject)->run();
        else if (event.kind() == Event::CALL) (*static_cast<std::function<void()>*>(event.subject))();
        else network.handle(event);
    }
}

void Machine::run_until(Time limit) {
    schedule(limit, Event::PAUSE, nullptr);
    run();
}

// The buffers may be gone after the launch, however it ends.
// The circular buffers of 32 chips would hold 3 GB of the host's memory, so most give theirs back.
void Machine::end() {
    constexpr u32 KEEPING_CHIPS = 4, KEPT_BYTES = 1 << 17;
    for (Core* core : active) {
        core->l1.drop_loans();
        if (u32(index) >= KEEPING_CHIPS) core->l1.release(chip.l1_base + KEPT_BYTES, l1_floor);
    }
    fabric = nullptr;
    options.recorder = nullptr;
}

Result Machine::launch(const Plan& plan, std::vector<DramBuffer*> given, const std::vector<u32>* common_args,
                       const Options& chosen, std::function<void()> poll, Recordings* recordings) {
    struct Ending {
        ~Ending() { machine.end(); }
        Machine& machine;
    } ending{*this};
    reset(std::move(given), chosen, std::move(poll), nullptr);
    return recordings ? recordings->launch(*this, plan, common_args) : simulate(plan, common_args);
}

Result Machine::simulate(const Plan& plan, const std::vector<u32>* common_args) {
    prepare(plan, common_args);
    run();
    if (auto sites = waits(); !sites.empty()) throw Fault{"deadlock", sites};
    return summarize();
}

}  // namespace ttc
