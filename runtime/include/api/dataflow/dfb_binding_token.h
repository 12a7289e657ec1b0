// What dfb::name is: the index of a dataflow buffer.
#pragma once

#include "internal/llk_metadata.h"

namespace dfb {
enum AccessPattern : uint8_t { STRIDED, ALL, BLOCKED, UNKNOWN };
}

template <dfb::AccessPattern producer = dfb::UNKNOWN, dfb::AccessPattern consumer = dfb::UNKNOWN> struct DFBBindingToken {
    explicit constexpr DFBBindingToken(uint16_t id, binding_details::LLKMetadata tiles = {}) : id_(id), llk_metadata_(tiles) {}
    constexpr operator uint32_t() const { return id_; }

    uint16_t id_;
    binding_details::LLKMetadata llk_metadata_;
};
