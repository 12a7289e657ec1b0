void kernel_main() {
    Table table;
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
        with_packets(0, [&](auto packets) { fetch(packets, table, FIRST_ARG); });
        wait_and_reset(global_semaphore(HAVE_SENT + phase), table.next());
    }
}
