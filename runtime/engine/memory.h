// The card's addresses, its DRAM buffers, and the host's memory that holds them.
#pragma once

#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base.h"

namespace ttc {

INLINE void fill_poison(u8* bytes, size_t size) {
    const u16 half = u16(POISON);
    for (size_t i = 0; i < size / 2; i++) std::memcpy(bytes + 2 * i, &half, 2);
}

struct FreeBytes {
    void operator()(u8* bytes) const { std::free(bytes); }
};
using HostBytes = std::unique_ptr<u8[], FreeBytes>;
HostBytes host_memory(u64 size, bool all_wanted = false);

// Hands out addresses that hold in every bank, or on every core. Any thread may free.
class Allocator {
public:
    struct Block {
        u64 address, size;
        int columns, rows;  // of the cores that hold an L1 block
    };
    Allocator(u64 begin, u64 end, bool top_down);
    std::optional<u64> allocate(u64 size, int columns = 0, int rows = 0);
    bool claim(u64 address, u64 size, int columns = 0, int rows = 0);  // false if some is taken
    std::optional<u64> first_fit(u64 from, u64 size);  // the lowest free address that is no lower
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
    ~Allocation() { free(); }
    void free() {
        if (!std::exchange(freed, true)) allocator->free(address);
    }
    std::shared_ptr<Allocator> allocator;
    u64 address;
    bool freed = false;
};

// Page i is row i / banks of bank i % banks. Host memory is taken when a page is first used.
struct DramBuffer : Allocation {
    DramBuffer(std::shared_ptr<Allocator> from, u64 at, u64 pages, u64 page_bytes, u64 stride,
               u32 banks);
    ~DramBuffer();
    u64 bytes_in(u32 bank) const { return (pages + banks - 1 - bank) / banks * stride; }
    u8* bytes(u32 bank, u64 offset, u64 size, bool overwrite);
    bool is_all_used() const { return host_bytes_ == pages * stride; }  // and so `bytes` changes nothing
    void write(const u8* from);
    void read(u8* to);

    u64 pages, page_bytes, stride, rows;
    u32 banks;
    enum { UNLENT, LENT, WRITTEN } lending = UNLENT;  // in this launch: see L1::borrow

private:
    void take_memory(bool all_wanted);
    HostBytes data_;
    std::vector<bool> used_;
    u64 host_bytes_ = 0;
};

}  // namespace ttc
