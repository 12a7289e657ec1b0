#include "l1.h"

#include <sys/mman.h>
#include <unistd.h>

namespace ttc {

// The bits of `word` that stand for positions from `begin` to `end`.
static u64 mask_of(u32 word, u32 begin, u32 end) {
    u64 mask = ~u64(0);
    if (word == begin / 64) mask <<= begin % 64;
    if (word == end / 64) mask &= (u64(1) << end % 64) - 1;
    return mask;
}

void L1::resize(u32 size) {
    used_.resize(size / GRAIN / 64 + 2);
    while (64u << span_bits_ < used_.size()) span_bits_++;
}

// Both ends are multiples of GRAIN, as the addresses of tensors are.
void L1::forget(u32 address, u32 size) {
    u32 begin = address / GRAIN, end = (address + size) / GRAIN;
    if (!data_ || begin == end) return;
    for (u32 word : {begin / 64, end / 64}) used_[word] &= ~mask_of(word, begin, end);
    for (u32 word = begin / 64 + 1, next; word < end / 64; word = next) {
        u32 span = word >> span_bits_;
        next = std::min((span + 1) << span_bits_, end / 64);
        if (touched_ >> span & 1) std::fill(used_.begin() + word, used_.begin() + next, 0);
        if ((next - word) >> span_bits_) touched_ &= ~(u64(1) << span);
    }
}

void L1::release(u32 begin, u32 end) {
    static const uintptr_t page = sysconf(_SC_PAGE_SIZE);
    if (!data_ || begin >= end) return;
    auto is_used = [](u64 grains) { return grains != 0; };
    if (std::none_of(used_.begin() + begin / GRAIN / 64, used_.begin() + end / GRAIN / 64, is_used)) return;
    forget(begin, end - begin);
    uintptr_t first = (uintptr_t(data_.get()) + begin + page - 1) / page * page, last = (uintptr_t(data_.get()) + end) / page * page;
    if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_DONTNEED);
}

void L1::use(u32 address, u32 size, bool overwrite) {
    if (!data_) data_ = host_memory(used_.size() * 64 * GRAIN);
    copy_loans(address, address + size);
    u32 begin = address / GRAIN, end = (address + size + GRAIN - 1) / GRAIN;
    u32 covered_begin = (address + GRAIN - 1) / GRAIN, covered_end = overwrite ? (address + size) / GRAIN : 0;
    for (u32 word = begin / 64; size && word * 64 < end; word++) {
        u64 fresh = mask_of(word, begin, end) & ~used_[word];
        used_[word] |= fresh;
        touched_ |= u64(1) << (word >> span_bits_);
        if (covered_begin / 64 <= word && word * 64 < covered_end) fresh &= ~mask_of(word, covered_begin, covered_end);
        for (; fresh; fresh &= fresh - 1) fill_poison(data_.get() + (word * 64 + __builtin_ctzll(fresh)) * GRAIN, GRAIN);
    }
}

bool L1::borrow(u32 address, u32 size, const u8* from) {
    if ((address | size) % GRAIN || size < LEAST_LOAN || size > LARGEST_LOAN) return false;
    if (loans_.empty()) loans_.resize(used_.size() * 64 * GRAIN / LEAST_LOAN);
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

void ByteSet::add(u32 begin, u32 end, u32 pc, u32 tag) {
    tags_ |= 1 << tag;
    if (begin < end_ && begin_ < end) {
        index();
        if (!mark(begin, end) && tags_ == 1u << tag) return;
        indexed_++;
    }
    ranges_.push_back({begin, end, pc, tag});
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
    end_ = tags_ = 0;
}

void ByteSet::remove(u32 tags) {
    if (!(tags_ & ~tags)) return clear();
    if (!(tags_ & tags)) return;
    std::vector<Range> before = ranges_;
    clear();
    for (const Range& range : before)
        if (!(tags >> range.tag & 1)) add(range.begin, range.end, range.pc, range.tag);
}

u32 ByteSet::added_at(u32 begin, u32 end) const {
    for (const Range& range : ranges_)
        if (range.begin < end && begin < range.end) return range.pc;
    return 0;
}

}  // namespace ttc
