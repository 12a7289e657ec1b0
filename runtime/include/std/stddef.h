#pragma once

using size_t = __SIZE_TYPE__;
using ptrdiff_t = __PTRDIFF_TYPE__;
namespace std { using ::size_t, ::ptrdiff_t; }
#define NULL nullptr
#define offsetof __builtin_offsetof
