// A core's L1, and the sets of its bytes that the NoC is still moving.
#pragma once

#include "memory.h"

namespace ttc {

// Grains are poisoned on first use, so a launch pays only for the L1 that it touches.
class L1 {
public:
    static constexpr u32 GRAIN = 32;  // a row of a face of bf16
    void resize(u32 size);
    void forget(u32 address, u32 size);
    void release(u32 begin, u32 end);  // forgets, and gives the host its memory back
    u8* bytes(u32 address, u32 size, bool overwrite = false) {
        u32 first = address / GRAIN, count = (address + size + GRAIN - 1) / GRAIN - first;
        if (count - 1 >= 64 || ~used_from(first) << (64 - count)) use(address, size, overwrite);
        return data_.get() + address;
    }
    u8* base() { return data_.get(); }
    // How many grains it takes to cover all that have been used, of at most 64. The rest are poison.
    u32 used_grains(u32 address, u32 size) {
        copy_loans(address, address + size);
        u64 used = used_from(address / GRAIN) & ~u64(0) >> (64 - size / GRAIN);
        return used ? 64 - __builtin_clzll(used) : 0;
    }

    // Most tiles that come from DRAM are only unpacked, which can be done where they are. So their copy
    // is put off until something else uses the bytes, and `from` must not change before copy_loans.
    bool borrow(u32 address, u32 size, const u8* from);
    const u8* borrowed(u32 address, u32 size) const {
        if (address >= lent_end_) return nullptr;
        const Loan& loan = loans_[address / LEAST_LOAN];
        return loan.address == address && loan.size == size ? loan.from : nullptr;
    }
    const u8* view(u32 address, u32 size) {
        const u8* from = borrowed(address, size);
        return from ? from : bytes(address, size);
    }
    void copy_loans(u32 begin, u32 end) {
        if (begin < lent_end_ && lent_begin_ < end) copy_overlapping(begin, end);
    }
    void drop_loans();

private:
    static constexpr u32 LEAST_LOAN = 512, LARGEST_LOAN = 4096;
    struct Loan {
        u32 address, size;
        const u8* from;
    };
    u64 used_from(u32 grain) const { return (__uint128_t(used_[grain / 64 + 1]) << 64 | used_[grain / 64]) >> grain % 64; }
    void use(u32 address, u32 size, bool overwrite);
    void copy_overlapping(u32 begin, u32 end);
    HostBytes data_;
    std::vector<u64> used_;  // a bit for each grain; those on loan are not used
    u64 touched_ = 0;        // a bit for each span of `used_` that may have any set
    u32 span_bits_ = 0;      // the logarithm of a span's words
    std::vector<Loan> loans_;  // by address, in steps of LEAST_LOAN
    u32 lent_begin_ = ~0u, lent_end_ = 0;
};

// A set of L1 bytes.
class ByteSet {
public:
    void add(u32 begin, u32 end, u32 pc, u32 tag);
    bool overlaps(u32 begin, u32 end) { return begin < end_ && begin_ < end && test(begin, end); }
    bool empty() const { return ranges_.empty(); }
    void clear();
    void remove(u32 tags);  // what was added with any of these, a bit for each
    u32 added_at(u32 begin, u32 end) const;  // the pc of a call that added some of these bytes

private:
    struct Range {
        u32 begin, end, pc, tag;
    };
    bool test(u32 begin, u32 end);
    bool mark(u32 begin, u32 end);
    void index();
    std::vector<Range> ranges_;
    // A bit for each byte of the first `indexed_` ranges. Transfers at rising addresses never need it.
    std::vector<u64> bits_;
    size_t indexed_ = 0;
    u32 begin_ = ~0u, end_ = 0, tags_ = 0;
};

}  // namespace ttc
