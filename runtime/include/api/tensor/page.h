// A page that an iterator gives, and the ranges of them.
#pragma once

#include "api/dataflow/dataflow_api.h"

namespace tensor_accessor {
class Page {
public:
    TTC_INLINE Page(uint64_t address, uint32_t id) : address_(address), id_(id) {}
    TTC_INLINE uint64_t noc_addr() const { return address_; }
    TTC_INLINE uint32_t page_id() const { return id_; }

private:
    uint64_t address_;
    uint32_t id_;
};

// Steps through the positions of a range. The range's `seek` moves a position past padding, and gives its page.
template <class Range> class PageIterator {
public:
    using value_type = Page;
    using difference_type = ptrdiff_t;

    TTC_INLINE PageIterator(const Range& range, uint32_t position) : range_(range), position_(position), page_(range_.seek(position_)) {}
    TTC_INLINE const Page& operator*() const { return page_; }
    TTC_INLINE const Page* operator->() const { return &page_; }
    TTC_INLINE Page operator[](ptrdiff_t steps) const { return *(*this + steps); }
    TTC_INLINE uint32_t page_id() const { return page_.page_id(); }

    TTC_INLINE PageIterator& operator+=(ptrdiff_t steps) {
        page_ = range_.seek(position_ += steps);
        return *this;
    }
    TTC_INLINE PageIterator operator+(ptrdiff_t steps) const { return {range_, position_ + steps}; }
    TTC_INLINE PageIterator& operator++() { return *this += 1; }
    TTC_INLINE PageIterator operator++(int) {
        PageIterator before = *this;
        ++*this;
        return before;
    }
    TTC_INLINE bool operator==(const PageIterator& other) const { return position_ == other.position_; }
    TTC_INLINE auto operator<=>(const PageIterator& other) const { return position_ <=> other.position_; }

private:
    Range range_;
    uint32_t position_;
    Page page_;
};

// A tensor's pages in the order of their ids.
template <class Accessor> class Pages {
public:
    using iterator = PageIterator<Pages>;
    TTC_INLINE Pages(const Accessor& tensor, uint32_t first, uint32_t end) : tensor_(&tensor), first_(first), end_(end) {}
    TTC_INLINE iterator begin() const { return {*this, first_}; }
    TTC_INLINE iterator end() const { return {*this, end_}; }
    TTC_INLINE Page seek(uint32_t& id) const { return id < end_ ? Page(tensor_->get_noc_addr(id), id) : Page(0, id = end_); }

private:
    const Accessor* tensor_;
    uint32_t first_, end_;
};

// The pages of a shard in the order of their addresses, without those that lie beyond the tensor's edge.
template <class Accessor> class ShardPages {
public:
    using iterator = PageIterator<ShardPages>;
    TTC_INLINE ShardPages(const Accessor& tensor, uint32_t shard, uint32_t first, uint32_t end)
        : tensor_(&tensor), address_(tensor.get_shard_noc_addr(shard)), shard_(shard), first_(first), end_(end) {}
    TTC_INLINE iterator begin() const { return {*this, first_}; }
    TTC_INLINE iterator end() const { return {*this, end_}; }
    TTC_INLINE Page seek(uint32_t& position) const {
        for (uint32_t id; position < end_; position++)
            if (find(position, id)) return {address_ + position * tensor_->get_aligned_page_size(), id};
        return {0, position = end_};
    }

private:
    TTC_INLINE bool find(uint32_t position, uint32_t& id) const {
        const auto& spec = tensor_->dspec();
        id = 0;
        for (uint32_t axis = spec.rank(), shard = shard_; axis--;) {
            uint32_t size = spec.shard_shape()[axis], shards = spec.shard_grid()[axis];
            uint32_t index = shard % shards * size + position % size;
            if (index >= spec.tensor_shape()[axis]) return false;
            id += index * spec.tensor_strides()[axis];
            shard /= shards, position /= size;
        }
        return true;
    }

    const Accessor* tensor_;
    uint64_t address_;
    uint32_t shard_, first_, end_;
};
}  // namespace tensor_accessor
