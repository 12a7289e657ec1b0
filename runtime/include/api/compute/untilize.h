// Deprecated in Metalium, where the unpacker makes the rows.
#pragma once

#include "api/compute/pack_untilize.h"

namespace ckernel {

template <TTC_WIDTH> TTC_INLINE void untilize_init(uint32_t in, TTC_LINE) { copy_init(in); }
template <uint32_t tiles = 1, TTC_WIDTH> TTC_INLINE void untilize_block(uint32_t in, uint32_t width, uint32_t out) {
    constexpr uint32_t after_what_is_packed = ~0u;
    native::pack_rows_init(out);
    for (uint32_t first = 0; first < width; first += tiles) native::untilize(in, first, tiles, out, width, first, after_what_is_packed);
    pack_init(out);
}
TTC_INLINE void untilize_uninit(uint32_t) {}

}  // namespace ckernel
