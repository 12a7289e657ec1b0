// DPRINT("{}", TileSlice(cb, tile, range)) prints part of a tile of a circular buffer.
#pragma once

#include "api/debug/dprint.h"
#include "internal/circular_buffer_interface.h"
#include "ttc/descriptors.h"

// As NumPy's [h0:h1:hs, w0:w1:ws].
struct SliceRange {
    uint8_t h0, h1, hs, w0, w1, ws;
    static SliceRange hw0_32_16() { return {0, 32, 16, 0, 32, 16}; }
    static SliceRange hw0_32_8() { return {0, 32, 8, 0, 32, 8}; }
    static SliceRange hw0_32_4() { return {0, 32, 4, 0, 32, 4}; }
    static SliceRange h0_w0_32() { return {0, 1, 1, 0, 32, 1}; }
    static SliceRange h0_32_w0() { return {0, 32, 1, 0, 1, 1}; }
    static SliceRange h0_32_w1() { return {0, 32, 1, 1, 2, 1}; }
    static SliceRange hw041() { return {0, 4, 1, 0, 4, 1}; }
};

constexpr bool TSLICE_RD_PTR = true, TSLICE_WR_PTR = false, TSLICE_INPUT_CB = true, TSLICE_OUTPUT_CB = false;

namespace ttc {
void print_slice(uint32_t address, uint32_t format, const SliceRange& range, bool lines, bool untilized) TTC_NATIVE(print_slice);
}

template <int = 64> class TileSlice {
public:
#ifdef COMPILE_FOR_TRISC
    TTC_INLINE TileSlice(uint8_t cb, int tile, const SliceRange& range, bool lines = true, bool untilized = true)
        : TileSlice(get_local_cb_interface(cb).fifo_rd_ptr, range, cb, tile, lines, untilized) {}
#else
    // By default a reader shows what it is about to push, and a writer what it has waited for.
    TTC_INLINE TileSlice(uint8_t cb, int tile, const SliceRange& range, bool, bool at_read_pointer = IS_WRITER, bool lines = true,
                         bool untilized = true)
        : TileSlice(at_read_pointer ? get_read_ptr(cb) : get_write_ptr(cb), range, cb, tile, lines, untilized) {}
#endif
    TTC_INLINE void print() const { ttc::print_slice(address_, uint32_t(format_), range_, lines_, untilized_); }

private:
#ifdef COMPILE_FOR_BRISC
    static constexpr bool IS_WRITER = true;
#else
    static constexpr bool IS_WRITER = false;
#endif
    TTC_INLINE TileSlice(uint32_t pointer, const SliceRange& range, uint8_t cb, int tile, bool lines, bool untilized)
        : address_((pointer << cb_addr_shift) + tile * get_tile_size(cb)), format_(get_dataformat(cb)), range_(range), lines_(lines),
          untilized_(untilized) {}

    uint32_t address_;
    DataFormat format_;
    SliceRange range_;
    bool lines_, untilized_;
};
using TSLICE = TileSlice<>;
