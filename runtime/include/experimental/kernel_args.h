// get_arg(args::name), for the names that the host generates.
#pragma once

#ifdef COMPILE_FOR_TRISC
#include "api/compute/common.h"
#endif
#include "ttc/kernel.h"

#define TT_KERNEL static FORCE_INLINE

namespace experimental {
template <class T> struct RtaArg { uint32_t byte_offset; };
template <class T> struct CrtaArg { uint32_t byte_offset; };
template <class T> struct CtaVal { T value; };

template <class T> TTC_INLINE T get_arg(RtaArg<T> arg) { return get_arg_val<T>(arg.byte_offset / 4); }
template <class T> TTC_INLINE T get_arg(CrtaArg<T> arg) { return get_common_arg_val<T>(arg.byte_offset / 4); }
template <class T> constexpr TTC_INLINE T get_arg(CtaVal<T> arg) { return arg.value; }
}  // namespace experimental
