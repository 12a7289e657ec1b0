// Prints whole pages and tiles.
#pragma once

#include "api/debug/dprint_tile.h"

TTC_INLINE void print_cb_details([[maybe_unused]] uint32_t cb) {
#define TTC_FIELD(name) uint32_t(get_local_cb_interface(cb).fifo_##name)
    DPRINT("cb_id {}: {{ size: {}, limit: {}, page_size: {}, num_pages: {}, rd_ptr: {}, wr_ptr: {} }}\n", cb, TTC_FIELD(size),
           TTC_FIELD(limit), TTC_FIELD(page_size), TTC_FIELD(num_pages), TTC_FIELD(rd_ptr), TTC_FIELD(wr_ptr));
#undef TTC_FIELD
}

#ifdef COMPILE_FOR_TRISC
namespace tt::compute::common {
inline void print_tile_rows(uint32_t cb, uint32_t tile, bool untilized = false, uint16_t first_row = 0, uint16_t end_row = 32,
                            uint8_t first_column = 0, uint8_t end_column = 32) {
    for (uint8_t row = first_row; row < end_row; row++)
        DPRINT("{}: {}\n", row, TSLICE(cb, tile, {row, uint8_t(row + 1), 1, first_column, end_column, 1}, false, untilized));
}
inline void print_full_tile(uint32_t cb, uint32_t tile = 0, bool untilized = false) { print_tile_rows(cb, tile, untilized); }
}  // namespace tt::compute::common
#else
namespace tt::data_movement::common {
#define TTC_PRINT_PAGES(name, Stored, Shown, format)                                                     \
    inline void name(uint32_t address, uint32_t page_elements, uint32_t pages, uint32_t first = 0) {     \
        [[maybe_unused]] auto* elements = reinterpret_cast<volatile Stored*>(address);                   \
        for (uint32_t page = first; page < first + pages; page++) {                                      \
            DPRINT("{}: ", page);                                                                        \
            for (uint32_t i = 0; i < page_elements; i++) DPRINT(format, Shown(elements[page * page_elements + i])); \
            DPRINT("\n");                                                                                \
        }                                                                                                \
    }
TTC_PRINT_PAGES(print_bf16_pages, uint16_t, bf16_t, "{} ")
TTC_PRINT_PAGES(print_f32_pages, float, float, "{} ")
TTC_PRINT_PAGES(print_u8_pages, uint8_t, uint32_t, "0x{:02X} ")
TTC_PRINT_PAGES(print_u16_pages, uint16_t, uint32_t, "{} ")
TTC_PRINT_PAGES(print_u32_pages, uint32_t, uint32_t, "{} ")
#undef TTC_PRINT_PAGES
}  // namespace tt::data_movement::common
#endif
