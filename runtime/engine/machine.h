// The state of a running card.
#pragma once

#include <functional>
#include <map>
#include <variant>

#include "journal.h"
#include "l1.h"
#include "nans.h"
#include "network.h"
#include "pipeline.h"
#include "tensix.h"

namespace ttc {

// The order of both is that of runtime/measurements.py.
enum Thread { NCRISC, BRISC, UNPACK, MATH, PACK, THREADS };
enum Cause { BUSY, INPUT, OUTPUT, NOC_READ, NOC_WRITE, SEMAPHORE, HANDOVER, CAUSES };
enum Counter { FPU_CYCLES, SFPU_CYCLES, ESTIMATED_CYCLES, FLOPS, SFPU_TILES, BYTES_READ, BYTES_WRITTEN, COUNTERS };

struct Stall {
    i32 core;
    u16 thread, cause;
    Time begin, end;
};

// A thread's time in the calls at one place, and in the instructions that lead up to them.
struct CallTime {
    i32 core, kernel;
    u32 pc, thread;
    Time busy, waiting;  // the latter without waits for the other compute threads
};

struct Clock {
    void work(Time cycles) {
        now += cycles;
        spent[BUSY] += cycles;
    }
    void wait_until(Time time, Cause cause) {
        if (time <= now) return;
        if (timeline) record(time, cause);
        spent[cause] += time - now;
        now = time;
    }
    void record(Time until, Cause cause);

    Time now = 0, spent[CAUSES] = {};
    std::vector<Stall>* timeline = nullptr;
    int core = 0, thread = 0;
    Time busy_in_calls = 0, waiting_in_calls = 0;
};

// What a data-movement processor has under way on one NoC.
struct Traffic {
    struct Write {
        int node;
        u64 begin, end;
        u32 pc;
    };
    // The share of one transaction id.
    struct Tag {
        u32 reads, unsent, writes;
        Time read_at, sent_at, written_at;
    };
    // What a command buffer keeps from one transfer to the next.
    struct Command {
        u32 node, size;              // the high word of the NoC address
        u32 asked_node, asked_size;  // by the last call that set the state
        u32 replaced_at;             // the pc of a plain transfer since then
        Transfer::Kind kind;         // of that transfer
        bool is_set, posted;
        u8 channel, trid, disabled_bytes;
    };
    void reset();  // all but the sets of bytes

    u32 reads = 0, unserved = 0, unsent = 0, writes = 0, atomics = 0;
    Time read_at = 0, served_at = 0, sent_at = 0, written_at = 0, incremented_at = 0;
    bool linked = false;
    ByteSet incoming, outgoing;  // until a barrier or a flush says otherwise
    std::array<Write, 4> recent{};
    u32 recent_count = 0;
    std::array<Tag, Transfer::TAGS> tags{};
    std::array<Command, 4> commands{};
};

struct alignas(64) Processor {
    enum State { ABSENT, READY, ON_BUFFER, ON_NOC, ON_MEMORY, DONE };
    struct Window {
        static constexpr u32 MOST_BYTES = 1024;
        u32 begin, size;
    };
    struct Wait {
        const char* call;
        const CircularBuffer* buffer;
        u32 address, value;
        bool at_least;
        bool accepts(u32 held) const { return at_least ? held >= value : held == value; }
    };

    u32 arg(int index) const { return x[10 + index]; }
    u64 wide_arg(int index) const { return arg(index) | u64(arg(index + 1)) << 32; }
    bool give(u64 value) {
        x[10] = u32(value);
        x[11] = u32(value >> 32);
        return true;
    }
    bool wait(State on, Wait what = {}) {
        state = on;
        waiting = what;
        return false;
    }
    Site site(std::string message, u32 at) const;
    template <class... Parts> [[noreturn]] __attribute__((cold, noinline)) void fault(const Parts&... parts) const {
        throw Fault{"", {site(text(parts...), pc)}};
    }
    // A risk that the chip may survive. It is a fault unless the launch is tolerant, and then it returns.
    template <class... Parts> __attribute__((cold, noinline)) void hazard(const Parts&... parts) const {
        if (!is_noted(pc)) note(Fault{"", {site(text(parts...), pc)}});
    }
    void note(Fault hazard) const;  // the same, with any sites: the first is this kernel's
    bool is_noted(u32 at) const;
    Clock& clock();  // of a data-movement processor, brought up to date
    Time time() const;
    bool catch_up();  // false if something else happens first
    void run();
    void reset_pipeline();
    void time_call();  // the one at `pc`, which has just returned

    void check_owned(u32 address, u32 size, bool write, const char* what);
    u8* bytes(u32 address, u32 size, bool write, const char* what);  // of L1 or local memory, checked
    u8* open_window(u32 address, u32 size, bool write);
    void close_windows();
    CircularBuffer& buffer(u32 index);

    u32 x[33], pc;  // writes to x0 go to x[32]
    State state = ABSENT;
    Role role;
    Machine* machine;
    Core* core;
    const KernelPlan* kernel;
    int kernel_index;
    const std::vector<u32>*args, *common_args;
    std::vector<u8> local;
    Time cycles, charged;  // of its instructions; and how many of those its clock has seen
    u64 effects, quiet;    // stores and API calls; instructions since the last API call
    Wait waiting;
    Pipeline pipeline;
    bool held_back;  // by the NoC
    u64 open_windows = 0;
    Traffic traffic[2];
    Window windows[2][64] = {};      // L1 known to be safe to load and to store
    std::map<u32, std::array<CallTime, 3>> call_times;  // by pc, and thread of the kernel
    std::vector<Time> last_landing;  // at each node and for multicasts, to keep order when shuffled
};

struct Core {
    u32& word(u32 address) { return *reinterpret_cast<u32*>(l1.bytes(address, 4)); }
    // The end of the semaphore, arguments or tensor that holds `address`, or 0.
    u32 plain_end(u32 address, u32* begin = nullptr) const;
    u32 zeros_end(u32 address);  // likewise for the firmware's zeros, which are only to be read
    std::string describe(u32 address) const;
    void wake(Processor::State state, Time at);
    void add_buffer(const BufferPlan& plan);
    Processor& start(const KernelPlan& kernel, int kernel_index);

    Machine* machine;
    int index, x, y, node;
    bool active = false;
    L1 l1;
    Processor processors[ROLES];
    Clock clocks[THREADS];
    double counters[COUNTERS];
    std::vector<CircularBuffer> buffers, spare_buffers;  // the latter only lend their memory
    std::array<int8_t, 64> buffer_at;
    u32 semaphores = 0;  // a bit for each
    u32 mapped_args[2 * ROLES] = {};
    Tensix tensix;
    std::vector<ShortTile> dst;
    Losses lost_in_products, lost_elsewhere;
};

inline CircularBuffer& Processor::buffer(u32 index) {
    if (index >= core->buffer_at.size() || core->buffer_at[index] < 0) fault("circular buffer ", index, " does not exist on this core");
    return core->buffers[core->buffer_at[index]];
}

inline Clock& Processor::clock() {
    Clock& own = core->clocks[role];
    own.work(cycles - std::exchange(charged, cycles));
    return own;
}

struct Printed {
    using Value = std::variant<i64, u64, double, std::string>;
    int x, y, kernel;
    std::string format;
    std::vector<Value> values;
};

struct Result {
    Time cycles = 0;
    double dram_bytes = 0;
    std::vector<int> cores;
    std::vector<double> spent, counters, links, banks;
    std::vector<Stall> stalls;
    std::vector<CallTime> calls;
};

class Fabric;
class Recordings;

class Machine {
public:
    explicit Machine(Chip chip, u64 first_dram_address = 1 << 20, int index = 0);
    // `poll` is called now and then, and may throw to stop the launch.
    Result launch(const Plan& plan, std::vector<DramBuffer*> buffers, const std::vector<u32>* common_args,
                  const Options& options, std::function<void()> poll, Recordings* recordings);
    Result simulate(const Plan& plan, const std::vector<u32>* common_args);  // after a reset
    // The steps of a launch, by which several chips take turns.
    void begin(const Plan& plan, std::vector<DramBuffer*> buffers, const std::vector<u32>* common_args,
               const Options& options, std::function<void()> poll, Fabric* fabric);
    Time next_time() { return events_.next_time(); }
    void run_until(Time limit);
    std::vector<Site> waits();
    Result summarize();
    void end();
    void schedule(Time at, Event::Kind kind, void* subject) { events_.push(std::max(at, now), kind, subject); }
    bool is_next(Time time) { return events_.precedes_all(time); }
    // Counts the host's work, in about as many instructions, so as to poll now and then.
    void spend(u64 effort) {
        if (!options.playback && (effort_ += effort) >> 23) effort_ = 0, poll_();
    }
    void poll() { poll_(); }
    Core& activate(int index);
    u32 random();
    Time jitter() { return options.shuffle ? random_delay() : 0; }
    void copy_loans();  // before DRAM that L1 has borrowed is written
    Core& core_at(int x, int y) { return cores[y * chip.grid[0] + x]; }

    const Chip chip;
    const int index;  // in its system
    Fabric* fabric = nullptr;  // during a launch on several chips
    std::shared_ptr<Allocator> dram, l1;
    std::vector<Core> cores;
    std::array<int, 64> column_of, row_of;  // by NoC coordinate, or -1
    Network network;

    Options options;
    Time now = 0;
    std::vector<DramBuffer*> buffers;  // of this launch, by address
    std::vector<Allocator::Block> l1_tensors;
    u32 l1_floor = 0;  // where the tensors begin
    std::vector<Core*> active;
    std::vector<Fault> hazards;  // one for each place in a kernel
    std::vector<Printed> printed;
    std::vector<Printed::Value> print_values;
    size_t printed_bytes = 0;
    Journal journal;

private:
    void reset(std::vector<DramBuffer*> buffers, const Options& options, std::function<void()> poll, Fabric* fabric);
    void prepare(const Plan& plan, const std::vector<u32>* common_args);
    Time random_delay();
    void run();

    EventQueue events_;
    std::vector<Stall> stalls_;
    std::function<void()> poll_;
    u64 effort_ = 0, random_ = 0;
};

// Routines are found by name when a binary is loaded.
struct Routines {
    using Entries = std::initializer_list<std::pair<const char*, Routine>>;
    Routines(Entries entries, bool are_recorded = false);
    static std::pair<Routine, bool> find(const std::string& name);  // and whether it is recorded
    static std::vector<std::string> names();
};
// Those that use the state of a Tensix or change that of a circular buffer. Playback calls them again.
struct RecordedRoutines : Routines {
    RecordedRoutines(Entries entries) : Routines(entries, true) {}
};
#define ROUTINE []([[maybe_unused]] Processor & p, [[maybe_unused]] const Import& call) -> bool

// Charges a call to the RISC-V of the processor, or of each compute thread that takes part.
void charge(Processor& p, const Import& call);
// Brings a compute thread's unit up to its RISC-V, and returns its clock.
Clock& issued(Processor& p, Thread thread);
// False while the pack thread's last reserve still has to wait.
bool finish_reserve(Processor& p);
// The processor's own, with any change that its kernel has made to them.
CircularBuffer::Pointers& pointers_of(Processor& p, CircularBuffer& buffer);
void check_settled(Processor& p, u32 begin, u32 end, bool write, const char* what);
void land(Machine& machine, Packet& packet);
void resume(Processor& p);  // if it waits for the NoC
// The parts of a NoC write, which a packet for the fabric has too.
bool await_queue(Processor& p, u32 noc);
Remote resolve(Machine& machine, Processor& p, const Import& call, u64 address, u32 size, u32 noc, bool write);
bool is_hollow(Processor& p, u32 local);
const u8* source(Processor& p, const Import& call, const Transfer& whole, bool semaphore);
Packet& transfer(Processor& p, const Import& call, const Transfer& whole, const u8* payload);  // gives the last packet
bool run_sfpu(Processor& p, const Import& call);
bool init_sfpu(Processor& p, const Import& call);
void check_exit(Processor& p);

}  // namespace ttc
