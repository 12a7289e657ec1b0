// The state of the unpackers, the FPU, the SFPU, DST and the packer.
#pragma once

#include <deque>
#include <map>

#include "circular_buffers.h"

namespace ttc {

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

    // An SFPU call that does not come from the math thread, or that works on a part of its tile.
    struct SfpuScope {
        bool from_pack = false, raw = false;
        u32 faces = 0;     // a bit for each, if not those that the call names
        double share = 1;  // of those faces' rows and columns
    };
    struct SfpuInit {
        const Import* call = nullptr;
        u32 options = 0;
    };
    struct Message {
        u32 value;
        Time at;
    };
    struct Mailbox {
        std::deque<Message> messages;
        u32 reads = 0;
    };
    // Rows that the unpacker has tilized for `reduce_tile_math`.
    struct Unpacked {
        ShortTile data, scaler;
        u32 bytes;
    };

    ComputeConfig config;  // a kernel can change its fidelity and the width of DST
    bool started = false, accumulate = false;
    Operand src_a, src_b;
    Format pack_format = Format::None;
    u32 relu = 0;
    u32 staggered_waits = 0;
    int reduce_mask = -1;
    Mode mode;
    u32 pack_width = 1;  // the tiles that each pack_tile takes
    bool untilizes = false;
    SfpuInit sfpu_inits[2];  // of the math and pack threads
    SfpuScope next_sfpu;
    SfpuState sfpu;
    Time sfpu_free_at = 0;
    std::vector<Unpacked> unpacked;

    u64 acquired = 0, committed = 0, awaited = 0, released = 0;  // sections of DST
    u32 written[2] = {};                                         // slots, in each half
    u32 unseen = 0;  // slots that the FPU did not fill, and so may hold NaN
    u32 turned = 0;  // slots whose faces were each transposed in place, as a maximum of rows keeps them
    bool packing = false;
    Time committed_at[2] = {}, released_at[2] = {}, sources_free_at[2] = {};
    Issuer issuers[3];
    std::vector<Time> posts[8];                   // of each semaphore between the threads, not yet taken
    std::map<std::pair<u32, u32>, Mailbox> mail;  // by sender and receiver
    CircularBuffer* reserving = nullptr;  // the pack thread's last reserve, if it may still wait
    u32 reserving_pc = 0;
};

}  // namespace ttc
