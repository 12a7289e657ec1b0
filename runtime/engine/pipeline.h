// What stalls a RISC-V core: mispredicted branches, instruction cache misses, and stores to L1.
#pragma once

#include "plan.h"

namespace ttc {

// The chip's predictor keeps a history, but is not documented. This one has two bits for each branch.
class BranchPredictor {
public:
    void reset() { counters_.fill(1); }
    INLINE bool mispredicts(u8 branch, bool taken) {
        u8& counter = counters_[branch];
        if (counter == 3 * taken) return false;
        bool wrong = counter / 2 != taken;
        counter += 2 * taken - 1;
        return wrong;
    }

private:
    std::array<u8, 256> counters_;
};

// Each launch starts with it empty. A piece of code stays until `capacity` bytes more were fetched.
class InstructionCache {
public:
    void reset(size_t pieces, u32 capacity) {
        evicted_at_.assign(pieces, 0);
        capacity_ = capacity;
        fetched_ = 0;
    }
    // Returns the bytes that missed. A capacity of 0 stands for a RAM that holds all the code.
    INLINE u32 fetch(u32 piece, u32 bytes) {
        if (fetched_ < evicted_at_[piece] || !capacity_) return 0;
        evicted_at_[piece] = fetched_ + capacity_ + 1;
        fetched_ += bytes;
        return bytes;
    }

private:
    std::vector<u64> evicted_at_;
    u64 fetched_ = 0;
    u32 capacity_ = 0;
};

// Stores leave for L1 one at a time, and hold the core up only once their queue is full.
class StoreQueue {
public:
    void reset() { *this = {}; }
    // Returns the cycles that the core stalls.
    INLINE u64 push(u64 now, u32 address, u32 interval, bool coalesces) {
        constexpr u32 BLOCK_BYTES = 16, DEPTH = 4;
        u32 last = std::exchange(last_, address);
        if (coalesces && (address ^ last) < BLOCK_BYTES && address - last + 4 <= 8) {
            empty_at_ -= address % BLOCK_BYTES == 12 && last % BLOCK_BYTES == 8;  // a whole block is quicker
            return 0;
        }
        empty_at_ = std::max(empty_at_, now) + interval;
        return std::max(empty_at_, now + DEPTH * interval) - (now + DEPTH * interval);
    }

private:
    u64 empty_at_ = 0;
    u32 last_ = 0;
};

struct Pipeline {
    BranchPredictor predictor;
    StoreQueue stores;
    InstructionCache caches[3];  // of the one core, or of each compute thread
};

}  // namespace ttc
