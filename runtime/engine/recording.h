// A launch that comes again need not be timed or checked again: only its data is new.
//
// Call the L1 below `l1_base`, which holds arguments and semaphores, control, and all other L1 and DRAM
// data. If no RISC-V reads data, and none is copied into control, then each call, transfer and time of a
// launch follows from its plan, its arguments and the places of the tensors. Such a launch is recorded:
// its moves of data, and its calls on circular buffers and tiles. Playback makes them again, through
// the same routines, and each core's in the same order.
#pragma once

#include "machine.h"

namespace ttc {

struct Step {
    enum Kind : u8 {
        CALL,
        FETCH,    // from a DRAM buffer, which the launch never writes
        COPY,     // within the core
        SEND,     // to the messages
        RECEIVE,  // from the messages
        STORE,    // from the constants
        TOUCH,    // poisons what is unwritten, before stores
    };
    struct Call {
        u32 import, pc, args[8], on_stack;
    };
    struct Move {
        u32 address, size, from;
        u32 buffer, bank;     // if either end is in DRAM
        u32 sender, sent_at;  // the track and the serial of the SEND
    };
    u32 serial;  // its place among the steps of all tracks
    Kind kind;
    u8 role;
    union {
        Call call;
        Move move;
    };
};

// The steps that touch one core, or that write DRAM. Tracks share nothing but messages.
struct Track {
    int core = -1;
    std::vector<const BufferPlan*> buffers;  // if it has calls
    std::vector<const KernelPlan*> kernels;
    std::vector<Step> steps;
};

struct Recording {
    std::vector<Track> tracks;
    std::vector<u8> constants;
    std::vector<u32> fetched;  // the buffers that it reads
    u32 steps = 0, message_bytes = 0;
    Result result;
};

// Follows a launch, and leaves it as soon as it does anything that playback could not repeat.
class Recorder {
public:
    explicit Recorder(Machine& machine);
    bool call(Processor& p, u32 import);  // makes it, too
    void access(u32 address);             // by a RISC-V, other than by a store instruction
    void touch(Core& core, u32 address, u32 size);
    void store(Core& core, u32 address, const void* bytes, u32 size);
    void send(Packet& packet);
    void land(const Packet& packet);
    void deliver(const Packet& packet, Core& core);
    void give_up() { machine_.options.recorder = nullptr; }
    Recording finish(Result result);

private:
    enum Use : u8 { READ = 1, WRITTEN = 2 };
    bool is_data(u32 address) const { return address >= machine_.chip.l1_base; }
    Step& add(u32 track, Step::Kind kind);
    Step::Move send(Core& core, u32 address, u32 size);
    Step::Move constant(const void* bytes, u32 size);
    Step::Move& receive(u32 track, u32 address, const Packet& packet);
    u32 use(DramBuffer* buffer, Use how);

    Machine& machine_;
    Recording made_;        // with a track for each core, and then that of DRAM
    std::vector<u8> uses_;  // of each buffer
};

// The machine has been reset, and has the buffers that the recording was made with, or their like.
void play(Machine& machine, const Plan& plan, const Recording& recording);

// Those of one plan on one machine.
class Recordings {
public:
    Recordings() = default;
    Recordings(const Recordings&) = delete;
    ~Recordings();
    // The machine has been reset.
    Result launch(Machine& machine, const Plan& plan, const std::vector<u32>* common_args);

    u64 playbacks = 0;

private:
    struct Kept {
        Recording recording;
        u64 bytes, last_launch;
    };
    bool make_room();
    std::map<std::vector<u64>, Kept> kept_;
    u64 launches_ = 0;
    bool is_recordable_ = true;
};

}  // namespace ttc
