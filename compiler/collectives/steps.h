// The common arguments have a record for each step: which collective it is, its source and its
// output, and then what the reader and the writer wait for. A wait is a semaphore and a count.
// A core's own arguments start with where its table for each collective is.
struct Steps {
    uint32_t at = FIRST_ARG, collective = 0, ends = 0;

    FORCE_INLINE uint32_t next() { return get_common_arg_val<uint32_t>(at++); }

    FORCE_INLINE Table start(bool is_writer) {
        collective = next();
        ends = at;
        at += 2;
        for (uint32_t kernel = 0; kernel < 2; ++kernel) {
            for (uint32_t waits = next(); waits > 0; --waits) {
                const uint32_t wait = next();
                if (kernel == is_writer) noc_semaphore_wait_min(word_at(get_semaphore(wait >> 16)), wait & 0xFFFF);
            }
        }
        return {get_arg_val<uint32_t>(is_writer + collective)};
    }
};
