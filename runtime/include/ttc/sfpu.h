// What the SFPU's headers share. Most of them are generated: see runtime/headers.py.
#pragma once

#include "api/compute/common.h"

namespace ckernel {
enum class ReciprocalApproxMode { Default, Precise, Approximate };
enum class RoundingMode : uint8_t { None, Trunc, Floor };
}  // namespace ckernel

namespace ttc {

#ifdef ARCH_BLACKHOLE
constexpr bool is_wormhole = false;
#else
constexpr bool is_wormhole = true;
#endif

// Each of these says how the next call differs.
void sfpu_from_pack() TTC_NATIVE(sfpu_from_pack);
void sfpu_on_face(uint32_t face, uint32_t steps) TTC_NATIVE(sfpu_on_face);
// The scalars of the last init.
void sfpu_constants(uint32_t first, uint32_t second = 0) TTC_NATIVE(sfpu_constants);

// Wormhole has no instruction that estimates a reciprocal. Its coarse form is the first option, and saves no time.
TTC_INLINE constexpr uint32_t recip_options(ReciprocalApproxMode mode, uint32_t approximate) {
    return (is_wormhole ? 1 : approximate) * (mode == ReciprocalApproxMode::Default ? APPROX : mode == ReciprocalApproxMode::Approximate);
}

// A face takes 8 steps, so 32 from the first face cover the tile.
template <int steps> TTC_INLINE VectorMode faces_after(VectorMode mode) {
    if (steps == 8) return mode;
    if (steps != 32 || mode != VectorMode::None) unsupported("exp_tile with other than 8 iterations, or 32 and VectorMode::None");
    return VectorMode::RC;
}

template <uint32_t factor> TTC_INLINE void set_exp_factor() {
#ifdef TTC_HOSTED
    sfpu_constants(factor);
#else
    static_assert(factor == 0x3F800000, "only a hand-written kernel can scale exp");
#endif
}

// Makes a call as a part of a longer routine, whose init serves for it.
template <class Call> TTC_INLINE void without_init(Call call) {
    for (uint32_t face = 0; face < 4; face++) sfpu_on_face(face, 8), call();
}

}  // namespace ttc

// Kernels name these in branches that they may never take, so they compile, and fault when called.
#define TTC_NOT_MODELLED(name) \
    template <auto..., class... Args> TTC_INLINE void name(Args&&...) { ttc::unsupported(#name); }
