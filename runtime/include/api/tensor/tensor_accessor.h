// The NoC addresses of a tensor's pages.
#pragma once

#include "api/dataflow/dataflow_api.h"
#include "api/tensor/tensor_binding_token.h"

template <class DSpec> struct TensorAccessor;

namespace tensor_accessor {
template <bool DRAM> struct InterleavedSpec {
    static constexpr bool is_interleaved = true, is_dram = DRAM;
};
template <class Args> class ShardedSpec;
template <class Accessor> class Pages;

template <class Args, bool sharded = Args::is_sharded> struct SpecOf { using type = InterleavedSpec<Args::is_dram>; };
template <class Args> struct SpecOf<Args, true> { using type = ShardedSpec<Args>; };

template <bool DRAM> constexpr InterleavedSpec<DRAM> make_interleaved_dspec() { return {}; }
}  // namespace tensor_accessor

template <bool DRAM> struct TensorAccessor<tensor_accessor::InterleavedSpec<DRAM>> : InterleavedAddrGen<DRAM> {
    using DSpec = tensor_accessor::InterleavedSpec<DRAM>;

    TTC_INLINE TensorAccessor(DSpec, uint32_t base, uint32_t page_size) : InterleavedAddrGen<DRAM>{base, page_size} {}
    template <size_t offset, size_t common_offset>
    TTC_INLINE TensorAccessor(const TensorAccessorArgs<offset, common_offset>&, uint32_t base, uint32_t page_size)
        : InterleavedAddrGen<DRAM>{base, page_size} {}
    template <size_t offset, size_t common_offset>
    TTC_INLINE TensorAccessor(const TensorAccessorArgs<offset, common_offset>& args, uint32_t base)
        : InterleavedAddrGen<DRAM>{base, args.get_aligned_page_size()} {}
    template <uint32_t offset, uint32_t address_byte>
    TTC_INLINE TensorAccessor(tensor_accessor::TensorBindingToken<offset, address_byte> token)
        : TensorAccessor(token.args, ttc::common_arg(address_byte / 4)) {}
    TTC_INLINE explicit TensorAccessor(const tensor_accessor::NullTensorBindingToken&) : InterleavedAddrGen<DRAM>{0, 0} {}

    TTC_INLINE uint32_t get_aligned_page_size() const { return this->page_size; }
    TTC_INLINE uint32_t get_bank_base_address() const { return this->bank_base_address; }
    TTC_INLINE tensor_accessor::Pages<TensorAccessor> pages(uint32_t first, uint32_t end, uint8_t = noc_index) const { return {*this, first, end}; }
    TTC_INLINE tensor_accessor::Pages<TensorAccessor> strided_pages(uint32_t count, uint8_t = noc_index) const { return pages(0, count); }
};

template <size_t offset, size_t common_offset, class... Rest>
TensorAccessor(const TensorAccessorArgs<offset, common_offset>&, Rest...)
    -> TensorAccessor<typename tensor_accessor::SpecOf<TensorAccessorArgs<offset, common_offset>>::type>;
template <uint32_t offset, uint32_t address_byte>
TensorAccessor(tensor_accessor::TensorBindingToken<offset, address_byte>)
    -> TensorAccessor<typename tensor_accessor::SpecOf<TensorAccessorArgs<offset, address_byte / 4 + 1>>::type>;
template <bool DRAM>
TensorAccessor(tensor_accessor::InterleavedSpec<DRAM>, uint32_t, uint32_t) -> TensorAccessor<tensor_accessor::InterleavedSpec<DRAM>>;
TensorAccessor(const tensor_accessor::NullTensorBindingToken&) -> TensorAccessor<tensor_accessor::InterleavedSpec<false>>;

#ifdef TTC_HOSTED
#include "internal/tensor/sharded.h"
#include "internal/tensor/views.h"
#endif
