#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

namespace ttc {

// A card has more DRAM than many hosts. Stopping short keeps the system from killing the process.
static std::atomic<u64> host_bytes_in_use;
static const u64 HOST_BYTES = u64(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGE_SIZE) / 4 * 3;

// Aligned, so that no vector of a tile straddles two cache lines. Weights are streamed a tile from
// here and a tile from there, which in small pages would miss the TLB each time.
HostBytes host_memory(u64 size, bool all_wanted) {
    constexpr u64 HUGE_PAGE = 1 << 21;
    u64 huge = all_wanted ? size / HUGE_PAGE * HUGE_PAGE : 0;
    void* bytes;
    if (posix_memalign(&bytes, huge ? HUGE_PAGE : 64, size)) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    if (huge) madvise(bytes, huge, MADV_HUGEPAGE);
#endif
    return HostBytes(static_cast<u8*>(bytes));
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

bool Allocator::claim(u64 address, u64 size, int columns, int rows) {
    std::lock_guard lock(mutex_);
    auto after = holes_.upper_bound(address);
    if (!size || after == holes_.begin()) return false;
    auto [begin, room] = *std::prev(after);
    if (address + size > begin + room) return false;
    holes_.erase(begin);
    if (address > begin) holes_[begin] = address - begin;
    if (address + size < begin + room) holes_[address + size] = begin + room - address - size;
    blocks_[address] = {address, size, columns, rows};
    used_ += size;
    peak_ = std::max(peak_, used_);
    return true;
}

std::optional<u64> Allocator::first_fit(u64 from, u64 size) {
    std::lock_guard lock(mutex_);
    for (auto [begin, room] : holes_)
        if (std::max(begin, from) + size <= begin + room) return std::max(begin, from);
    return std::nullopt;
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

void DramBuffer::take_memory(bool all_wanted) {
    used_.resize(rows * banks);
    data_ = host_memory(rows * banks * stride, all_wanted);
}

u8* DramBuffer::bytes(u32 bank, u64 offset, u64 size, bool overwrite) {
    if (!data_) take_memory(false);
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
    if (!data_) take_memory(true);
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

}  // namespace ttc
