void kernel_main() {
    Table table;
    uint32_t batch = 0;
    for (uint32_t phase = 0; phase < PHASES; ++phase) {
        if (phase > 0) {
            // What this phase sends on has arrived at several workers.
            for (uint32_t workers = table.next(); workers > 0; --workers) {
                const uint32_t x = noc_x_of(table.next()), y = noc_y_of(table.next());
                noc_semaphore_inc(get_noc_addr(x, y, get_semaphore(0)), 1);
            }
            noc_async_atomic_barrier();
            wait_and_reset(get_semaphore(0), table.next());
        }
        auto read = [&](uint32_t slot, const InterleavedAddrGen<true>& pages, Packet packet, uint32_t) {
            if (slot == 0) {
                cb_reserve_back(cb_packets, 1);
                batch = get_write_ptr(cb_packets);
            }
            for (uint32_t n = 0; n < packet.chunks(); ++n) {
                const uint32_t to = batch + slot * PACKET_BYTES + n * PAGE_BYTES;
                noc_async_read(pages.get_noc_addr(packet.page + n, packet.offset), to, packet.chunk_bytes());
            }
        };
        each_packet(table, read, [] {
            noc_async_read_barrier();
            cb_push_back(cb_packets, 1);
        });
        wait_and_reset(global_semaphore(HAVE_SENT + phase), table.next());
    }
}
