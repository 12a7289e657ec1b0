// The types of the vendor's toolchain: there, as here, uint32_t is unsigned long.
#pragma once

#define TTC_INTEGER(bits, type) \
    using int##bits##_t = signed type; \
    using uint##bits##_t = unsigned type; \
    namespace std { using ::int##bits##_t, ::uint##bits##_t; }
TTC_INTEGER(8, char)
TTC_INTEGER(16, short)
TTC_INTEGER(32, long)
TTC_INTEGER(64, long long)
TTC_INTEGER(ptr, int)
#undef TTC_INTEGER

#define INT8_MIN (-128)
#define INT8_MAX 127
#define UINT8_MAX 255
#define INT16_MIN (-32768)
#define INT16_MAX 32767
#define UINT16_MAX 65535
#define INT32_MIN (-INT32_MAX - 1)
#define INT32_MAX 2147483647L
#define UINT32_MAX 4294967295UL
#define INT64_MIN (-INT64_MAX - 1)
#define INT64_MAX 9223372036854775807LL
#define UINT64_MAX 18446744073709551615ULL
#define INT32_C(value) value##L
#define UINT32_C(value) value##UL
#define INT64_C(value) value##LL
#define UINT64_C(value) value##ULL
