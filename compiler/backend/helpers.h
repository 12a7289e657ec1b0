// Pieces of C++ that a generated kernel carries along when it uses them. Blank lines part them.

template <typename To, typename From> inline To as(From value) { return __builtin_bit_cast(To, value); }

inline uint32_t clamped(int32_t value, int32_t low, int32_t high) {
    return value < low ? low : value > high ? high : value;
}

inline uint32_t floor_div(int32_t value, int32_t by) { return value / by - (value % by < 0); }

inline uint32_t floor_mod(int32_t value, int32_t by) { return value % by + (value % by < 0 ? by : 0); }

// A bf16 is held in a float.
inline float round_bf16(float value) {
    const uint32_t bits = as<uint32_t>(value);
    return as<float>((value != value ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
}

template <typename Int, typename Float> inline Int saturated(Float value, Int low, Int high) {
    return value != value ? 0 : value <= Float(low) ? low : value >= Float(high) ? high : Int(value);
}

template <typename T> inline T maximum(T a, T b) { return a != a || a > b ? a : b; }

template <typename T> inline T minimum(T a, T b) { return a != a || a < b ? a : b; }

// The NoC coordinates of a grid of cores, from the arguments. Those are in L1, which is slow to read.
template <uint32_t kColumns, uint32_t kRows> struct Grid {
    uint32_t x[kColumns], y[kRows];
    explicit Grid(uint32_t first) {
        for (uint32_t i = 0; i < kColumns; ++i) x[i] = get_common_arg_val<uint32_t>(first + i);
        for (uint32_t i = 0; i < kRows; ++i) y[i] = get_common_arg_val<uint32_t>(first + kColumns + i);
    }
};

// Pages dealt out to the L1 of a grid of cores, kShard at a time.
template <uint32_t kPageBytes, uint32_t kShard, uint32_t kColumns, uint32_t kRows> struct L1Pages {
    const Grid<kColumns, kRows>& grid;
    uint32_t base;
    uint64_t get_noc_addr(uint32_t page, uint32_t byte) const {
        const uint32_t shard = page / kShard, line = shard / kColumns, round = line / kRows;
        const uint32_t x = grid.x[shard - line * kColumns], y = grid.y[line - round * kRows];
        return ::get_noc_addr(x, y, base + (round * kShard + page % kShard) * kPageBytes + byte);
    }
};

// Single elements of a tensor. Loads go through a few pages kept in L1. Adjacent stores leave as one
// write, from a place in L1 that is in line with their target modulo 16, as the NoC demands.
template <typename T, typename Pages, uint32_t kPages, uint32_t kLines> struct Cache {
    static constexpr uint32_t kStagingBytes = 1024, kPageBytes = 1024 * sizeof(T);
    const Pages& pages;
    const uint32_t l1;
    uint32_t tags[kLines];
    uint32_t run_page = 0, run_byte = 0, run_start = 0, run_end = 0;
    bool dirty = false;
    Cache(const Pages& pages, uint32_t l1) : pages(pages), l1(l1) {
        for (uint32_t line = 0; line < kLines; ++line) tags[line] = ~0u;
    }
    uint32_t line_of(uint32_t page) const { return l1 + kStagingBytes + page % kLines * kPageBytes; }
    uint32_t line(uint32_t page) {
        if (tags[page % kLines] != page) fetch(page);
        return line_of(page);
    }
    T load(uint32_t page, uint32_t element) { return reinterpret_cast<volatile T*>(line(page))[element]; }
    __attribute__((noinline)) void fetch(uint32_t page) {
        if (page >= kPages) return;
        if (dirty) flush();
        if (tags[page % kLines] != ~0u) noc_async_read_barrier();  // The old page may be being copied.
        noc_async_read(pages.get_noc_addr(page, 0), line_of(page), kPageBytes);
        noc_async_read_barrier();
        tags[page % kLines] = page;
    }
    void store(uint32_t page, uint32_t element, T value) {
        const uint32_t byte = element * sizeof(T);
        if (tags[page % kLines] == page) reinterpret_cast<volatile T*>(line_of(page))[element] = value;
        if (page != run_page || byte != run_byte + run_end - run_start || run_end == kStagingBytes) {
            send(page, byte);
        }
        *reinterpret_cast<volatile T*>(l1 + run_end) = value;
        run_end += sizeof(T);
        dirty = true;
    }
    __attribute__((noinline)) void send(uint32_t next_page, uint32_t next_byte) {
        if (run_end > run_start) {
            noc_async_write(l1 + run_start, pages.get_noc_addr(run_page, run_byte), run_end - run_start);
        }
        run_start = (run_end + 15) / 16 * 16;
        if (run_start == kStagingBytes) {
            noc_async_writes_flushed();
            run_start = 0;
        }
        run_page = next_page, run_byte = next_byte, run_end = run_start += next_byte % 16;
    }
    void flush() {
        send(0, 0);
        noc_async_write_barrier();
        dirty = false;
    }
};
