// A string that can be a template's argument.
#pragma once

#include <cstddef>

namespace internal {
inline constexpr size_t MAX_TEMPLATE_STRING_LEN = 64;

struct TemplateString {
    template <size_t size> constexpr TemplateString(const char (&text)[size]) : length(size) {
        static_assert(size <= MAX_TEMPLATE_STRING_LEN + 1, "a binding's name has at most 64 characters");
        for (size_t i = 0; i < size; i++) value[i] = text[i];
    }
    constexpr bool operator==(const TemplateString&) const = default;

    char value[MAX_TEMPLATE_STRING_LEN + 1] = {};
    size_t length;
};
}  // namespace internal
