// Pages of an interleaved tensor, described by compile-time arguments from the host.
#pragma once

#include "api/dataflow/dataflow_api.h"

template <uint32_t offset, uint32_t common_offset = 0> struct TensorAccessorArgs {
    static constexpr bool is_sharded = get_compile_time_arg_val(offset) & 1;
    static constexpr bool is_dram = get_compile_time_arg_val(offset) & 2;
    static_assert(!is_sharded, "the simulator has no TensorAccessor for sharded tensors");
    static constexpr uint32_t get_aligned_page_size() { return get_compile_time_arg_val(offset + 1); }
    static constexpr uint32_t num_compile_time_args() { return 2; }
    static constexpr uint32_t next_compile_time_args_offset() { return offset + 2; }
    static constexpr uint32_t next_common_runtime_args_offset() { return common_offset; }
};

template <class Args> struct TensorAccessor : InterleavedAddrGen<Args::is_dram> {
    TTC_INLINE TensorAccessor(const Args&, uint32_t base, uint32_t page_size = Args::get_aligned_page_size())
        : InterleavedAddrGen<Args::is_dram>{base, page_size} {}
    TTC_INLINE uint32_t get_aligned_page_size() const { return this->page_size; }
};
