// Runs a routine that handles one face on each face that a VectorMode names.
#pragma once

#include "api/compute/common.h"

namespace ckernel::native {
void sfpu_on_face(uint32_t face, uint32_t steps) TTC_NATIVE(sfpu_on_face);

// Confines the next SFPU call to the current face, and to `steps` of its 8. Returns that face's slot.
TTC_INLINE uint32_t on_face(uint32_t steps = 8) { return sfpu_on_face(dst_row / 16 % 4, steps), dst_row / 64; }
}  // namespace ckernel::native

template <class Routine, class... Arguments>
TTC_INLINE void _llk_math_eltwise_unary_sfpu_params_(Routine routine, uint32_t dst, VectorMode mode = VectorMode::RC, Arguments... arguments) {
    constexpr uint32_t face_sets[] = {0b1111, 0b0011, 0b0101, 0b0001};
#pragma unroll
    for (uint32_t face = 0; face < 4; face++)
        if (face_sets[ttc::face_set(mode)] >> face & 1) native::dst_row = 64 * dst + 16 * face, routine(arguments...);
}
template <class Routine, class... Arguments>
TTC_INLINE void _llk_math_eltwise_binary_sfpu_params_(Routine routine, uint32_t in0, uint32_t in1, uint32_t out, VectorMode mode = VectorMode::RC,
                                                      Arguments... arguments) {
    _llk_math_eltwise_unary_sfpu_params_(routine, 0, mode, in0, in1, out, arguments...);
}

// Such a routine has no state that an init must set.
enum class SfpuType { unused, exponential, reciprocal, softplus };
template <SfpuType, TTC_WIDTH> TTC_INLINE void llk_math_eltwise_unary_sfpu_init() {}
#define SFPU_UNARY_INIT_FN(...) void()

#define TTC_UNWRAP(...) __VA_ARGS__
#define SFPU_UNARY_CALL(sync, width, routine, options, ...) \
    _llk_math_eltwise_unary_sfpu_params_(ckernel::sfpu::routine<TTC_UNWRAP options>, __VA_ARGS__)
#define SFPU_BINARY_CALL(sync, width, routine, options, ...) \
    _llk_math_eltwise_binary_sfpu_params_(ckernel::sfpu::routine<TTC_UNWRAP options>, __VA_ARGS__)
