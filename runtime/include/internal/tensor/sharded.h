// TensorAccessor for a tensor that is cut into shards, which are dealt out to banks.
#pragma once

#include "api/tensor/page.h"

namespace tensor_accessor {
template <size_t capacity> struct Shapes {
    using Shape = std::array<uint32_t, capacity>;

    constexpr Shapes(uint32_t rank, const uint32_t* tensor_sizes, const uint32_t* shard_sizes) : rank(rank) {
        for (uint32_t axis = rank; axis--;) {
            tensor[axis] = tensor_sizes[axis], shard[axis] = shard_sizes[axis];
            grid[axis] = (tensor[axis] + shard[axis] - 1) / shard[axis];
            tensor_strides[axis] = std::exchange(tensor_volume, tensor_volume * tensor[axis]);
            shard_strides[axis] = std::exchange(shard_volume, shard_volume * shard[axis]);
            grid_strides[axis] = std::exchange(shards, shards * grid[axis]);
        }
    }

    uint32_t rank, tensor_volume = 1, shard_volume = 1, shards = 1;
    Shape tensor{}, shard{}, grid{}, tensor_strides{}, shard_strides{}, grid_strides{};
};

// Whatever the compile-time arguments give is a constant, so that divisions by it are cheap.
template <class Args> class ShardedSpec {
public:
    static constexpr bool is_interleaved = false, is_dram = Args::is_dram;
    static constexpr bool has_static_rank = !Args::rank_is_crta, has_static_num_banks = !Args::num_banks_is_crta;
    static constexpr bool tensor_shape_static = !Args::tensor_shape_is_crta, shard_shape_static = !Args::shard_shape_is_crta;
    static constexpr bool shapes_static = tensor_shape_static && shard_shape_static, bank_coords_static = !Args::bank_coords_is_crta;
    static constexpr bool is_static = shapes_static && bank_coords_static;
    static constexpr uint32_t rank_ct = Args::RankCT, num_banks_ct = Args::NumBanksCT;

private:
    using Sizes = Shapes<has_static_rank ? rank_ct : MAX_RANK>;
    struct Nothing {
        constexpr Nothing(auto...) {}
    };
    template <uint32_t first, uint32_t count> static constexpr auto constants = [] {
        std::array<uint32_t, count> values{};
        for (uint32_t i = 0; i < count; i++) values[i] = kernel_compile_time_args[first + i];
        return values;
    }();
    template <bool constant, uint32_t first, uint32_t count> static constexpr TTC_INLINE const uint32_t* words(uint32_t common_arg) {
        if constexpr (constant) return constants<first, count>.data();
        else return reinterpret_cast<const uint32_t*>(get_common_arg_addr(common_arg));
    }
    template <class Result> static constexpr TTC_INLINE Result sizes_of(const Args& args) {
        return {args.get_rank(), words<tensor_shape_static, Args::TensorShapeCTAOffset, rank_ct>(args.tensor_shape_crta_offset()),
                words<shard_shape_static, Args::ShardShapeCTAOffset, rank_ct>(args.shard_shape_crta_offset())};
    }
    template <class Result> static constexpr Result constant_sizes = sizes_of<Result>(Args());
    constexpr TTC_INLINE const Sizes& sizes() const {
        if constexpr (shapes_static) return constant_sizes<Sizes>;
        else return sizes_;
    }

public:
    using Shape = typename Sizes::Shape;

    TTC_INLINE ShardedSpec(const Args& args)
        : sizes_(sizes_of<decltype(sizes_)>(args)), banks_(args.get_num_banks()), contiguous_(args.resolve_shard_contiguous()),
          coordinates_(words<bank_coords_static, Args::BankCoordsCTAOffset, (num_banks_ct + 1) / 2>(args.bank_coords_crta_offset())) {}

    constexpr TTC_INLINE uint32_t rank() const { return has_static_rank ? rank_ct : sizes().rank; }
    constexpr TTC_INLINE uint32_t num_banks() const { return has_static_num_banks ? num_banks_ct : banks_; }
    constexpr TTC_INLINE bool resolve_shard_contiguous() const { return has_static_num_banks ? Args::NumBanksRawCT >> 31 : contiguous_; }
    constexpr TTC_INLINE const Shape& tensor_shape() const { return sizes().tensor; }
    constexpr TTC_INLINE const Shape& shard_shape() const { return sizes().shard; }
    constexpr TTC_INLINE const Shape& shard_grid() const { return sizes().grid; }
    constexpr TTC_INLINE const Shape& tensor_strides() const { return sizes().tensor_strides; }
    constexpr TTC_INLINE const Shape& shard_strides() const { return sizes().shard_strides; }
    constexpr TTC_INLINE const Shape& shard_grid_strides() const { return sizes().grid_strides; }
    constexpr TTC_INLINE size_t tensor_volume() const { return sizes().tensor_volume; }
    constexpr TTC_INLINE size_t shard_volume() const { return sizes().shard_volume; }
    constexpr TTC_INLINE size_t num_shards() const { return sizes().shards; }
    // Each has x in its high byte and y in its low one. In DRAM, x is the bank.
    TTC_INLINE const uint16_t* packed_xy_coords() const { return reinterpret_cast<const uint16_t*>(coordinates_); }

private:
    [[no_unique_address]] std::conditional_t<shapes_static, Nothing, Sizes> sizes_;
    uint32_t banks_;
    bool contiguous_;
    const uint32_t* coordinates_;
};

template <class T> concept Coordinates = requires(T index) { index[0]; };
}  // namespace tensor_accessor

template <class Spec> struct TensorAccessor {
    using DSpec = Spec;
    static constexpr bool is_dram = DSpec::is_dram;
    struct PageMapping {
        size_t bank_id, bank_page_offset;
    };

    template <size_t offset, size_t common_offset>
    TTC_INLINE TensorAccessor(const TensorAccessorArgs<offset, common_offset>& args, uint32_t base,
                              uint32_t page_size = TensorAccessorArgs<offset, common_offset>::AlignedPageSize)
        : spec_(args), base_(base), page_size_(page_size) {}
    template <uint32_t offset, uint32_t address_byte>
    TTC_INLINE TensorAccessor(tensor_accessor::TensorBindingToken<offset, address_byte> token)
        : TensorAccessor(token.args, ttc::common_arg(address_byte / 4)) {}

    constexpr TTC_INLINE const DSpec& dspec() const { return spec_; }
    TTC_INLINE uint32_t get_aligned_page_size() const { return page_size_; }
    TTC_INLINE uint32_t get_bank_base_address() const { return base_; }

    TTC_INLINE PageMapping get_bank_and_offset(uint32_t page) const {
        ASSERT(page < spec_.tensor_volume());
        typename DSpec::Shape index;
        for (uint32_t axis = spec_.rank(); axis--; page /= spec_.tensor_shape()[axis]) index[axis] = page % spec_.tensor_shape()[axis];
        return get_bank_and_offset(index);
    }
    TTC_INLINE PageMapping get_bank_and_offset(const tensor_accessor::Coordinates auto& index) const {
        uint32_t shard = 0, within = 0;
        for (uint32_t axis = 0; axis < spec_.rank(); axis++) {
            shard += index[axis] / spec_.shard_shape()[axis] * spec_.shard_grid_strides()[axis];
            within += index[axis] % spec_.shard_shape()[axis] * spec_.shard_strides()[axis];
        }
        return place(shard, within);
    }

    TTC_INLINE uint64_t get_noc_addr(uint32_t page, uint32_t offset = 0, uint8_t = noc_index) const {
        return address(get_bank_and_offset(page), offset);
    }
    TTC_INLINE uint64_t get_noc_addr(const tensor_accessor::Coordinates auto& index, uint32_t offset = 0, uint8_t = noc_index) const {
        return address(get_bank_and_offset(index), offset);
    }
    TTC_INLINE uint64_t get_shard_noc_addr(uint32_t shard, uint32_t offset = 0, uint8_t = noc_index) const {
        return address(place(shard, 0), offset);
    }
    TTC_INLINE uint64_t get_shard_noc_addr(const tensor_accessor::Coordinates auto& index, uint32_t offset = 0, uint8_t = noc_index) const {
        uint32_t shard = 0;
        for (uint32_t axis = 0; axis < spec_.rank(); axis++) shard += index[axis] * spec_.shard_grid_strides()[axis];
        return get_shard_noc_addr(shard, offset);
    }

    TTC_INLINE bool is_local_bank(uint32_t x, uint32_t y, uint8_t = noc_index) const { return ttc::is_own(::get_noc_addr(x, y, 0)); }
    TTC_INLINE bool is_local_addr(uint64_t address, uint8_t = noc_index) const { return ttc::is_own(address); }
    TTC_INLINE bool is_local_page(uint32_t page, uint8_t = noc_index) const { return ttc::is_own(get_noc_addr(page)); }
    TTC_INLINE bool is_local_shard(uint32_t shard, uint8_t = noc_index) const { return ttc::is_own(get_shard_noc_addr(shard)); }

    // An end of 0 stands for all that there are.
    TTC_INLINE tensor_accessor::Pages<TensorAccessor> pages(uint32_t first = 0, uint32_t end = 0, uint8_t = noc_index) const {
        return {*this, first, end ? end : spec_.tensor_volume()};
    }
    TTC_INLINE tensor_accessor::Pages<TensorAccessor> strided_pages(uint8_t = noc_index) const { return pages(); }
    TTC_INLINE tensor_accessor::ShardPages<TensorAccessor> shard_pages(uint32_t shard, uint32_t first = 0, uint32_t end = 0,
                                                                       uint8_t = noc_index) const {
        return {*this, shard, first, end ? end : spec_.shard_volume()};
    }

private:
    TTC_INLINE PageMapping place(uint32_t shard, uint32_t within) const {
        uint32_t banks = spec_.num_banks(), volume = spec_.shard_volume();
        if (!spec_.resolve_shard_contiguous()) return {shard % banks, shard / banks * volume + within};
        uint32_t run = spec_.num_shards() / banks;
        return {shard / run, shard % run * volume + within};
    }
    TTC_INLINE uint64_t address(PageMapping page, uint32_t offset) const {
        uint32_t xy = spec_.packed_xy_coords()[page.bank_id], local = base_ + page.bank_page_offset * page_size_ + offset;
        return is_dram ? get_noc_addr_from_bank_id<true>(xy >> 8, local) : ::get_noc_addr(xy >> 8, xy & 0xFF, local);
    }

    DSpec spec_;
    uint32_t base_, page_size_;
};

template <class DSpec> TTC_INLINE void noc_async_read_shard(uint32_t shard, const TensorAccessor<DSpec>& tensor, uint32_t to, uint8_t noc = noc_index) {
    noc_async_read(tensor.get_shard_noc_addr(shard), to, tensor.get_aligned_page_size() * tensor.dspec().shard_volume(), noc);
}
template <class DSpec, bool posted = false>
TTC_INLINE void noc_async_write_shard(uint32_t shard, const TensorAccessor<DSpec>& tensor, uint32_t from, uint8_t noc = noc_index) {
    noc_async_write<0, true, posted>(from, tensor.get_shard_noc_addr(shard), tensor.get_aligned_page_size() * tensor.dspec().shard_volume(), noc);
}
