// What Python hands to the engine: the chip, the kernels, and the plan of a launch.
#pragma once

#include <array>
#include <memory>

#include "tiles.h"

namespace ttc {

// The fields of hardware/timing.py that the engine reads. Their meanings are given there.
#define TTC_TIMING_FIELDS(X)                                                                       \
    X(kernel_start) X(l1_load) X(l1_store) X(multiply) X(divide) X(link_bytes) X(hop)              \
    X(packet_least) X(read_latency) X(write_latency) X(router_buffer) X(write_queue) X(read_queue) \
    X(multicast_hop) X(multicast_slowdown) X(multicast_backoff) X(dram_bytes) X(dram_request)      \
    X(dram_read_latency) X(dram_write_latency) X(dram_turnaround) X(dram_queue) X(unpack_bytes)    \
    X(unpack_overhead) X(pack_bytes) X(pack_overhead) X(pack_accumulate) X(matmul_phase)           \
    X(elementwise_phase) X(math_overhead) X(transpose_dest) X(dst_clear) X(read_blocking)          \
    X(write_blocking) X(unpack_joint_bytes) X(mispredict) X(fetch_byte) X(coalesces_stores)        \
    X(reader_cache_bytes) X(math_cache_bytes) X(cache_bytes) X(read_repeat) X(tilize_bytes)       \
    X(untilize_bytes) X(untilize_row) X(thread_share) X(held_tiles) X(dram_write_blocking)     \
    X(unpack_paired_bytes) X(write_issue)

struct Timing {
#define X(name) double name;
    TTC_TIMING_FIELDS(X)
#undef X
};

using Point = std::array<int, 2>;

struct Chip {
    Point grid, noc_grid;
    std::vector<int> physical_x, physical_y;  // of each column and row of workers
    std::vector<int> noc_x, noc_y;            // as kernels name them
    std::vector<std::array<Point, 2>> banks;  // the node of each DRAM bank, on each NoC
    u32 l1_base, l1_bytes, dram_alignment, packet_bytes, dst_tiles;
    u64 bank_bytes;
    Timing timing;
};

// The address space of a kernel. runtime/toolchain.py links to match.
constexpr u32 ZEROS_BASE = 0x800, ZEROS_BYTES = 512;  // which the firmware keeps, for kernels to copy
constexpr u32 ARGS_BASE = 0x1000, ARGS_BYTES = 0x4000;  // own and common, for each processor
constexpr u32 SEMAPHORE_BASE = 0x19000, SEMAPHORE_BYTES = 16, SEMAPHORES = 16;
constexpr u32 HEADER_POOL_BASE = 0x19200, HEADER_POOL_BYTES = 0x900, HEADER_BYTES = 48;  // of the fabric's packets
constexpr u32 TRAP_BASE = 0x3F0000, CODE_BASE = 0x400000;
constexpr u32 LOCAL_BASE = 0xFFB00000, STACK_BYTES = 0x2000;  // static data follows the stack
constexpr u32 DRAM_COLUMN = 40;  // in a NoC address, with the bank as the row

struct Processor;
struct Import;
class Recorder;
// Returns false if the processor must wait. The call is then made again.
using Routine = bool (*)(Processor&, const Import&);

// A native routine that a binary calls.
struct Import {
    std::string name;
    Routine routine = nullptr;
    bool is_recorded = false;           // what it does can change a tile: see recording.h
    SfpuFunction sfpu = nullptr;
    double issue = 0;                   // cycles of the calling RISC-V
    std::array<double, 4> cycles{};     // of the SFPU, by 2 * approximate + 32-bit DST
    std::array<bool, 4> estimated{};
    u32 code_bytes = 0;                 // that the call would be, in each thread that makes it
    u32 threads = 0;                    // bits of unpack, math, pack
    std::string init;                   // the init that an SFPU function needs
    u32 init_mask = 0;                  // the template arguments that it shares with that init
    u32 slots = 0;                      // how many of its arguments are DST slots
};

struct Instruction {
    u8 op, rd, rs1, rs2;
    i32 immediate;
};

// A loaded binary.
struct Image {
    Image(const std::string& code, std::string data, u32 entry, std::vector<std::pair<u32, Import>> imports);
    std::vector<Instruction> instructions;
    std::string data;
    u32 entry;
    std::vector<u32> traps;  // the address of each import
    std::vector<Import> imports;
    std::vector<u32> call_sites;  // how many each import has
    // Precautions against power spikes: a throttled phase of a tile product, and a delay of odd rows.
    double matmul_phase = 0;
    u32 stagger_period = 0, stagger_cycles = 0;
    bool times_calls = false;  // whether a launch with a timeline says what each call took
};

enum Role { READER, WRITER, COMPUTE, ROLES };

struct ComputeConfig {
    int phases = 4;
    bool dst32 = true, full_sync = false, precise_pack = false;
    u64 unpack_to_dest = 0;  // a bit for each circular buffer
};

struct KernelPlan {
    std::shared_ptr<Image> image;
    int role;
    u32 stack_bytes;
    std::vector<int> cores;
    std::vector<std::vector<u32>> args;  // of each core, or none
    std::vector<u32> common_args;
    ComputeConfig config;
};

struct BufferPlan {
    u32 index;
    std::string name;
    Format format;
    u32 address, page_bytes, pages;
    bool backed;  // by a tensor in L1, so its pages hold data from the start
    std::vector<int> cores;
    bool opaque = false;  // its true format is not modelled, so only readers and writers may use it
};

struct SemaphorePlan {
    u32 id, value;
    std::vector<int> cores;
};

struct Plan {
    std::vector<KernelPlan> kernels;
    std::vector<BufferPlan> buffers;
    std::vector<SemaphorePlan> semaphores;
    size_t second_program = SIZE_MAX;  // the kernels from this one on take a second list of common arguments
};

struct Options {
    bool exact = false, timing_only = false, timeline = false, shuffle = false;
    bool keep_nans = false;  // unlike the chip
    u64 seed = 0;
    double cycle_limit = 0;
    bool tolerant = false;  // a hazard that the chip may survive is recorded, and the launch goes on
    Time start = 0;         // later than 0 only where other chips start first
    Recorder* recorder = nullptr;  // for as long as the launch can be recorded
    bool playback = false;
};

}  // namespace ttc
