#include "memory.h"

#include <unistd.h>

#include <atomic>

namespace ttc {

// A card has more DRAM than many hosts. Stopping short keeps the system from killing the process.
static std::atomic<u64> host_bytes_in_use;
static const u64 HOST_BYTES = u64(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGE_SIZE) / 4 * 3;

SIMD void fill_poison(u8* bytes, size_t size) {
    const u16 half = u16(POISON);
    for (size_t i = 0; i < size / 2; i++) std::memcpy(bytes + 2 * i, &half, 2);
}

Allocator::Allocator(u64 begin, u64 end, bool top_down) : capacity_(end - begin), top_down_(top_down) {
    holes_[begin] = capacity_;
}

std::optional<u64> Allocator::allocate(u64 size, int columns, int rows) {
    std::lock_guard lock(mutex_);
    auto chosen = holes_.end();
    for (auto hole = holes_.begin(); hole != holes_.end(); ++hole) {
        if (hole->second < size) continue;
        chosen = hole;
        if (!top_down_) break;
    }
    if (chosen == holes_.end()) return std::nullopt;
    auto [begin, room] = *chosen;
    holes_.erase(chosen);
    if (room > size) holes_[top_down_ ? begin : begin + size] = room - size;
    u64 address = top_down_ ? begin + room - size : begin;
    blocks_[address] = {address, size, columns, rows};
    used_ += size;
    peak_ = std::max(peak_, used_);
    return address;
}

void Allocator::free(u64 address) {
    std::lock_guard lock(mutex_);
    u64 size = blocks_.extract(address).mapped().size;
    used_ -= size;
    if (auto next = holes_.extract(address + size)) size += next.mapped();
    auto hole = holes_.emplace(address, size).first;
    if (hole == holes_.begin()) return;
    if (auto before = std::prev(hole); before->first + before->second == address) {
        before->second += size;
        holes_.erase(hole);
    }
}

std::vector<Allocator::Block> Allocator::blocks() {
    std::lock_guard lock(mutex_);
    std::vector<Block> all;
    for (auto& entry : blocks_) all.push_back(entry.second);
    return all;
}

std::map<std::string, u64> Allocator::stats() {
    std::lock_guard lock(mutex_);
    u64 largest = 0;
    for (auto& hole : holes_) largest = std::max(largest, hole.second);
    return {{"capacity", capacity_}, {"used", used_}, {"peak", peak_}, {"largest", largest},
            {"count", blocks_.size()}};
}

DramBuffer::DramBuffer(std::shared_ptr<Allocator> from, u64 at, u64 pages, u64 page_bytes,
                       u64 stride, u32 banks)
    : Allocation(std::move(from), at), pages(pages), page_bytes(page_bytes), stride(stride),
      rows((pages + banks - 1) / banks), banks(banks) {}

DramBuffer::~DramBuffer() { host_bytes_in_use -= host_bytes_; }

u8* DramBuffer::bytes(u32 bank, u64 offset, u64 size, bool overwrite) {
    if (!data_) {
        used_.resize(rows * banks);
        data_.reset(new u8[rows * banks * stride]);
    }
    u8* first = data_.get() + bank * rows * stride;
    for (u64 row = offset / stride; row * stride < offset + size; row++) {
        if (used_[bank * rows + row]) continue;
        if (host_bytes_in_use + stride > HOST_BYTES) throw std::bad_alloc();
        host_bytes_in_use += stride;
        host_bytes_ += stride;
        used_[bank * rows + row] = true;
        bool covered = overwrite && offset <= row * stride && (row + 1) * stride <= offset + size;
        if (!covered) fill_poison(first + row * stride, stride);
    }
    return first + offset;
}

void DramBuffer::write(const u8* from) {
    for (u64 page = 0; page < pages; page++) {
        u8* to = bytes(page % banks, page / banks * stride, page_bytes, true);
        std::memcpy(to, from + page * page_bytes, page_bytes);
    }
}

void DramBuffer::read(u8* to) {
    for (u64 page = 0; page < pages; page++) {
        const u8* from = bytes(page % banks, page / banks * stride, page_bytes, false);
        std::memcpy(to + page * page_bytes, from, page_bytes);
    }
}

void L1::forget(u32 address, u32 size) {
    if (!data_) return;
    u32 end = address + size, first = (address + BLOCK - 1) / BLOCK, last = end / BLOCK;
    if (first > last) return fill_poison(data_.get() + address, size);
    fill_poison(data_.get() + address, first * BLOCK - address);
    std::fill(used_.begin() + first, used_.begin() + last, 0);
    fill_poison(data_.get() + last * BLOCK, end - last * BLOCK);
}

u8* L1::bytes(u32 address, u32 size, bool overwrite) {
    if (!data_) {
        used_.resize(size_ / BLOCK + 1);
        data_.reset(new u8[size_ + BLOCK]);
    }
    for (u32 block = address / BLOCK; block * BLOCK < address + size; block++) {
        if (used_[block]) continue;
        used_[block] = 1;
        bool covered = overwrite && address <= block * BLOCK && (block + 1) * BLOCK <= address + size;
        if (!covered) fill_poison(data_.get() + block * BLOCK, BLOCK);
    }
    return data_.get() + address;
}

// The bits of `word` that stand for bytes from `begin` to `end`.
static u64 mask_of(u32 word, u32 begin, u32 end) {
    u64 mask = ~u64(0);
    if (word == begin / 64) mask <<= begin % 64;
    if (word == end / 64) mask &= (u64(1) << end % 64) - 1;
    return mask;
}

void ByteSet::add(u32 begin, u32 end, u32 pc) {
    if (bits_.size() <= end / 64) bits_.resize(end / 64 + 1);
    u64 fresh = 0;
    for (u32 word = begin / 64; word * 64 < end; word++) {
        u64 mask = mask_of(word, begin, end);
        fresh |= mask & ~bits_[word];
        bits_[word] |= mask;
    }
    if (!fresh) return;
    ranges_.push_back({begin, end, pc});
    begin_ = std::min(begin_, begin);
    end_ = std::max(end_, end);
}

bool ByteSet::test(u32 begin, u32 end) const {
    begin = std::max(begin, begin_);
    end = std::min(end, end_);
    for (u32 word = begin / 64; word * 64 < end; word++)
        if (bits_[word] & mask_of(word, begin, end)) return true;
    return false;
}

void ByteSet::clear() {
    for (Range& range : ranges_)
        std::fill(bits_.begin() + range.begin / 64, bits_.begin() + (range.end + 63) / 64, 0);
    ranges_.clear();
    begin_ = ~0u;
    end_ = 0;
}

u32 ByteSet::added_at(u32 begin, u32 end) const {
    for (const Range& range : ranges_)
        if (range.begin < end && begin < range.end) return range.pc;
    return 0;
}

}  // namespace ttc
