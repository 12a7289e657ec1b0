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

// libm sets errno. libc's own comes with stdio and malloc, which take 1.7 KB of static data.
extern "C" __attribute__((used)) inline int* __errno() {
    static int number;
    return &number;
}

// The high 64 bits, less at most 2.
inline uint64_t high_product(uint64_t a, uint64_t b) {
    return (a >> 32) * (b >> 32) + ((a >> 32) * uint32_t(b) >> 32) + (uint32_t(a) * (b >> 32) >> 32);
}

// sin r / r if `odd`, else cos r, with 63 bits after the point. `square` is r * r, with 64.
inline uint64_t taylor(uint64_t square, bool odd) {
    static constexpr struct InverseFactorials {
        uint64_t of[20] = {1ull << 63};
        constexpr InverseFactorials() {
            for (uint32_t n = 1; n < 20; ++n) of[n] = of[n - 1] / n;
        }
    } kTerms;
    uint64_t sum = 0;
    for (int32_t n = 18 + odd; n >= 0; n -= 2) sum = kTerms.of[n] - high_product(square, sum);
    return sum;
}

// The sine (0), cosine (1) or tangent (2), in fixed point, to within 0.51 units in the last place.
// libm's need 2 KB of tables and stack, which is all that a processor of Wormhole has.
__attribute__((noinline)) inline double trigonometric(double x, uint32_t function) {
    static constexpr uint32_t kTwoOverPi[] = {  // Three words lie before the point.
        0, 0, 0, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab,
        0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e,
        0xe88235f5, 0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639, 0x835339f4, 0x9c845f8b,
        0xbdf9283b, 0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f, 0x6d367ecf, 0x27cb09b7,
        0x4f463f66, 0x9e5fea2d, 0x7527bac7, 0xebe5f17b, 0x3d0739f7, 0x8a5292ea, 0x6bfb5fb1,
        0x1f8d5d08, 0x56033046, 0xfc7b6bab,
    };
    const uint64_t bits = as<uint64_t>(x), mantissa = (bits << 12 >> 12) | 1ull << 52;
    const uint32_t exponent = bits >> 52 & 0x7FF;
    if (exponent == 0x7FF) return as<double>(bits | 1ull << 51);
    if (exponent < 1023 - 27) return function == 1 ? 1.0 : x;
    // Payne and Hanek's reduction: earlier bits of 2 / pi add only whole turns to the product.
    const uint32_t first = exponent - 981;
    uint32_t turns[6];
    uint64_t carry = 0;
    for (int32_t i = 5; i >= 0; --i) {
        const uint32_t* at = kTwoOverPi + first / 32 + i;
        const uint64_t word = (uint64_t(at[0]) << 32 | at[1]) << first % 32 >> 32;
        const uint64_t low = word * uint32_t(mantissa) + uint32_t(carry);
        turns[i] = low;
        carry = (carry >> 32) + (low >> 32) + word * (mantissa >> 32);
    }
    // |x| is `quadrant` right angles plus r, or minus r if `before`, and r is angle / 2^(64 + scale).
    const bool before = turns[0] >> 29 & 1;
    const uint32_t quadrant = (turns[0] >> 30) + before + (function == 1);
    uint64_t angle = uint64_t(turns[0]) << 34 | uint64_t(turns[1]) << 2 | turns[2] >> 30;
    uint64_t rest = uint64_t(turns[2]) << 34 | uint64_t(turns[3]) << 2 | turns[4] >> 30;
    if (before) angle = ~angle, rest = ~rest;
    int32_t scale = -1;
    for (; scale < 0 || !(angle >> 63); ++scale, rest <<= 1) angle = angle << 1 | rest >> 63;
    angle = high_product(angle, 0xc90fdaa22168c235ull);  // pi / 4
    const uint64_t square = scale < 32 ? high_product(angle, angle) >> 2 * scale : 0;
    const bool odd = quadrant & 1;
    // The result is value / 2^power.
    uint64_t value = odd ? taylor(square, false) : high_product(angle, taylor(square, true));
    int32_t power = odd ? 63 : 63 + scale;
    bool negative = (before && !odd) != bool(quadrant & 2);
    if (function == 2) {
        // Long division. Neither operand is above 2^63.
        uint64_t by = odd ? high_product(angle, taylor(square, true)) : taylor(square, false);
        uint64_t remainder = value;
        for (power = odd ? -1 - scale : scale - 1; remainder / 2 >= by; --power) by <<= 1;
        for (value = 0; !(value >> 63); ++power, remainder <<= 1) {
            value = value << 1 | (remainder >= by);
            if (value & 1) remainder -= by;
        }
        negative = before != odd;
    }
    negative ^= function != 1 && bits >> 63;
    return as<double>((as<uint64_t>(double(value)) - (uint64_t(power) << 52)) | uint64_t(negative) << 63);
}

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

// Rows of kAcross tiles, of which each core of a grid holds a block of kHeight x kWidth.
template <uint32_t kPageBytes, uint32_t kAcross, uint32_t kHeight, uint32_t kWidth, uint32_t kColumns, uint32_t kRows> struct L1Blocks {
    const Grid<kColumns, kRows>& grid;
    uint32_t base;
    uint64_t get_noc_addr(uint32_t page, uint32_t byte) const {
        const uint32_t row = page / kAcross, column = page - row * kAcross, y = row / kHeight, x = column / kWidth;
        const uint32_t slot = (row - y * kHeight) * kWidth + column - x * kWidth;
        return ::get_noc_addr(grid.x[x], grid.y[y], base + slot * kPageBytes + byte);
    }
};

// The same for a caller's shards. They lie on lines of kLine cores from (kX, kY): columns if kDown.
template <uint32_t kPageBytes, uint32_t kAcross, uint32_t kHeight, uint32_t kWidth, uint32_t kX, uint32_t kY, uint32_t kLine, bool kDown, uint32_t kColumns, uint32_t kRows> struct L1Shards {
    const Grid<kColumns, kRows>& grid;
    uint32_t base;
    uint64_t get_noc_addr(uint32_t page, uint32_t byte) const {
        const uint32_t row = page / kAcross, column = page % kAcross;
        const uint32_t shard = row / kHeight * ((kAcross + kWidth - 1) / kWidth) + column / kWidth;
        const uint32_t line = shard / kLine, along = shard % kLine, slot = row % kHeight * kWidth + column % kWidth;
        return ::get_noc_addr(grid.x[kX + (kDown ? line : along)], grid.y[kY + (kDown ? along : line)], base + slot * kPageBytes + byte);
    }
};

// A caller's kCount rows, taken as one run of bytes in pages of kPageBytes. A transfer is cut at
// the end of each row, and stops at the end of the last.
template <typename Pages, uint32_t kPageBytes, uint32_t kRowBytes, uint32_t kCount> struct Rows {
    Pages rows;
    struct Address {
        const Pages& rows;
        uint32_t row, byte;
        template <bool kWrites> void transfer(uint32_t l1, uint32_t size) {
            for (; size && row < kCount; ++row, byte = 0) {
                const uint32_t part = size < kRowBytes - byte ? size : kRowBytes - byte;
                if constexpr (kWrites) noc_async_write(l1, rows.get_noc_addr(row, byte), part);
                else noc_async_read(rows.get_noc_addr(row, byte), l1, part);
                l1 += part, size -= part;
            }
        }
        friend void noc_async_read(Address from, uint32_t l1, uint32_t size) { from.template transfer<false>(l1, size); }
        friend void noc_async_write(uint32_t l1, Address to, uint32_t size) { to.template transfer<true>(l1, size); }
    };
    Address get_noc_addr(uint32_t page, uint32_t byte) const {
        return {rows, (page * kPageBytes + byte) / kRowBytes, (page * kPageBytes + byte) % kRowBytes};
    }
};

// Single elements of a tensor. Loads go through a few lines of kSpan elements, kept in L1. Adjacent
// stores leave as one write, from a place in L1 that is in line with their target modulo 16, as the
// NoC demands.
template <typename T, typename Pages, uint32_t kPages, uint32_t kLines, uint32_t kSpan> struct Cache {
    static constexpr uint32_t kStagingBytes = 1024, kLineBytes = kSpan * sizeof(T), kParts = 1024 / kSpan;
    const Pages& pages;
    const uint32_t l1;
    uint32_t tags[kLines];
    uint32_t run_page = 0, run_byte = 0, run_start = 0, run_end = 0;
    bool dirty = false;
    Cache(const Pages& pages, uint32_t l1) : pages(pages), l1(l1) {
        for (uint32_t line = 0; line < kLines; ++line) tags[line] = ~0u;
    }
    static uint32_t tag_of(uint32_t page, uint32_t element) {
        return kParts == 1 ? page : page * kParts + element / kSpan;
    }
    uint32_t line_of(uint32_t tag) const { return l1 + kStagingBytes + tag % kLines * kLineBytes; }
    volatile T& at(uint32_t line, uint32_t element) {
        return reinterpret_cast<volatile T*>(line)[kParts == 1 ? element : element % kSpan];
    }
    uint32_t line(uint32_t page, uint32_t element = 0) {
        const uint32_t tag = tag_of(page, element);
        if (tags[tag % kLines] != tag) fetch(tag);
        return line_of(tag);
    }
    uint32_t address(uint32_t page, uint32_t element = 0) {
        return line(page, element) + (kParts == 1 ? element : element % kSpan) * sizeof(T);
    }
    T load(uint32_t page, uint32_t element) { return at(line(page, element), element); }
    __attribute__((noinline)) void fetch(uint32_t tag) {
        if (tag >= kPages * kParts) return;
        if (dirty) flush();
        if (tags[tag % kLines] != ~0u) noc_async_read_barrier();  // The old line may be being copied.
        noc_async_read(pages.get_noc_addr(tag / kParts, tag % kParts * kLineBytes), line_of(tag), kLineBytes);
        noc_async_read_barrier();
        tags[tag % kLines] = tag;
    }
    void store(uint32_t page, uint32_t element, T value) {
        const uint32_t byte = element * sizeof(T), tag = tag_of(page, element);
        if (tags[tag % kLines] == tag) at(line_of(tag), element) = value;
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

// The vendor's GCC keeps SFPU instructions that a basic block repeats, such as an init's, in the
// replay buffer, even across calls that overwrite it. This ends the block, and adds no instruction.
[[gnu::always_inline]] inline void end_basic_block() {
#ifndef __clang__
    asm goto("" : : : : next);
next:;
#endif
}

// As tile_regs_wait, for a pack thread that issues SFPU calls. It must hold its settings back too,
// and then point the SFPU at the half of DST that it will pack.
[[gnu::always_inline]] inline void tile_regs_wait_for_sfpu() {
    PACK(TTI_SEMWAIT(p_stall::STALL_TDMA | p_stall::STALL_CFG, semaphore::t6_sem(semaphore::MATH_PACK), p_stall::STALL_ON_ZERO));
    PACK(TT_SETC16(DEST_TARGET_REG_CFG_MATH_Offset_ADDR32, ckernel::packer::get_packer_dest_offset()));
}
