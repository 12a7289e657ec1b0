// The format and the shape of the tiles behind a binding.
#pragma once

#include <cstdint>

namespace binding_details {
struct LLKMetadata {
    static constexpr uint8_t kNoFormat = 0xFF;
    uint8_t format = kNoFormat, face_r_dim = 16, face_c_dim = 16, num_faces_r_dim = 2, num_faces_c_dim = 2;
};
}  // namespace binding_details
