// Plays a recording on the host's cores. A thread takes a track, and follows it for as long as its
// messages have been sent. The recorded order is one that works, so some track can always go on.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <thread>

#include "recording.h"

namespace ttc {
namespace {

const u8* source_of(Machine& machine, const Step::Move& fetch) {
    return machine.buffers[fetch.buffer]->bytes(fetch.bank, fetch.from, fetch.size, false);
}

class Player {
public:
    Player(Machine& machine, const Plan& plan, const Recording& recording)
        : machine_(machine), plan_(plan), recording_(recording), places_(recording.tracks.size()),
          messages_(host_memory(recording.message_bytes + 1)) {}

    // No thread outlives a round, so none is at work when Python runs, or forks.
    bool play_round(unsigned threads) {
        constexpr std::chrono::milliseconds ROUND{20};
        deadline_ = std::chrono::steady_clock::now() + ROUND;
        is_late_ = false;
        std::vector<std::thread> helpers;
        try {
            while (helpers.size() + 1 < threads) helpers.emplace_back([this] { work(); });
        } catch (const std::exception&) {
            // The threads that the system did give will do.
        }
        work();
        for (std::thread& helper : helpers) helper.join();
        if (!is_late_ && failure_) std::rethrow_exception(failure_);
        return is_late_;
    }

    double share_done() const {
        double done = 0;
        for (const Place& place : places_) done += place.next;
        return done / recording_.steps;
    }

private:
    struct alignas(64) Place {
        size_t next = 0;
        bool is_taken = false;
        std::atomic<u32> sent = 0;  // its SENDs with a lower serial are done
    };

    bool can_go_on(size_t track) const {
        const std::vector<Step>& steps = recording_.tracks[track].steps;
        if (places_[track].next == steps.size()) return false;
        const Step& step = steps[places_[track].next];
        return step.serial < failed_at_ && (step.kind != Step::RECEIVE || step.move.sent_at < places_[step.move.sender].sent);
    }

    void work() {
        std::unique_lock lock(mutex_);
        for (size_t passed = 0; !is_late_;) {
            size_t track = turn_++ % places_.size();
            if (Place& place = places_[track]; !place.is_taken && can_go_on(track)) {
                place.is_taken = true, taken_++;
                lock.unlock();
                follow(track);
                lock.lock();
                place.is_taken = false, taken_--;
                released_.notify_all();
                passed = 0;
            } else if (++passed == places_.size()) {
                if (!taken_) return;
                released_.wait(lock);
                passed = 0;
            }
        }
    }

    void follow(size_t index) {
        constexpr u32 STEPS_UNTIMED = 32, STEPS_AHEAD = 12;
        const Track& track = recording_.tracks[index];
        Place& place = places_[index];
        Core* core = track.core < 0 ? nullptr : &machine_.cores[track.core];
        try {
            if (!place.next) {
                for (const BufferPlan* buffer : track.buffers) core->add_buffer(*buffer);
                for (const KernelPlan* kernel : track.kernels) core->start(*kernel, kernel - plan_.kernels.data());
            }
            do {
                const Step& step = track.steps[place.next];
                __builtin_prefetch(&track.steps[std::min(place.next + STEPS_AHEAD, track.steps.size() - 1)]);
                step.kind == Step::CALL ? call(core->processors[step.role], step.call) : move(core, step.kind, step.move);
                if (step.kind == Step::SEND) place.sent.store(step.serial + 1, std::memory_order_release);
                if (++place.next % STEPS_UNTIMED == 0 && std::chrono::steady_clock::now() > deadline_) is_late_ = true;
            } while (!is_late_ && can_go_on(index));
        } catch (...) {
            // The steps before it go on, so the fault that is left is the one that a plain launch meets.
            std::lock_guard lock(mutex_);
            if (u32 serial = track.steps[place.next].serial; serial < failed_at_) failed_at_ = serial, failure_ = std::current_exception();
        }
    }

    static void call(Processor& p, const Step::Call& call) {
        const Import& import = p.kernel->image->imports[call.import];
        p.pc = call.pc;
        std::copy_n(call.args, 8, p.x + 10);
        p.x[2] = LOCAL_BASE;
        std::memcpy(p.local.data(), &call.on_stack, 4);
        if (!import.routine(p, import)) p.fault(import.name, " waits, though it did not when it was recorded: set TTC_REUSE=0");
    }

    void move(Core* core, Step::Kind kind, const Step::Move& move) {
        auto write = [&](const u8* from) {
            u8* to = core ? core->l1.bytes(move.address, move.size, true) : machine_.buffers[move.buffer]->bytes(move.bank, move.address, move.size, true);
            std::memmove(to, from, move.size);
        };
        switch (kind) {
        case Step::FETCH: {
            const u8* from = source_of(machine_, move);
            if (move.address + move.size > machine_.l1_floor || !core->l1.borrow(move.address, move.size, from)) write(from);
            return;
        }
        case Step::COPY: return write(core->l1.bytes(move.from, move.size));
        case Step::SEND: return void(std::memcpy(&messages_[move.from], core->l1.bytes(move.address, move.size), move.size));
        case Step::RECEIVE: return write(&messages_[move.from]);
        case Step::STORE: return write(&recording_.constants[move.from]);
        default: core->l1.bytes(move.address, move.size);
        }
    }

    Machine& machine_;
    const Plan& plan_;
    const Recording& recording_;
    std::vector<Place> places_;
    HostBytes messages_;
    std::chrono::steady_clock::time_point deadline_;
    std::atomic<bool> is_late_ = false;
    std::atomic<u32> failed_at_ = ~0u;
    alignas(64) std::mutex mutex_;  // over what follows, and the places that no thread has taken
    std::condition_variable released_;
    std::exception_ptr failure_;
    size_t turn_ = 0, taken_ = 0;
};

// The first read of a page that was never written poisons it, which threads could not do at once.
void poison_unwritten(Machine& machine, const Recording& recording) {
    auto is_all_used = [&](u32 buffer) { return machine.buffers[buffer]->is_all_used(); };
    if (std::all_of(recording.fetched.begin(), recording.fetched.end(), is_all_used)) return;
    for (const Track& track : recording.tracks)
        for (const Step& step : track.steps)
            if (step.kind == Step::FETCH) source_of(machine, step.move);
}

}  // namespace

void play(Machine& machine, const Plan& plan, const Recording& recording) {
    constexpr u32 STEPS_FOR_A_THREAD = 1000, MOST_THREADS = 8;
    static const u32 host_cores = std::min(std::thread::hardware_concurrency(), MOST_THREADS);
    machine.options.playback = true;
    machine.options.timeline = false;
    for (const Track& track : recording.tracks)
        if (track.core >= 0 && !track.steps.empty()) machine.activate(track.core);
    poison_unwritten(machine, recording);
    Player player(machine, plan, recording);
    while (player.play_round(std::min(host_cores, 1 + recording.steps / STEPS_FOR_A_THREAD))) {
        machine.now = recording.result.cycles * player.share_done();
        machine.poll();
    }
}

}  // namespace ttc
