#pragma once

#include_next "api/compute/copy_dest_values.h"

#ifdef TTC_HOSTED
namespace ckernel {
TTC_INLINE void copy_dest_values(uint32_t from, uint32_t to) { copy_dest_values<DataFormat::Float32>(from, to); }
}
#endif
