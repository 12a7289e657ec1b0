// Which launches are recorded, and what of them.
#include "recording.h"

#include <atomic>

namespace ttc {

// Of the host's memory: for the recordings of the whole process, and for one with its messages.
constexpr u64 MOST_KEPT_BYTES = 1 << 28, MOST_BYTES = 1 << 26;
static std::atomic<u64> kept_bytes;

Recorder::Recorder(Machine& machine) : machine_(machine), uses_(machine.buffers.size()) {
    made_.tracks.resize(machine.cores.size() + 1);
}

Step& Recorder::add(u32 track, Step::Kind kind) {
    if (made_.steps * sizeof(Step) + made_.constants.size() + made_.message_bytes > MOST_BYTES) give_up();
    return made_.tracks[track].steps.emplace_back(Step{made_.steps++, kind});
}

bool Recorder::call(Processor& p, u32 import) {
    const Import& called = p.kernel->image->imports[import];
    Step::Call call{import, p.pc};
    std::copy_n(p.x + 10, 8, call.args);
    if (u64(p.x[2] - LOCAL_BASE) + 4 <= p.local.size()) std::memcpy(&call.on_stack, &p.local[p.x[2] - LOCAL_BASE], 4);
    else give_up();
    if (!called.routine(p, called)) return false;
    Step& step = add(p.core->index, Step::CALL);
    step.role = p.role;
    step.call = call;
    return true;
}

void Recorder::access(u32 address) {
    if (is_data(address)) give_up();
}

void Recorder::touch(Core& core, u32 address, u32 size) {
    if (is_data(address)) add(core.index, Step::TOUCH).move = {address, size};
}

Step::Move Recorder::constant(const void* bytes, u32 size) {
    u32 from = made_.constants.size();
    made_.constants.insert(made_.constants.end(), static_cast<const u8*>(bytes), static_cast<const u8*>(bytes) + size);
    if (made_.constants.size() > MOST_BYTES) give_up();
    return {0, size, from};
}

void Recorder::store(Core& core, u32 address, const void* bytes, u32 size) {
    if (!is_data(address)) return;
    Step::Move move = constant(bytes, size);
    move.address = address;
    if (auto& steps = made_.tracks[core.index].steps; !steps.empty() && steps.back().kind == Step::STORE) {
        Step::Move& last = steps.back().move;
        if (last.address + last.size == address && last.from + last.size == move.from) return void(last.size += size);
    }
    add(core.index, Step::STORE).move = move;
}

// Gives what a RECEIVE needs, but for its address.
Step::Move Recorder::send(Core& core, u32 address, u32 size) {
    Step& step = add(core.index, Step::SEND);
    step.move = {address, size, made_.message_bytes, 0, 0, u32(core.index), step.serial};
    made_.message_bytes += size;
    return step.move;
}

void Recorder::send(Packet& packet) {
    Core& core = *packet.issuer->core;
    packet.sent_step = made_.tracks[core.index].steps.size();
    if (is_data(packet.local)) send(core, packet.local, packet.size);
}

// A payload that came from control or from a register is the same at each launch.
Step::Move& Recorder::receive(u32 track, u32 address, const Packet& packet) {
    bool was_sent = is_data(packet.local);
    Step::Move move = was_sent ? made_.tracks[packet.issuer->core->index].steps[packet.sent_step].move : constant(packet.payload.data(), packet.size);
    move.address = address;
    return add(track, was_sent ? Step::RECEIVE : Step::STORE).move = move;
}

u32 Recorder::use(DramBuffer* buffer, Use how) {
    u32 index = std::find(machine_.buffers.begin(), machine_.buffers.end(), buffer) - machine_.buffers.begin();
    if ((uses_[index] |= how) != how) give_up();
    return index;
}

void Recorder::land(const Packet& packet) {
    const Remote& remote = packet.remote;
    Core& core = *packet.issuer->core;
    u32 offset = remote.buffer ? remote.address - remote.buffer->address : 0;
    if (packet.kind != Packet::READ) {
        if (!remote.buffer) return;
        Step::Move& move = receive(machine_.cores.size(), offset, packet);
        move.buffer = use(remote.buffer, WRITTEN);
        move.bank = remote.bank;
    } else if (!remote.buffer && !is_data(remote.address)) {
        store(core, packet.local, remote.core->l1.bytes(remote.address, packet.size), packet.size);
    } else if (!is_data(packet.local)) {
        give_up();
    } else if (remote.buffer) {
        add(core.index, Step::FETCH).move = {packet.local, packet.size, offset, use(remote.buffer, READ), remote.bank};
    } else if (remote.core == &core) {
        add(core.index, Step::COPY).move = {packet.local, packet.size, remote.address};
    } else {
        Step::Move move = send(*remote.core, remote.address, packet.size);
        move.address = packet.local;
        add(core.index, Step::RECEIVE).move = move;
    }
}

void Recorder::deliver(const Packet& packet, Core& core) {
    if (!is_data(packet.remote.address)) return access(packet.local);
    if (packet.kind == Packet::INCREMENT || packet.disabled_bytes) return give_up();
    receive(core.index, packet.remote.address, packet);
}

Recording Recorder::finish(Result result) {
    for (Core* core : machine_.active) {
        Track& track = made_.tracks[core->index];
        // Until a core has held DST, its calls change no data.
        if (core->processors[COMPUTE].state == Processor::ABSENT || !core->tensix.acquired) {
            auto is_call = [](const Step& step) { return step.kind == Step::CALL; };
            track.steps.erase(std::remove_if(track.steps.begin(), track.steps.end(), is_call), track.steps.end());
            continue;
        }
        for (const CircularBuffer& buffer : core->buffers) track.buffers.push_back(buffer.plan);
        for (const Processor& p : core->processors)
            if (p.state != Processor::ABSENT) track.kernels.push_back(p.kernel);
    }
    for (Core& core : machine_.cores) made_.tracks[core.index].core = core.index;
    for (Track& track : made_.tracks) track.steps.shrink_to_fit();
    for (u32 buffer = 0; buffer < uses_.size(); buffer++)
        if (uses_[buffer] == READ) made_.fetched.push_back(buffer);
    made_.constants.shrink_to_fit();
    made_.result = std::move(result);
    return std::move(made_);
}

Recordings::~Recordings() {
    for (auto& entry : kept_) kept_bytes -= entry.second.bytes;
}

// Launches come round in a cycle, so dropping the oldest would drop each before its next use.
bool Recordings::make_room() {
    constexpr u64 STALE_LAUNCHES = 1024;
    if (launches_ % STALE_LAUNCHES == 0)
        for (auto each = kept_.begin(); each != kept_.end();) {
            if (launches_ - each->second.last_launch < STALE_LAUNCHES) ++each;
            else kept_bytes -= each->second.bytes, each = kept_.erase(each);
        }
    return kept_bytes < MOST_KEPT_BYTES;
}

Result Recordings::launch(Machine& machine, const Plan& plan, const std::vector<u32>* common_args) {
    Options& options = machine.options;
    if (options.shuffle || options.timing_only || options.tolerant || options.keep_nans || machine.journal.is_open)
        return machine.simulate(plan, common_args);

    std::vector<u64> key{options.timeline, bit_cast<u64>(options.cycle_limit), machine.buffers.size(), machine.l1_tensors.size(), !common_args};
    for (DramBuffer* buffer : machine.buffers) key.insert(key.end(), {buffer->address, buffer->pages, buffer->stride});
    for (auto& tensor : machine.l1_tensors) key.insert(key.end(), {tensor.address, tensor.size, u64(tensor.columns), u64(tensor.rows)});
    if (common_args) key.insert(key.end(), common_args->begin(), common_args->end());
    launches_++;
    bool has_room = make_room();
    if (auto found = kept_.find(key); found != kept_.end()) {
        found->second.last_launch = launches_;
        playbacks++;
        play(machine, plan, found->second.recording);
        return found->second.recording.result;
    }

    // Most programs are launched once.
    auto is_control = [&](const BufferPlan& buffer) { return buffer.address < machine.chip.l1_base; };
    if (launches_ == 1 || !is_recordable_ || !has_room || std::any_of(plan.buffers.begin(), plan.buffers.end(), is_control))
        return machine.simulate(plan, common_args);
    Recorder recorder(machine);
    options.recorder = &recorder;
    Result result = machine.simulate(plan, common_args);
    if (!(is_recordable_ = options.recorder && machine.printed.empty())) return result;
    Recording made = recorder.finish(result);
    u64 bytes = made.constants.size() + result.stalls.size() * sizeof(Stall) + result.calls.size() * sizeof(CallTime) +
                (result.spent.size() + result.counters.size() + result.links.size() + key.size()) * sizeof(double);
    for (const Track& track : made.tracks) bytes += sizeof track + track.steps.size() * sizeof(Step);
    kept_.emplace(std::move(key), Kept{std::move(made), bytes, launches_});
    kept_bytes += bytes;
    return result;
}

}  // namespace ttc
