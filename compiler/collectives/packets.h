// The common arguments: the source, the output, the workers' columns and rows, and then these two.
constexpr uint32_t SEMAPHORES_ARG = 2 + GRID_COLUMNS + GRID_ROWS, SCRATCH_ARG = SEMAPHORES_ARG + 1;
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
FORCE_INLINE uint32_t noc_x_of(uint32_t x) { return get_common_arg_val<uint32_t>(2 + x); }
FORCE_INLINE uint32_t noc_y_of(uint32_t y) { return get_common_arg_val<uint32_t>(2 + GRID_COLUMNS + y); }

FORCE_INLINE void wait_and_reset(uint32_t address, uint32_t value) {
    auto* semaphore = reinterpret_cast<volatile tt_l1_ptr uint32_t*>(address);
    noc_semaphore_wait(semaphore, value);
    noc_semaphore_set(semaphore, 0);
}

struct Packet {
    uint32_t page, offset, bytes;
    // A scatter write has a chunk for each of its pages.
    FORCE_INLINE uint32_t chunk_bytes() const { return SCATTERS ? PAGE_BYTES : bytes; }
    FORCE_INLINE uint32_t chunks() const { return SCATTERS ? bytes / PAGE_BYTES : 1; }
};

// Unless packets are scattered, they are cut from a piece's pages in one bank, which follow each
// other there. They are numbered across the banks first, and the last of a bank may be empty.
constexpr uint32_t BANKS = SCATTERS ? 1 : PIECE_PAGES < NUM_DRAM_BANKS ? PIECE_PAGES : NUM_DRAM_BANKS;
constexpr uint32_t ROWS = (PIECE_PAGES + BANKS - 1) / BANKS, FULL_BANKS = PIECE_PAGES - (ROWS - 1) * BANKS;
constexpr uint32_t PACKETS = (ROWS * PAGE_BYTES + PACKET_BYTES - 1) / PACKET_BYTES * BANKS;

FORCE_INLINE Packet packet_at(uint32_t number) {
    const uint32_t bank = number % BANKS, offset = number / BANKS * PACKET_BYTES;
    const uint32_t end = (bank < FULL_BANKS ? ROWS : ROWS - 1) * PAGE_BYTES;
    const uint32_t left = offset < end ? end - offset : 0, bytes = left < PACKET_BYTES ? left : PACKET_BYTES;
    return SCATTERS ? Packet{offset / PAGE_BYTES, 0, bytes} : Packet{bank, offset, bytes};
}

// A row of the table takes every so many packets of a piece.
template <class Move, class Finish> FORCE_INLINE void each_packet(Table& table, Move move, Finish finish) {
    uint32_t slot = 0;
    for (uint32_t rows = table.next(); rows > 0; --rows) {
        const uint32_t tensor = table.next(), first_page = table.next(), share = table.next(), route = table.next();
        const InterleavedAddrGen<true> pages{get_common_arg_val<uint32_t>(tensor < 2 ? tensor : SCRATCH_ARG), PAGE_BYTES};
        for (uint32_t number = share & 0xFFFF; number < PACKETS; number += share >> 16) {
            Packet packet = packet_at(number);
            if (packet.bytes == 0) continue;
            packet.page += first_page;
            move(slot, pages, packet, route);
            if (++slot == BATCH) {
                finish();
                slot = 0;
            }
        }
    }
    if (slot > 0) finish();
}
