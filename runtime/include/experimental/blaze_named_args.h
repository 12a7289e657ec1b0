#pragma once

#include "experimental/blaze_rt_arg.h"
#include "experimental/kernel_args.h"

namespace blaze_rt_args {
template <auto arg, class T = uint32_t> TTC_INLINE T get(uint32_t element = 0) {
    return arg.dispatch == Dispatch::COMMON ? get_common_arg_val<T>(arg.index + element) : get_arg_val<T>(arg.index + element);
}
}  // namespace blaze_rt_args
