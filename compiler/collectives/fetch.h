template <class P> FORCE_INLINE void fetch(P, Table& table, uint32_t ends) {
    uint32_t batch = 0;
    auto read = [&](uint32_t slot, const InterleavedAddrGen<true>& pages, Packet packet, uint32_t) {
        if (slot == 0) {
            cb_reserve_back(cb_packets, 1);
            batch = get_write_ptr(cb_packets);
        }
        for (uint32_t n = 0; n < packet.chunks; ++n) {
            const uint32_t to = batch + slot * P::PACKET_BYTES + n * P::PAGE_BYTES;
            noc_async_read(pages.get_noc_addr(packet.page + n, packet.offset), to, packet.chunk_bytes);
        }
    };
    P::each(table, ends, read, [] {
        noc_async_read_barrier();
        cb_push_back(cb_packets, 1);
    });
}
