// As in any stage: each core tells the last, which sends the count to those that wait for it.
// Each of those has two corners, its number of cores, and the first and last count that it needs.
FORCE_INLINE void finish(uint32_t count) {
    const uint32_t arrived = get_semaphore(0), finished = get_semaphore(FINISHED);
    if (get_absolute_logical_x() != GRID_COLUMNS - 1) {
        noc_semaphore_inc(get_noc_addr(noc_x_of(GRID_COLUMNS - 1), noc_y_of(GRID_ROWS - 1), arrived), 1);
        return;
    }
    wait_and_reset(arrived, GRID_COLUMNS - 1);
    noc_semaphore_set(word_at(finished), count);
    for (uint32_t at = FIRST_ARG + LISTENERS; at < SEMAPHORES_ARG; at += 7) {
        auto word = [&](uint32_t n) { return get_common_arg_val<uint32_t>(at + n); };
        if (count < word(5) || count > word(6)) continue;
        const uint32_t x = noc_x_of(word(0)), y = noc_y_of(word(1)), far_x = noc_x_of(word(2)), far_y = noc_y_of(word(3));
        if (word(4) == 1) noc_semaphore_set_remote(finished, get_noc_addr(x, y, finished));
        else noc_semaphore_set_multicast(finished, get_noc_multicast_addr(far_x, far_y, x, y, finished), word(4));
    }
}

void kernel_main() {
    Sender sender(get_arg_val<uint32_t>(0));
    Steps steps;
    for (uint32_t step = 0; step < STEPS; ++step) {
        Table table = steps.start(true);
        sender.greet(table);
        with_packets(steps.collective, [&](auto packets) { sender.send(packets, table, steps.ends); });
        sender.have_sent(table, 0);
        wait_and_reset(global_semaphore(HAVE_SENT), table.next());
        noc_async_write_barrier();
        if (step < AWAITED_STEPS) finish(step + 1);
    }
    noc_async_atomic_barrier();
    sender.close();
}
