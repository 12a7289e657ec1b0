// Other ways to hold accessors: by page, by shard, without their type, and several at once.
#pragma once

template <class Accessor> struct PageView {
    TTC_INLINE explicit PageView(const Accessor& tensor) : accessor(tensor) {}
    TTC_INLINE uint64_t get_noc_addr(uint32_t page, uint32_t offset, uint8_t noc) const { return accessor.get_noc_addr(page, offset, noc); }
    const Accessor& accessor;
};

template <class Accessor> struct ShardView {
    TTC_INLINE explicit ShardView(const Accessor& tensor) : accessor(tensor) {}
    TTC_INLINE uint64_t get_noc_addr(uint32_t shard, uint32_t offset, uint8_t noc) const { return accessor.get_shard_noc_addr(shard, offset, noc); }
    TTC_INLINE bool is_local_shard(uint32_t shard, uint8_t noc) const { return accessor.is_local_shard(shard, noc); }
    const Accessor& accessor;
};

class AbstractTensorAccessorWrapper {
public:
    AbstractTensorAccessorWrapper() = default;
    template <class Accessor> AbstractTensorAccessorWrapper(const Accessor& tensor) : tensor_(&tensor), address_(address_in<Accessor>) {}
    TTC_INLINE uint64_t get_noc_addr(uint32_t page, uint32_t offset = 0, uint8_t = noc_index) const { return address_(tensor_, page, offset); }

private:
    template <class Accessor> static uint64_t address_in(const void* tensor, uint32_t page, uint32_t offset) {
        return static_cast<const Accessor*>(tensor)->get_noc_addr(page, offset);
    }
    const void* tensor_ = nullptr;
    uint64_t (*address_)(const void*, uint32_t, uint32_t) = nullptr;
};

// The tensors' addresses are runtime arguments in a row.
template <class... Args> TTC_INLINE auto make_tensor_accessor_tuple(const std::tuple<Args...>& all, uint32_t first_address) {
    return [&]<size_t... index>(std::index_sequence<index...>) {
        return std::make_tuple(TensorAccessor(std::get<index>(all), get_arg_val<uint32_t>(first_address + index))...);
    }(std::index_sequence_for<Args...>());
}

template <class... Tokens> TTC_INLINE auto make_tensor_accessors(const std::tuple<Tokens...>& tokens) {
    return std::apply([](const auto&... token) { return std::make_tuple(TensorAccessor(token)...); }, tokens);
}

template <class... Accessors> TTC_INLINE auto make_abstract_tensor_accessor_wrappers(const std::tuple<Accessors...>& tensors) {
    using All = std::array<AbstractTensorAccessorWrapper, sizeof...(Accessors)>;
    return std::apply([](const auto&... tensor) { return All{AbstractTensorAccessorWrapper(tensor)...}; }, tensors);
}
