#pragma once

#include <cstddef>

extern "C" {
void* memcpy(void* to, const void* from, size_t size);
void* memmove(void* to, const void* from, size_t size);
void* memset(void* to, int value, size_t size);
}
namespace std { using ::memcpy, ::memmove, ::memset; }
