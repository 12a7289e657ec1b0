// The state of a running card.
#pragma once

#include <deque>
#include <functional>
#include <variant>

#include "events.h"
#include "journal.h"
#include "l1.h"
#include "nans.h"
#include "plan.h"

namespace ttc {

struct Core;
class Machine;

// The order of both is that of runtime/measurements.py.
enum Thread { NCRISC, BRISC, UNPACK, MATH, PACK, THREADS };
enum Cause { BUSY, INPUT, OUTPUT, NOC_READ, NOC_WRITE, SEMAPHORE, HANDOVER, CAUSES };
enum Counter { FPU_CYCLES, SFPU_CYCLES, ESTIMATED_CYCLES, FLOPS, SFPU_TILES, BYTES_READ, BYTES_WRITTEN, COUNTERS };

struct Stall {
    i32 core;
    u16 thread, cause;
    Time begin, end;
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
};

// The counts run on from the start of the launch. Each processor knows only what it waited for.
struct CircularBuffer {
    u32 address_of(u64 page) const { return begin + page % plan->pages * plan->page_bytes; }
    bool holds(u32 address) const { return begin <= address && address < end; }
    bool is_scratch() const { return producer < 0 && !awaited; }
    std::string name() const;

    const BufferPlan* plan;
    u32 begin, end;
    u64 pushed = 0, popped = 0, reserved = 0, waited[ROLES] = {};
    u32 packed = 0;  // since the last push
    int producer = -1, consumer = -1;
    bool awaited = false;
    u32 peeked_at[ROLES] = {};  // the pc of a load made while it looked like scratch
    std::vector<Time> pushed_at, popped_at;
    std::vector<Lanes> undefined;  // of each page, once the packer has written any
};

// The state of the unpackers, the FPU, the SFPU, DST and the packer.
struct Tensix {
    struct Operand {
        Format format = Format::None;
        bool to_dest = false;
        bool operator!=(const Operand& other) const { return format != other.format || to_dest != other.to_dest; }
    };
    struct Mode {
        const char* init = nullptr;
        u32 detail = 0;  // what the init's arguments fixed
        u32 flag = 0;    // and what they chose
    };
    // A compute thread's RISC-V runs ahead of its unit, whose clock is the thread's.
    struct Issuer {
        Time now = 0, instructions = 0;
    };

    bool started = false, accumulate = false;
    Operand src_a, src_b;
    Format pack_format = Format::None;
    u32 relu = 0;
    int reduce_mask = -1;
    Mode mode;
    const Import* sfpu_init = nullptr;
    u32 sfpu_template = 0;

    u64 acquired = 0, committed = 0, awaited = 0, released = 0;  // sections of DST
    u32 written[2] = {};                                         // slots, in each half
    u32 unseen = 0;  // slots that the FPU did not fill, and so may hold NaN
    bool packing = false;
    Time committed_at[2] = {}, released_at[2] = {}, sources_free_at[2] = {};
    Issuer issuers[3];
    CircularBuffer* reserving = nullptr;  // the pack thread's last reserve, if it may still wait
    u32 reserving_pc = 0;
};

// What a data-movement processor has under way on one NoC.
struct Traffic {
    struct Write {
        int node;
        u64 begin, end;
        u32 pc;
    };
    u32 reads = 0, unserved = 0, unsent = 0, writes = 0, atomics = 0;
    Time read_at = 0, served_at = 0, sent_at = 0, written_at = 0, incremented_at = 0;
    bool linked = false;
    ByteSet incoming, outgoing;  // until a barrier or a flush says otherwise
    std::array<Write, 4> recent{};
    u32 recent_count = 0;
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
    Clock& clock();  // of a data-movement processor, brought up to date
    Time time() const;
    bool catch_up();  // false if something else happens first
    void run();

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
    bool held_back;  // by the NoC
    u64 open_windows = 0;
    Traffic traffic[2];
    Window windows[2][64] = {};      // L1 known to be safe to load and to store
    std::vector<Time> last_landing;  // at each node and for multicasts, to keep order when shuffled
};

struct Core {
    u32& word(u32 address) { return *reinterpret_cast<u32*>(l1.bytes(address, 4)); }
    // The end of the semaphore, arguments or tensor that holds `address`, or 0.
    u32 plain_end(u32 address, u32* begin = nullptr) const;
    std::string describe(u32 address) const;
    void wake(Processor::State state, Time at);

    Machine* machine;
    int index, x, y, node;
    bool active = false;
    L1 l1;
    Processor processors[ROLES];
    Clock clocks[THREADS];
    double counters[COUNTERS];
    std::vector<CircularBuffer> buffers;
    std::array<int8_t, 64> buffer_at;
    u32 semaphores = 0;  // a bit for each
    u32 mapped_args[2 * ROLES] = {};
    Tensix tensix;
    std::vector<ShortTile> dst;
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

struct Rectangle {
    u8 x0, y0, x1, y1;  // logical, with the low corner first
};

// The far end of a transfer.
struct Remote {
    Core* core = nullptr;
    DramBuffer* buffer = nullptr;
    u32 bank = 0, address = 0;
    int node = 0;
};

// What a kernel asks the NoC to do.
struct Transfer {
    enum Kind : u8 { READ, WRITE, INCREMENT };
    Kind kind;
    u32 noc, local, size;
    Remote remote;
    bool multicast, loopback, linked;
    Rectangle rectangle;
};

struct alignas(64) Packet : Transfer {
    Processor* issuer;
    Packet* next;  // at its port
    u32 pc, attempts;
    int node;  // of the issuer
    bool follows_link;
    bool hollow;  // it takes its time, but carries no data
    std::vector<u8> payload;
};

// When packets arrive: routes, links, and DRAM banks.
class Network {
public:
    explicit Network(Machine& machine);
    void reset();
    Packet& new_packet();
    void issue(Packet& packet, Time at);
    void handle(const Event& event);
    int node_at(Point point) const;

    struct Link {
        Time free_at = 0, reserved_until = 0;  // by a multicast
        const Processor* reserved_by = nullptr;
        double bytes = 0;
    };
    struct Bank {
        Time free_at = 0;
        bool writing = false;
        double bytes_read = 0, bytes_written = 0;
    };
    enum Direction { ALONG_X, ALONG_Y, INJECT, EJECT, DIRECTIONS };
    std::vector<Link> links;  // by NoC, node and direction
    std::vector<int> used_links;
    std::vector<Bank> banks;

private:
    struct Port {
        Packet *first = nullptr, *last = nullptr;
        int link;
    };
    int link_at(u32 noc, int node, Direction direction) const { return (noc * nodes_ + node) * DIRECTIONS + direction; }
    int hops(u32 noc, int from, int to) const;
    int walk(u32 noc, int node, Direction direction, int target, int*& route) const;
    void occupy(int link, Time until, u32 bytes);
    void send(Packet& packet);
    void advance(Port& port);
    Time inject(Packet& packet);
    std::pair<Time, Time> unicast(Packet& packet, int from, int to);
    int trace_tree(const Packet& packet, int from);
    std::pair<Time, Time> multicast(Packet& packet, int depth);
    Time serve(Packet& packet, Time at);
    Time duration(u32 bytes) const;

    Machine& machine_;
    const Timing& timing_;
    int width_, height_, nodes_;
    std::vector<Port> ports_;
    std::deque<Packet> packets_;
    std::vector<Packet*> spare_;
    std::vector<Point> places_;  // of each node
    std::vector<int> route_, tree_;  // of the packet at hand
};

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
};

class Machine {
public:
    explicit Machine(Chip chip);
    // `poll` is called now and then, and may throw to stop the launch.
    Result launch(const Plan& plan, std::vector<DramBuffer*> buffers, const std::vector<u32>* common_args,
                  const Options& options, std::function<void()> poll);
    void schedule(Time at, Event::Kind kind, void* subject) { events_.push(std::max(at, now), kind, subject); }
    bool is_next(Time time) { return events_.precedes_all(time); }
    // Counts the host's work, in about as many instructions, so as to poll now and then.
    void spend(u64 effort) {
        if ((effort_ += effort) >> 23) effort_ = 0, poll_();
    }
    u32 random();
    Time jitter() { return options.shuffle ? random_delay() : 0; }
    void copy_loans();  // before DRAM that L1 has borrowed is written
    Core& core_at(int x, int y) { return cores[y * chip.grid[0] + x]; }

    const Chip chip;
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
    std::vector<Printed> printed;
    std::vector<Printed::Value> print_values;
    size_t printed_bytes = 0;
    Losses lost_in_products, lost_elsewhere;
    Journal journal;

private:
    void prepare(const Plan& plan, const std::vector<u32>* common_args);
    Core& activate(int index);
    Time random_delay();
    void check_finished();
    Result summarize();

    EventQueue events_;
    std::vector<Stall> stalls_;
    std::function<void()> poll_;
    u64 effort_ = 0, random_ = 0;
};

// Routines are found by name when a binary is loaded.
struct Routines {
    Routines(std::initializer_list<std::pair<const char*, Routine>> entries);
    static Routine find(const std::string& name);
    static std::vector<std::string> names();
};
#define ROUTINE []([[maybe_unused]] Processor & p, [[maybe_unused]] const Import& call) -> bool

// Charges a call to the RISC-V of the processor, or of each compute thread that takes part.
void charge(Processor& p, const Import& call);
// Brings a compute thread's unit up to its RISC-V, and returns its clock.
Clock& issued(Processor& p, Thread thread);
// False while the pack thread's last reserve still has to wait.
bool finish_reserve(Processor& p);
void check_settled(Processor& p, u32 begin, u32 end, bool write, const char* what);
void land(Packet& packet);
bool run_sfpu(Processor& p, const Import& call);
bool init_sfpu(Processor& p, const Import& call);
void check_exit(Processor& p);

}  // namespace ttc
