#pragma once

#include "internal/dataflow/buffer.h"

class CircularBuffer : public ttc::Buffer {
public:
    enum class AddrSelector { WRITE_PTR, READ_PTR };

    using Buffer::Buffer;
    constexpr TTC_INLINE uint32_t get_cb_id() const { return id_; }
    [[nodiscard]] TTC_INLINE auto scoped_lock() { return ttc::scope(); }
};

#ifndef COMPILE_FOR_TRISC
template <> struct noc_traits_t<CircularBuffer> : ttc::BufferTraits<CircularBuffer> {};

// A buffer at one of its pointers, whichever way the data goes.
template <CircularBuffer::AddrSelector pointer> struct CircularBufferView {
    constexpr TTC_INLINE explicit CircularBufferView(const CircularBuffer& buffer) : cb(buffer) {}
    const CircularBuffer& cb;
};
template <CircularBuffer::AddrSelector pointer> constexpr TTC_INLINE auto use(const CircularBuffer& buffer) {
    return CircularBufferView<pointer>(buffer);
}

template <CircularBuffer::AddrSelector pointer>
struct noc_traits_t<CircularBufferView<pointer>> : ttc::LocalTraits<CircularBufferView<pointer>> {
    static TTC_INLINE uint32_t address(const CircularBufferView<pointer>& view, bool) {
        return noc_traits_t<CircularBuffer>::address(view.cb, pointer == CircularBuffer::AddrSelector::WRITE_PTR);
    }
};
#endif
