// What tensor::name is: where a tensor's compile-time arguments and its address are.
#pragma once

#include "api/tensor/tensor_accessor_args.h"
#include "internal/llk_metadata.h"

namespace tensor_accessor {
template <uint32_t offset, uint32_t address_byte> struct TensorBindingToken {
    // The common arguments that describe the tensor follow its address.
    using args_t = TensorAccessorArgs<offset, address_byte / 4 + 1>;
    static constexpr args_t args{};
    static constexpr uint32_t addr_crta_offset = address_byte;

    explicit constexpr TensorBindingToken(binding_details::LLKMetadata tiles) : llk_metadata_(tiles) {}
    binding_details::LLKMetadata llk_metadata_;
};

// Stands for a tensor that is not bound, in code that never runs.
struct NullTensorBindingToken {
    NullTensorBindingToken() = delete;
};
}  // namespace tensor_accessor
