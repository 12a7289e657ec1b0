// The part of a tensor that is in the core's own L1.
#pragma once

#include "api/core_local_mem.h"
#include "api/tensor/tensor_binding_token.h"

template <class T> class LocalTensorAccessor {
public:
    TTC_INLINE explicit LocalTensorAccessor(uint32_t address) : memory_(uintptr_t(address)) {}
    template <uint32_t offset, uint32_t address_byte>
    TTC_INLINE explicit LocalTensorAccessor(tensor_accessor::TensorBindingToken<offset, address_byte>)
        : LocalTensorAccessor(get_common_arg_val<uint32_t>(address_byte / 4)) {
        static_assert(!TensorAccessorArgs<offset>::is_dram, "a tensor in DRAM has no part in L1: use TensorAccessor");
    }
    TTC_INLINE explicit LocalTensorAccessor(const tensor_accessor::NullTensorBindingToken&) : LocalTensorAccessor(uint32_t(0)) {}

    TTC_INLINE T& operator[](uint32_t index) const { return memory_[index]; }
    TTC_INLINE uint32_t get_bank_base_address() const { return memory_.get_address(); }
    TTC_INLINE CoreLocalMem<T> local_mem() const { return memory_; }
    [[nodiscard]] TTC_INLINE auto scoped_lock(uint32_t, uint32_t) const { return ttc::scope(); }

private:
    CoreLocalMem<T> memory_;
};

template <class T, class... Tokens> TTC_INLINE auto make_local_tensor_accessors(const std::tuple<Tokens...>& tokens) {
    using All = std::array<LocalTensorAccessor<T>, sizeof...(Tokens)>;
    return std::apply([](const auto&... token) { return All{LocalTensorAccessor<T>(token)...}; }, tokens);
}

#ifndef COMPILE_FOR_TRISC
template <class T> struct noc_traits_t<LocalTensorAccessor<T>> : ttc::LocalTraits<LocalTensorAccessor<T>> {
    static TTC_INLINE uint32_t address(const LocalTensorAccessor<T>& tensor, bool) { return tensor.get_bank_base_address(); }
};
#endif
