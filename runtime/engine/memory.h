// DRAM buffers, L1, and the sets of bytes that the NoC is still moving.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base.h"

namespace ttc {

void fill_poison(u8* bytes, size_t size);

// Hands out addresses that hold in every bank, or on every core. Any thread may free.
class Allocator {
public:
    struct Block {
        u64 address, size;
        int columns, rows;  // of the cores that hold an L1 block
    };
    Allocator(u64 begin, u64 end, bool top_down);
    std::optional<u64> allocate(u64 size, int columns = 0, int rows = 0);
    void free(u64 address);
    std::vector<Block> blocks();
    std::map<std::string, u64> stats();

private:
    std::mutex mutex_;
    std::map<u64, u64> holes_;
    std::map<u64, Block> blocks_;
    u64 capacity_, used_ = 0, peak_ = 0;
    bool top_down_;
};

// Owns its addresses, and keeps their allocator alive.
struct Allocation {
    Allocation(std::shared_ptr<Allocator> from, u64 at) : allocator(std::move(from)), address(at) {}
    Allocation(const Allocation&) = delete;
    ~Allocation() { allocator->free(address); }
    std::shared_ptr<Allocator> allocator;
    u64 address;
};

// Page i is row i / banks of bank i % banks. Host memory is taken when a page is first used.
struct DramBuffer : Allocation {
    DramBuffer(std::shared_ptr<Allocator> from, u64 at, u64 pages, u64 page_bytes, u64 stride,
               u32 banks);
    ~DramBuffer();
    u64 bytes_in(u32 bank) const { return (pages + banks - 1 - bank) / banks * stride; }
    u8* bytes(u32 bank, u64 offset, u64 size, bool overwrite);
    void write(const u8* from);
    void read(u8* to);

    u64 pages, page_bytes, stride, rows;
    u32 banks;

private:
    std::unique_ptr<u8[]> data_;
    std::vector<bool> used_;
    u64 host_bytes_ = 0;
};

// Blocks are poisoned on first use, so a launch pays only for the L1 that it touches.
class L1 {
public:
    static constexpr u32 BLOCK = 1024;
    void resize(u32 size) { size_ = size; }
    void forget(u32 address, u32 size);
    u8* bytes(u32 address, u32 size, bool overwrite = false);
    u8* base() { return data_.get(); }

private:
    u32 size_ = 0;
    std::unique_ptr<u8[]> data_;
    std::vector<u8> used_;
};

// A set of L1 bytes.
class ByteSet {
public:
    void add(u32 begin, u32 end, u32 pc);
    bool overlaps(u32 begin, u32 end) const { return begin < end_ && begin_ < end && test(begin, end); }
    bool empty() const { return ranges_.empty(); }
    void clear();
    u32 added_at(u32 begin, u32 end) const;  // the pc of a call that added some of these bytes

private:
    struct Range {
        u32 begin, end, pc;
    };
    bool test(u32 begin, u32 end) const;
    std::vector<u64> bits_;
    std::vector<Range> ranges_;
    u32 begin_ = ~0u, end_ = 0;
};

}  // namespace ttc
