#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "simd.h"

namespace ttc {

// A card has more DRAM than many hosts. Stopping short keeps the system from killing the process.
static std::atomic<u64> host_bytes_in_use;
static const u64 HOST_BYTES = u64(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGE_SIZE) / 4 * 3;

static void fill_halves(u8* bytes, size_t size) {
    const u16 half = u16(POISON);
    for (size_t i = 0; i < size / 2; i++) std::memcpy(bytes + 2 * i, &half, 2);
}

void fill_poison(u8* bytes, size_t size) { simd<fill_halves>(bytes, size); }

// Aligned, so that no vector of a tile straddles two cache lines. Weights are streamed a tile from
// here and a tile from there, which in small pages would miss the TLB each time.
static HostBytes host_memory(u64 size, bool all_wanted = false) {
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

// The bits of `word` that stand for positions from `begin` to `end`.
static u64 mask_of(u32 word, u32 begin, u32 end) {
    u64 mask = ~u64(0);
    if (word == begin / 64) mask <<= begin % 64;
    if (word == end / 64) mask &= (u64(1) << end % 64) - 1;
    return mask;
}

void L1::resize(u32 size) {
    used_.resize(size / GRAIN / 64 + 2);
    loans_.resize(size / LEAST_LOAN + 1);
}

// Both ends are multiples of GRAIN, as the addresses of tensors are.
void L1::forget(u32 address, u32 size) {
    u32 begin = address / GRAIN, end = (address + size) / GRAIN;
    if (!data_ || begin == end) return;
    for (u32 word : {begin / 64, end / 64}) used_[word] &= ~mask_of(word, begin, end);
    std::fill(used_.begin() + std::min(begin / 64 + 1, end / 64), used_.begin() + end / 64, 0);
}

void L1::use(u32 address, u32 size, bool overwrite) {
    if (!data_) data_ = host_memory(used_.size() * 64 * GRAIN);
    copy_loans(address, address + size);
    u32 begin = address / GRAIN, end = (address + size + GRAIN - 1) / GRAIN;
    u32 covered_begin = (address + GRAIN - 1) / GRAIN, covered_end = overwrite ? (address + size) / GRAIN : 0;
    for (u32 word = begin / 64; size && word * 64 < end; word++) {
        u64 fresh = mask_of(word, begin, end) & ~used_[word];
        used_[word] |= fresh;
        if (covered_begin / 64 <= word && word * 64 < covered_end) fresh &= ~mask_of(word, covered_begin, covered_end);
        for (; fresh; fresh &= fresh - 1) fill_halves(data_.get() + (word * 64 + __builtin_ctzll(fresh)) * GRAIN, GRAIN);
    }
}

bool L1::borrow(u32 address, u32 size, const u8* from) {
    if ((address | size) % GRAIN || size < LEAST_LOAN || size > LARGEST_LOAN) return false;
    if (!borrowed(address, size)) copy_loans(address, address + size), forget(address, size);
    loans_[address / LEAST_LOAN] = {address, size, from};
    lent_begin_ = std::min(lent_begin_, address);
    lent_end_ = std::max(lent_end_, address + size);
    return true;
}

void L1::copy_overlapping(u32 begin, u32 end) {
    for (u32 slot = (begin - std::min(begin, LARGEST_LOAN)) / LEAST_LOAN; slot * LEAST_LOAN < std::min(end, lent_end_); slot++) {
        Loan loan = loans_[slot];
        if (loan.address >= end || loan.address + loan.size <= begin) continue;
        loans_[slot] = {};
        std::memcpy(bytes(loan.address, loan.size, true), loan.from, loan.size);
    }
}

void L1::drop_loans() {
    for (u32 slot = lent_begin_ / LEAST_LOAN; slot * LEAST_LOAN < lent_end_; slot++) loans_[slot] = {};
    lent_begin_ = ~0u;
    lent_end_ = 0;
}

// Returns whether any of the bytes is new.
bool ByteSet::mark(u32 begin, u32 end) {
    if (bits_.size() <= end / 64) bits_.resize(end / 64 + 1);
    u64 fresh = 0;
    for (u32 word = begin / 64; word * 64 < end; word++) {
        u64 mask = mask_of(word, begin, end);
        fresh |= mask & ~bits_[word];
        bits_[word] |= mask;
    }
    return fresh;
}

void ByteSet::index() {
    for (; indexed_ < ranges_.size(); indexed_++) mark(ranges_[indexed_].begin, ranges_[indexed_].end);
}

void ByteSet::add(u32 begin, u32 end, u32 pc) {
    if (begin < end_ && begin_ < end) {
        index();
        if (!mark(begin, end)) return;
        indexed_++;
    }
    ranges_.push_back({begin, end, pc});
    begin_ = std::min(begin_, begin);
    end_ = std::max(end_, end);
}

bool ByteSet::test(u32 begin, u32 end) {
    index();
    begin = std::max(begin, begin_);
    end = std::min(end, end_);
    for (u32 word = begin / 64; word * 64 < end; word++)
        if (bits_[word] & mask_of(word, begin, end)) return true;
    return false;
}

void ByteSet::clear() {
    for (; indexed_; indexed_--) {
        const Range& range = ranges_[indexed_ - 1];
        std::fill(bits_.begin() + range.begin / 64, bits_.begin() + (range.end + 63) / 64, 0);
    }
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
