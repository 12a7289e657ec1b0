// Where the description of a tensor is among a kernel's arguments.
//
// The compile-time arguments are: the flags, the page size, and for a sharded tensor its rank, its
// number of banks, its shape, a shard's shape, and the banks' coordinates. A flag moves each to the
// common arguments, where they keep that order.
#pragma once

#include "ttc/kernel.h"

namespace tensor_accessor {
constexpr size_t MAX_RANK = 8, UNKNOWN = ~size_t(0);

template <bool present, uint32_t index> constexpr uint32_t arg_if() {
    if constexpr (present) return get_compile_time_arg_val(index);
    else return 0;
}
}  // namespace tensor_accessor

template <size_t offset, size_t common_offset = tensor_accessor::UNKNOWN> struct TensorAccessorArgs {
    static constexpr uint32_t flags = get_compile_time_arg_val(offset);
    static constexpr bool is_sharded = flags & 1, is_dram = flags & 2, rank_is_crta = flags & 4, num_banks_is_crta = flags & 8;
    static constexpr bool tensor_shape_is_crta = flags & 16, shard_shape_is_crta = flags & 32, bank_coords_is_crta = flags & 64;
    static constexpr bool page_size_is_crta = flags & 128;
    static constexpr uint32_t AlignedPageSize = tensor_accessor::arg_if<!page_size_is_crta, offset + 1>();

    static constexpr uint32_t RankCTAOffset = offset + 1 + !page_size_is_crta, NumBanksCTAOffset = RankCTAOffset + !rank_is_crta;
    static constexpr uint32_t RankCT = tensor_accessor::arg_if<is_sharded && !rank_is_crta, RankCTAOffset>();
    // Its top bit says that a bank has a run of shards, not every so many.
    static constexpr uint32_t NumBanksRawCT = tensor_accessor::arg_if<is_sharded && !num_banks_is_crta, NumBanksCTAOffset>();
    static constexpr uint32_t NumBanksCT = NumBanksRawCT << 1 >> 1;
    static constexpr uint32_t TensorShapeCTAOffset = NumBanksCTAOffset + !num_banks_is_crta;
    static constexpr uint32_t ShardShapeCTAOffset = TensorShapeCTAOffset + RankCT * !tensor_shape_is_crta;
    static constexpr uint32_t BankCoordsCTAOffset = ShardShapeCTAOffset + RankCT * !shard_shape_is_crta;

    constexpr TensorAccessorArgs() = default;
    constexpr explicit TensorAccessorArgs(uint32_t first_common_arg) : common_offset_(first_common_arg) {
        static_assert(common_offset == tensor_accessor::UNKNOWN, "the template already says where the common arguments are");
    }

    static constexpr uint32_t next_compile_time_args_offset() {
        return is_sharded ? BankCoordsCTAOffset + (NumBanksCT + 1) / 2 * !bank_coords_is_crta : RankCTAOffset;
    }
    static constexpr uint32_t num_compile_time_args() { return next_compile_time_args_offset() - offset; }

    constexpr TTC_INLINE uint32_t get_aligned_page_size() const { return page_size_is_crta ? ttc::common_arg(crta_offset()) : AlignedPageSize; }
    constexpr TTC_INLINE uint32_t get_rank() const { return rank_is_crta ? ttc::common_arg(crta_offset()) : RankCT; }
    constexpr TTC_INLINE uint32_t get_num_banks() const { return raw_num_banks() << 1 >> 1; }
    constexpr TTC_INLINE bool resolve_shard_contiguous() const { return raw_num_banks() >> 31; }

    constexpr TTC_INLINE uint32_t crta_offset() const { return common_offset == tensor_accessor::UNKNOWN ? common_offset_ : common_offset; }
    constexpr uint32_t tensor_shape_crta_offset() const { return crta_offset() + rank_is_crta + num_banks_is_crta; }
    constexpr uint32_t shard_shape_crta_offset() const { return tensor_shape_crta_offset() + (tensor_shape_is_crta ? get_rank() : 0); }
    constexpr uint32_t bank_coords_crta_offset() const { return shard_shape_crta_offset() + (shard_shape_is_crta ? get_rank() : 0); }
    constexpr uint32_t next_common_runtime_args_offset() const {
        if (!is_sharded) return crta_offset() + page_size_is_crta;
        return bank_coords_crta_offset() + (bank_coords_is_crta ? (get_num_banks() + 1) / 2 : 0);
    }
    constexpr uint32_t num_common_runtime_args() const { return next_common_runtime_args_offset() - crta_offset(); }

private:
    constexpr TTC_INLINE uint32_t raw_num_banks() const { return num_banks_is_crta ? ttc::common_arg(crta_offset() + rank_is_crta) : NumBanksRawCT; }
    uint32_t common_offset_ = 0;
};

#ifdef TTC_HOSTED
namespace tensor_accessor::detail {
// Where the arguments of a tensor start, among those of several in a row.
template <uint32_t tensor, uint32_t offset> constexpr uint32_t get_tensor_accessor_args_cta_offset() {
    if constexpr (tensor == 0) return offset;
    else return get_tensor_accessor_args_cta_offset<tensor - 1, TensorAccessorArgs<offset>::next_compile_time_args_offset()>();
}
}  // namespace tensor_accessor::detail

template <uint32_t tensors, uint32_t offset> constexpr auto make_tensor_accessor_args_tuple() {
    return []<uint32_t... tensor>(std::integer_sequence<uint32_t, tensor...>) {
        return std::make_tuple(TensorAccessorArgs<tensor_accessor::detail::get_tensor_accessor_args_cta_offset<tensor, offset>()>()...);
    }(std::make_integer_sequence<uint32_t, tensors>());
}
#endif
