// The names of circular buffers.
#pragma once

#include <cstdint>

namespace tt {
#define TTC_TEN(tens) c_##tens##0, c_##tens##1, c_##tens##2, c_##tens##3, c_##tens##4, \
                      c_##tens##5, c_##tens##6, c_##tens##7, c_##tens##8, c_##tens##9
enum CBIndex : uint8_t { TTC_TEN(), TTC_TEN(1), TTC_TEN(2), TTC_TEN(3), TTC_TEN(4), TTC_TEN(5), c_60, c_61, c_62, c_63 };
#undef TTC_TEN
#ifdef TTC_HOSTED
#define TTC_EIGHT(name) name##0, name##1, name##2, name##3, name##4, name##5, name##6, name##7
enum CB : uint8_t { TTC_EIGHT(c_in), TTC_EIGHT(dataflow), TTC_EIGHT(c_out), TTC_EIGHT(c_intermed) };
#undef TTC_EIGHT
#endif
}  // namespace tt
