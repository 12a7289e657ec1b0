// A pointer into the core's own L1.
#pragma once

#include <compare>

#include "api/lock.h"

template <class T, class Address = uintptr_t> class CoreLocalMem {
public:
    TTC_INLINE CoreLocalMem(Address address) : address_(address) {}
    TTC_INLINE CoreLocalMem(T* pointer) : address_(reinterpret_cast<Address>(pointer)) {}

    TTC_INLINE Address get_address() const { return address_; }
    TTC_INLINE T* get_unsafe_ptr() const { return reinterpret_cast<T*>(address_); }
    TTC_INLINE T* operator->() const { return get_unsafe_ptr(); }
    TTC_INLINE T& operator*() const { return *get_unsafe_ptr(); }
    TTC_INLINE T& operator[](uint32_t index) const { return get_unsafe_ptr()[index]; }
    TTC_INLINE explicit operator bool() const { return address_; }

    TTC_INLINE CoreLocalMem operator+(ptrdiff_t count) const { return Address(address_ + count * sizeof(T)); }
    TTC_INLINE CoreLocalMem operator-(ptrdiff_t count) const { return *this + -count; }
    TTC_INLINE ptrdiff_t operator-(const CoreLocalMem& other) const { return get_unsafe_ptr() - other.get_unsafe_ptr(); }
    TTC_INLINE CoreLocalMem& operator+=(ptrdiff_t count) { return *this = *this + count; }
    TTC_INLINE CoreLocalMem& operator-=(ptrdiff_t count) { return *this += -count; }
    TTC_INLINE CoreLocalMem& operator++() { return *this += 1; }
    TTC_INLINE CoreLocalMem& operator--() { return *this -= 1; }
    TTC_INLINE CoreLocalMem operator++(int) { return ++*this - 1; }
    TTC_INLINE CoreLocalMem operator--(int) { return --*this + 1; }
    auto operator<=>(const CoreLocalMem&) const = default;

    [[nodiscard]] TTC_INLINE auto scoped_lock(size_t) const { return ttc::scope(); }

private:
    Address address_;
};

#ifndef COMPILE_FOR_TRISC
#include "api/dataflow/noc.h"

template <class T, class Address> struct noc_traits_t<CoreLocalMem<T, Address>> : ttc::LocalTraits<CoreLocalMem<T, Address>> {
    static TTC_INLINE uint32_t address(const CoreLocalMem<T, Address>& memory, bool) { return memory.get_address(); }
};
#endif
