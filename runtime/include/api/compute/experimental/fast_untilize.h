#pragma once

#include "api/compute/pack_untilize.h"

namespace ckernel {

template <uint32_t width, TTC_WIDTH> TTC_INLINE void fast_untilize_init(uint32_t in, uint32_t out, TTC_LINE) { pack_untilize_init(in, out); }
template <uint32_t width, TTC_WIDTH> TTC_INLINE void fast_untilize_init_skip_remap(uint32_t in, uint32_t out, TTC_LINE) {
    pack_untilize_init(in, out);
}
template <uint32_t width, TTC_WIDTH>
TTC_INLINE void fast_untilize_block(uint32_t in, uint32_t out, [[maybe_unused]] uint32_t in_tile = 0, [[maybe_unused]] uint32_t out_tile = 0) {
#ifdef ARCH_BLACKHOLE
    constexpr uint32_t step = 4;
    if constexpr (width > 1) {
        for (uint32_t done = 0; done < width; done += step)
            native::untilize(in, in_tile + done, std::min(step, width - done), out, width, done, out_tile);
        return;
    }
#endif
    pack_untilize_block<width>(in, 1, out);
}
template <uint32_t width, TTC_WIDTH> TTC_INLINE void fast_untilize_uninit(uint32_t out) { pack_untilize_uninit(out); }

}  // namespace ckernel
