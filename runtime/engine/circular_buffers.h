// The state of a circular buffer on one core.
#pragma once

#include "plan.h"

namespace ttc {

// The counts run on from the start of the launch. Each processor knows only what it waited for.
struct CircularBuffer {
    u32 address_of(u64 page) const { return begin + page % plan->pages * plan->page_bytes; }
    bool holds(u32 address) const { return begin <= address && address < end; }
    bool is_scratch() const { return producer < 0 && !awaited; }
    std::string name() const;

    // Each processor has its own. A kernel that asks for them gets a LocalCBInterface, and may move them.
    struct Pointers {
        u32 read, write, interface = 0;
    };

    const BufferPlan* plan;
    u32 begin, end;
    u64 pushed = 0, popped = 0, reserved = 0, waited[ROLES] = {};
    Pointers pointers[ROLES] = {{begin, begin}, {begin, begin}, {begin, begin}};
    bool moved = false;  // the pointers no longer follow the counts, so no page has an owner
    TileShape shape;
    u32 packed = 0;  // since the last push
    int producer = -1, consumer = -1;
    bool awaited = false;
    u32 peeked_at[ROLES] = {};  // the pc of a load made while it looked like scratch
    std::vector<Time> pushed_at, popped_at;
    std::vector<Lanes> undefined;  // of each page, once the packer has written any
};

}  // namespace ttc
