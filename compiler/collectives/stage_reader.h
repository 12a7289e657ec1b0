void kernel_main() {
    Steps steps;
    for (uint32_t step = 0; step < STEPS; ++step) {
        Table table = steps.start(false);
        with_packets(steps.collective, [&](auto packets) { fetch(packets, table, steps.ends); });
    }
}
