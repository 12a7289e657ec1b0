// NoC addresses: of cores, of banks, and of the pages that are interleaved over banks.
#pragma once

#include "internal/dataflow/commands.h"

namespace ttc {
uint32_t own_x() TTC_LOAD(own_noc_x);
uint32_t own_y() TTC_LOAD(own_noc_y);
template <uint32_t (*get)()> struct OwnCoordinate {
    TTC_INLINE uint8_t operator[](uint32_t) const { return get(); }
};
}  // namespace ttc
constexpr ttc::OwnCoordinate<ttc::own_x> my_x;
constexpr ttc::OwnCoordinate<ttc::own_y> my_y;

TTC_INLINE uint64_t get_noc_addr_helper(uint32_t xy, uint32_t address) { return uint64_t(xy) << 32 | address; }
TTC_INLINE uint64_t get_noc_addr(uint32_t x, uint32_t y, uint32_t address, uint8_t = noc_index) {
    return get_noc_addr_helper(y << 10 | x << 4, address);
}
TTC_INLINE uint64_t get_noc_addr(uint32_t address, uint8_t = noc_index) {
    return get_noc_addr(ttc::own_x(), ttc::own_y(), address);
}
TTC_INLINE uint64_t get_noc_multicast_addr(uint32_t x0, uint32_t y0, uint32_t x1, uint32_t y1, uint32_t address,
                                           uint8_t = noc_index) {
    return get_noc_addr_helper(y0 << 22 | x0 << 16 | y1 << 10 | x1 << 4, address);
}

// TTC_L1_BANKS lists the core of each bank, as `y << 10 | x << 4`. Without it, the cores come row by row.
template <bool DRAM> TTC_INLINE uint64_t get_noc_addr_from_bank_id(uint32_t bank, uint32_t address, uint8_t = noc_index) {
    if constexpr (DRAM) return get_noc_addr(TTC_DRAM_COLUMN, bank, address);
#ifdef TTC_L1_BANKS
    static constexpr uint16_t cores[NUM_L1_BANKS] = {TTC_L1_BANKS};
    return get_noc_addr_helper(cores[bank], address);
#else
    // The workers' coordinates, one to a letter.
    return get_noc_addr(TTC_WORKER_X[bank % TTC_GRID_X], TTC_WORKER_Y[bank / TTC_GRID_X], address);
#endif
}

namespace ttc {
template <bool DRAM> TTC_INLINE uint64_t interleaved(uint32_t base, uint32_t page_size, uint32_t page, uint32_t offset) {
    constexpr uint32_t banks = DRAM ? NUM_DRAM_BANKS : NUM_L1_BANKS, alignment = DRAM ? DRAM_ALIGNMENT : L1_ALIGNMENT;
    uint32_t stride = (page_size + alignment - 1) & -alignment, row = page / banks;
    return get_noc_addr_from_bank_id<DRAM>(page - row * banks, base + row * stride + offset);
}
}  // namespace ttc

template <bool DRAM> struct InterleavedAddrGen {
    static constexpr bool is_dram = DRAM;
    uint32_t bank_base_address;
    const uint32_t page_size;
    TTC_INLINE uint64_t get_noc_addr(uint32_t page, uint32_t offset = 0, uint8_t = noc_index) const {
        return ttc::interleaved<DRAM>(bank_base_address, page_size, page, offset);
    }
};

#ifndef TTC_HOSTED
namespace ttc {
template <class Pages> TTC_INLINE uint32_t page_size_of(const Pages& pages) { return pages.page_size; }
}
#else
template <class T> inline constexpr bool has_get_aligned_page_size_v = requires(T pages) { pages.get_aligned_page_size(); };
template <class T> inline constexpr bool has_page_size_v = requires(T pages) { pages.page_size; };
template <class T> inline constexpr bool has_log_base_2_of_page_size_v = requires(T pages) { pages.log_base_2_of_page_size; };

namespace ttc {
template <class Pages> TTC_INLINE uint32_t page_size_of(const Pages& pages) {
    if constexpr (has_get_aligned_page_size_v<Pages>) return pages.get_aligned_page_size();
    else if constexpr (has_page_size_v<Pages>) return pages.page_size;
    else return 1 << pages.log_base_2_of_page_size;
}
TTC_INLINE bool is_own(uint64_t address) { return address >> 32 == get_noc_addr(0) >> 32; }
}  // namespace ttc

template <bool DRAM> struct InterleavedPow2AddrGen {
    static constexpr bool is_dram = DRAM;
    uint32_t bank_base_address;
    const uint32_t log_base_2_of_page_size;
    TTC_INLINE uint64_t get_noc_addr(uint32_t page, uint32_t offset = 0, uint8_t = noc_index) const {
        return ttc::interleaved<DRAM>(bank_base_address, 1 << log_base_2_of_page_size, page, offset);
    }
};
template <bool DRAM> using InterleavedPow2AddrGenFast = InterleavedPow2AddrGen<DRAM>;

namespace interleaved_addr_gen {
template <bool DRAM> constexpr TTC_INLINE uint32_t get_allocator_alignment() { return DRAM ? DRAM_ALIGNMENT : L1_ALIGNMENT; }
template <bool DRAM> TTC_INLINE uint32_t get_bank_offset_index(uint32_t page) { return page / (DRAM ? NUM_DRAM_BANKS : NUM_L1_BANKS); }
template <bool DRAM> TTC_INLINE uint32_t get_bank_index(uint32_t page, uint32_t row) { return page - row * (DRAM ? NUM_DRAM_BANKS : NUM_L1_BANKS); }
template <bool DRAM> TTC_INLINE uint32_t get_noc_xy(uint32_t bank, uint8_t = noc_index) { return get_noc_addr_from_bank_id<DRAM>(bank, 0) >> 32; }
// Each bank is a node of its own here, so none starts at an offset.
template <bool DRAM> TTC_INLINE uint32_t get_bank_offset(uint32_t) { return 0; }
}  // namespace interleaved_addr_gen

namespace ttc {
template <uint32_t (*get)(uint32_t)> struct BankTable {
    TTC_INLINE uint32_t operator[](uint32_t bank) const { return get(bank); }
};
template <bool DRAM> TTC_INLINE uint32_t bank_xy(uint32_t bank) { return interleaved_addr_gen::get_noc_xy<DRAM>(bank); }
}  // namespace ttc
constexpr ttc::BankTable<ttc::bank_xy<true>> dram_bank_to_noc_xy[NUM_NOCS] = {};
constexpr ttc::BankTable<ttc::bank_xy<false>> l1_bank_to_noc_xy[NUM_NOCS] = {};
constexpr ttc::BankTable<interleaved_addr_gen::get_bank_offset<true>> bank_to_dram_offset;
constexpr ttc::BankTable<interleaved_addr_gen::get_bank_offset<false>> bank_to_l1_offset;
#endif

template <bool DRAM, uint32_t tile_hw = 1024> struct InterleavedAddrGenFast {
    static constexpr bool is_dram = DRAM;
    uint32_t bank_base_address;
    uint32_t page_size;
    DataFormat data_format;
    TTC_INLINE uint64_t get_noc_addr(uint32_t page, uint32_t offset = 0, uint8_t = noc_index) const {
        return ttc::interleaved<DRAM>(bank_base_address, page_size, page, offset);
    }
};

template <class Pages>
TTC_INLINE auto get_noc_addr(uint32_t page, const Pages& pages, uint32_t offset = 0, uint8_t noc = noc_index)
    -> decltype(pages.get_noc_addr(page, offset, noc)) {
    return pages.get_noc_addr(page, offset, noc);
}
