// The compile-time arguments as an array, and by name.
#pragma once

#include "ttc/kernel.h"

#ifdef TTC_HOSTED
#include <array>
#include <string_view>

template <class T, class... Values> constexpr std::array<T, sizeof...(Values)> make_array(Values... values) { return {T(values)...}; }
constexpr auto kernel_compile_time_args = make_array<uint32_t>(KERNEL_COMPILE_TIME_ARGS);
template <uint32_t index> constexpr uint32_t get_ct_arg() { return get_compile_time_arg_val(index); }

#ifndef KERNEL_COMPILE_TIME_ARG_MAP
#define TTC_NAMED_ARGS {"", 0}
#else
#define TTC_NAMED_ARGS KERNEL_COMPILE_TIME_ARG_MAP
#endif
constexpr std::pair<std::string_view, uint32_t> named_args_map[] = {TTC_NAMED_ARGS};

constexpr uint32_t get_named_ct_arg(std::string_view name) {
    for (const auto& [known, value] : named_args_map)
        if (known == name) return value;
    ttc::unsupported("a compile-time argument that the kernel was not given");
}
constexpr uint32_t get_named_compile_time_arg_val(std::string_view name) { return get_named_ct_arg(name); }
// GCC searches for a literal as it compiles, wherever it stands. clang has to be told to.
template <size_t size> consteval uint32_t get_named_compile_time_arg_val(const char (&name)[size]) { return get_named_ct_arg(name); }
#endif
