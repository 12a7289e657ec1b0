using namespace tt::tt_fabric;

// A route is the first hop, and above it the number of chips. With none, the packet stays on this chip.
struct Sender {
    WorkerToFabricEdmSender link{};
    volatile PACKET_HEADER_TYPE* headers;
    bool is_connected;

    FORCE_INLINE explicit Sender(size_t connection_at) : is_connected(connection_at > 0) {
        if (is_connected) {
            link = WorkerToFabricEdmSender::build_from_args<ProgrammableCoreType::TENSIX>(connection_at);
            link.open();
        }
        headers = PacketHeaderPool::allocate_header(HEADERS);
    }

    FORCE_INLINE void close() {
        noc_async_write_barrier();
        if (is_connected) link.close();
    }

    FORCE_INLINE void signal(Table& table, uint64_t semaphore, bool flush) {
        for (uint32_t routes = table.next(); routes > 0; --routes) {
            const uint32_t route = table.next();
            linear::experimental::fabric_multicast_noc_unicast_atomic_inc(
                &link, headers, NocUnicastAtomicIncCommandHeader{semaphore, 1, flush}, route & 0xFF, route >> 8);
            noc_async_writes_flushed();
        }
    }

    // Tells those that send to this chip that it has started, and waits to hear that of its receivers.
    FORCE_INLINE void greet(Table& table) {
        const uint32_t chip = table.next(), opposite_x = noc_x_of(table.next()), opposite_y = noc_y_of(table.next());
        signal(table, safe_get_noc_addr(opposite_x, opposite_y, global_semaphore(HAS_STARTED + chip), 0), false);
        for (uint32_t receivers = table.next(); receivers > 0; --receivers) wait_and_reset(global_semaphore(HAS_STARTED + table.next()), 1);
    }

    FORCE_INLINE void have_sent(Table& table, uint32_t phase) {
        const uint32_t x = noc_x_of(get_absolute_logical_x()), y = noc_y_of(get_absolute_logical_y());
        signal(table, safe_get_noc_addr(x, y, global_semaphore(HAVE_SENT + phase), 0), true);
    }

    template <class P> FORCE_INLINE void send(P, Table& table, uint32_t ends) {
        uint32_t batch = 0;
        auto write = [&](uint32_t slot, const InterleavedAddrGen<true>& pages, Packet packet, uint32_t route) __attribute__((always_inline)) {
            if (slot == 0) {
                cb_wait_front(cb_packets, 1);
                batch = get_read_ptr(cb_packets);
            }
            const uint32_t from = batch + slot * P::PACKET_BYTES;
            if (route == 0) {
                for (uint32_t n = 0; n < packet.chunks; ++n) {
                    noc_async_write(from + n * P::PAGE_BYTES, pages.get_noc_addr(packet.page + n, packet.offset), packet.chunk_bytes);
                }
            } else if (packet.chunks > 1) {
                uint64_t addresses[4];
                const uint16_t sizes[] = {P::PAGE_BYTES, P::PAGE_BYTES, P::PAGE_BYTES};
                for (uint32_t n = 0; n < packet.chunks; ++n) addresses[n] = linear::addrgen_detail::get_noc_address(pages, packet.page + n);
                const NocUnicastScatterCommandHeader command(addresses, sizes, packet.chunks);
                linear::experimental::fabric_multicast_noc_scatter_write(&link, headers + slot, from, packet.bytes, command, route & 0xFF, route >> 8);
            } else {
                const NocUnicastCommandHeader command{linear::addrgen_detail::get_noc_address(pages, packet.page, packet.offset)};
                linear::experimental::fabric_multicast_noc_unicast_write(&link, headers + slot, from, packet.bytes, command, route & 0xFF, route >> 8);
            }
        };
        P::each(table, ends, write, [] {
            noc_async_writes_flushed();
            cb_pop_front(cb_packets, 1);
        });
    }
};
