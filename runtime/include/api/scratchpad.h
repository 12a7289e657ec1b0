// An array in L1 that belongs to one kernel.
#pragma once

#include "api/core_local_mem.h"
#include "api/scratchpad_binding_token.h"
#include "experimental/kernel_args.h"

template <class T> class Scratchpad {
public:
    using element_type = T;
    using value_type = std::remove_cv_t<T>;
    using size_type = uint32_t;
    using pointer = CoreLocalMem<T>;
    using const_pointer = CoreLocalMem<const T>;
    using iterator = pointer;
    using reference = T&;
    using const_reference = const T&;

    TTC_INLINE explicit Scratchpad(const ScratchpadBindingToken& token)
        : address_(get_common_arg_val<uint32_t>(token.crta_offset_)), bytes_(token.size_in_bytes_),
          format_(DataFormat(token.llk_metadata_.format)) {}

    TTC_INLINE T& operator[](uint32_t index) const {
        ASSERT(index < size());
        return begin()[index];
    }
    TTC_INLINE uint32_t size() const { return bytes_ / sizeof(T); }
    TTC_INLINE uint32_t size_in_bytes() const { return bytes_; }
    TTC_INLINE uint32_t get_base_address() const { return address_; }
    constexpr TTC_INLINE DataFormat get_dataformat() const { return format_; }
    TTC_INLINE pointer local_mem() const { return address_; }
    TTC_INLINE pointer begin() const { return address_; }
    TTC_INLINE pointer end() const { return address_ + bytes_; }
    [[nodiscard]] TTC_INLINE auto scoped_lock(uint32_t first, uint32_t count) const {
        ASSERT(first + count <= size());
        return ttc::scope();
    }

private:
    uintptr_t address_;
    uint32_t bytes_;
    DataFormat format_;
};

#ifndef COMPILE_FOR_TRISC
template <class T> struct noc_traits_t<Scratchpad<T>> : ttc::LocalTraits<Scratchpad<T>> {
    static TTC_INLINE uint32_t address(const Scratchpad<T>& memory, bool) { return memory.get_base_address(); }
};
template <class T> inline constexpr bool is_scratchpad_v<Scratchpad<T>> = true;
#endif
