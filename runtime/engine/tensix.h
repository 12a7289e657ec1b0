// The state of the unpackers, the FPU, the SFPU, DST and the packer.
#pragma once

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

    bool started = false, accumulate = false;
    Operand src_a, src_b;
    Format pack_format = Format::None;
    u32 relu = 0;
    u32 staggered_waits = 0;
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

}  // namespace ttc
