void kernel_main() {
    Table table;
    Sender sender(table.next());
    sender.greet(table);
    for (uint32_t phase = 0; phase < PHASES; ++phase) {
        with_packets(0, [&](auto packets) { sender.send(packets, table, FIRST_ARG); });
        sender.have_sent(table, phase);
    }
    sender.close();
}
