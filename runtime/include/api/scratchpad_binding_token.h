// What scratch::name is. A common argument holds the address.
#pragma once

#include "internal/llk_metadata.h"

struct ScratchpadBindingToken {
    explicit constexpr ScratchpadBindingToken(uint32_t common_arg, uint32_t bytes, binding_details::LLKMetadata tiles = {})
        : crta_offset_(common_arg), size_in_bytes_(bytes), llk_metadata_(tiles) {}

    uint32_t crta_offset_, size_in_bytes_;
    binding_details::LLKMetadata llk_metadata_;
};
