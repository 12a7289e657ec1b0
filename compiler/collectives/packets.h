// The common arguments start with the workers' columns and rows, and end with these two.
constexpr uint32_t FIRST_ARG = GRID_COLUMNS + GRID_ROWS, SEMAPHORES_ARG = FIRST_ARG + ARGS, SCRATCH_ARG = SEMAPHORES_ARG + 1;
// Among the global semaphores, each phase counts the chips that have sent all, and each chip has a
// word to say that it has started. A shared count would confuse this collective with the next.
// They are 16 bytes apart, as TT-NN's own are: ttsim adds to no other word.
constexpr uint32_t HAVE_SENT = 0, HAS_STARTED = 2;
constexpr uint32_t cb_packets = 0;

struct Table {
    uint32_t at = 0;
    FORCE_INLINE uint32_t next() { return get_arg_val<uint32_t>(at++); }
};

FORCE_INLINE uint32_t global_semaphore(uint32_t number) { return get_common_arg_val<uint32_t>(SEMAPHORES_ARG) + 16 * number; }
FORCE_INLINE uint32_t noc_x_of(uint32_t x) { return get_common_arg_val<uint32_t>(x); }
FORCE_INLINE uint32_t noc_y_of(uint32_t y) { return get_common_arg_val<uint32_t>(GRID_COLUMNS + y); }
FORCE_INLINE volatile tt_l1_ptr uint32_t* word_at(uint32_t address) { return reinterpret_cast<volatile tt_l1_ptr uint32_t*>(address); }

FORCE_INLINE void wait_and_reset(uint32_t address, uint32_t value) {
    noc_semaphore_wait(word_at(address), value);
    noc_semaphore_set(word_at(address), 0);
}

// A scatter write has a chunk for each of its pages.
struct Packet {
    uint32_t page, offset, bytes, chunks, chunk_bytes;
};

// Unless packets are scattered, they are cut from a piece's pages in one bank, which follow each
// other there. They are numbered across the banks first, and the last of a bank may be empty.
template <uint32_t kPages, uint32_t kPageBytes, uint32_t kPacketBytes, bool kScatters, uint32_t kBatch> struct Packets {
    static constexpr uint32_t PAGE_BYTES = kPageBytes, PACKET_BYTES = kPacketBytes;
    static constexpr uint32_t BANKS = kScatters ? 1 : kPages < NUM_DRAM_BANKS ? kPages : NUM_DRAM_BANKS;
    static constexpr uint32_t ROWS = (kPages + BANKS - 1) / BANKS, FULL_BANKS = kPages - (ROWS - 1) * BANKS;
    static constexpr uint32_t COUNT = (ROWS * PAGE_BYTES + PACKET_BYTES - 1) / PACKET_BYTES * BANKS;

    static FORCE_INLINE Packet at(uint32_t number) {
        const uint32_t bank = number % BANKS, offset = number / BANKS * PACKET_BYTES;
        const uint32_t end = (bank < FULL_BANKS ? ROWS : ROWS - 1) * PAGE_BYTES;
        const uint32_t left = offset < end ? end - offset : 0, bytes = left < PACKET_BYTES ? left : PACKET_BYTES;
        return kScatters ? Packet{offset / PAGE_BYTES, 0, bytes, bytes / PAGE_BYTES, PAGE_BYTES} : Packet{bank, offset, bytes, 1, bytes};
    }

    // A row of the table takes every so many packets of a piece. The common arguments from `ends`
    // on are the source and the output.
    template <class Move, class Finish> static FORCE_INLINE void each(Table& table, uint32_t ends, Move move, Finish finish) {
        uint32_t slot = 0;
        for (uint32_t rows = table.next(); rows > 0; --rows) {
            const uint32_t tensor = table.next(), first_page = table.next(), share = table.next(), route = table.next();
            const InterleavedAddrGen<true> pages{get_common_arg_val<uint32_t>(tensor < 2 ? ends + tensor : SCRATCH_ARG), PAGE_BYTES};
            for (uint32_t number = share & 0xFFFF; number < COUNT; number += share >> 16) {
                Packet packet = at(number);
                if (packet.bytes == 0) continue;
                packet.page += first_page;
                move(slot, pages, packet, route);
                if (++slot == kBatch) {
                    finish();
                    slot = 0;
                }
            }
        }
        if (slot > 0) finish();
    }
};
