// What every compute call needs: its operands and DST slots, checked, and the clocks of its threads.
#pragma once

#include "machine.h"

namespace ttc {

// The orders of PoolType and ReduceDim in the kernel headers.
enum Pool { SUM, AVG, MAX };
enum Dimension { REDUCE_ROW, REDUCE_COL, REDUCE_SCALAR };

struct Unit {
    Unit(Processor& p, const Import& call)
        : p(p), call(call), core(*p.core), t(core.tensix), config(t.config), timing(p.machine->chip.timing),
          computes(!p.machine->options.timing_only) {
        if (p.role != COMPUTE) p.fault("only a compute kernel can call ", call.name);
        if (!t.started) {
            if (call.name != "compute_kernel_hw_startup") p.hazard(call.name, " comes before compute_kernel_hw_startup");
            t.config = p.kernel->config;
            t.started = true;
        }
        charge(p, call);
    }

    u32 halves() const { return config.full_sync ? 1 : 2; }
    u32 half_of(u64 section) const { return section & (halves() - 1); }
    u32 capacity() const { return p.machine->chip.dst_tiles * (config.dst32 ? 1 : 2) >> !config.full_sync; }
    FpuConfig fpu() const { return {config.phases, config.dst32, p.machine->options.exact}; }
    // f32 reaches the FPU with 11 significant bits, or with 8 if DST is narrow.
    u32 source_mask() const { return config.dst32 ? 0xFFFFE000 : 0xFFFF0000; }

    Tensix::Operand operand(u32 index) const {
        // Settings may name a buffer that is on other cores only, or on none.
        if (p.machine->options.tolerant && index < core.buffer_at.size() && core.buffer_at[index] < 0) return {};
        Format format = p.buffer(index).plan->format;
        bool wide_integer = format == Format::Int32 || format == Format::UInt32;
        bool asked = format == Format::Float32 && config.dst32 && config.unpack_to_dest >> index & 1;
        return {format, wide_integer || asked};
    }

    ShortTile& slot_in(u64 section, u32 index) {
        if (index >= capacity())
            p.fault(call.name, " uses DST slot ", index, ", but DST holds ", capacity(), " tiles of ", config.dst32 ? 32 : 16, " bits");
        u32 half = half_of(section);
        ShortTile& tile = core.dst[half * capacity() + index];
        if (computes && !(t.written[half] >> index & 1)) tile.clear();
        t.written[half] |= 1 << index;
        return tile;
    }

    ShortTile& short_slot(u32 index) {
        if (t.acquired == t.committed) p.fault(call.name, " uses DST outside tile_regs_acquire and tile_regs_commit");
        if (t.packing && t.released == t.committed)
            p.fault(call.name, " follows a pack_tile of the same DST section, but would run before it");
        return slot_in(t.committed, index);
    }

    ShortTile& whole(ShortTile& tile, bool overwrite = false) const {
        if (overwrite || !computes) tile.rows = SIDE;
        tile.lengthen(SIDE);
        return tile;
    }

    ShortTile& slot(u32 index, bool overwrite = false) { return whole(short_slot(index), overwrite); }

    // The address of a tile that the unpack thread has waited for.
    u32 input(u32 index, u32 tile, bool src_b, bool for_fpu) {
        CircularBuffer& buffer = source(index, src_b, for_fpu);
        u32 size = size_of(index);
        if (size > buffer.plan->page_bytes) p.hazard(call.name, " of tile ", tile, " runs past the end of a page of ", buffer.name());
        return awaited(buffer, tile, u64(tile) * buffer.plan->page_bytes, std::min(size, buffer.plan->page_bytes), size);
    }

    // A buffer that the unpacker is set up for.
    CircularBuffer& source(u32 index, bool src_b, bool for_fpu) {
        CircularBuffer& buffer = modelled(index);
        const BufferPlan& plan = *buffer.plan;
        Tensix::Operand wanted = operand(index), set = src_b ? t.src_b : t.src_a;
        if (for_fpu && (wanted.to_dest || is_integer(plan.format)))
            p.fault(call.name, " cannot take ", buffer.name(), is_integer(plan.format) ? ", which holds integers" : ", which unpacks to DST");
        if (wanted.to_dest && !config.dst32) p.fault(call.name, " of ", name_of(plan.format), " needs a 32-bit DST");
        if (wanted != set)
            mismatch(plan.format, set.format, call.name, " unpacks ", buffer.name(), " of ", name_of(plan.format),
                     wanted.to_dest ? " to DST" : "", ", but the unpacker is set up for ", name_of(set.format),
                     set.to_dest ? " to DST" : "", ": reconfig_data_format_src", src_b ? "b" : "a", " is missing");
        return buffer;
    }

    CircularBuffer& modelled(u32 index) {
        CircularBuffer& buffer = p.buffer(index);
        if (buffer.plan->opaque) p.fault(call.name, " uses ", buffer.name(), ", whose format the simulator does not model");
        return buffer;
    }

    // Formats of one size may well move the same bits.
    template <class... Parts> void mismatch(Format wanted, Format set, const Parts&... parts) {
        if (set == Format::None || tile_bytes(wanted) != tile_bytes(set)) p.fault(parts...);
        p.hazard(parts...);
    }

    // The address of `size` bytes at `offset` from the read pointer. The first `needed` must have been pushed.
    u32 awaited(CircularBuffer& buffer, u32 tile, u64 offset, u32 needed, u32 size) {
        const BufferPlan& plan = *buffer.plan;
        u32 pointer = pointers_of(p, buffer).read;
        u64 pages = std::max(buffer.waited[COMPUTE], buffer.popped) - buffer.popped;
        if (offset + needed > pages * plan.page_bytes && !buffer.moved && !(plan.backed && buffer.producer < 0))
            p.hazard(call.name, " unpacks tile ", tile, " of ", buffer.name(), ", but the kernel has waited for ", pages,
                     buffer.producer == COMPUTE ? ": the pack thread may not have written it yet" : "");
        return locate(buffer, tile, pointer + offset, size);
    }

    u32 locate(CircularBuffer& buffer, u32 tile, u64 address, u32 size) {
        if (address < buffer.begin || address + size > buffer.end) {
            std::string message = text(call.name, " of tile ", tile, " runs past the end of ", buffer.name());
            if (address < p.machine->chip.l1_base || address + size > p.machine->chip.l1_bytes) p.fault(message);
            p.hazard(message);
        }
        p.machine->spend(computes ? 2048 : 16);
        return address;
    }

    // The bytes of a whole tile. They last until the next call.
    const u8* view(u32 index, u32 address) {
        const CircularBuffer& buffer = p.buffer(index);
        const u8* from = core.l1.view(address, size_of(index));
        if (buffer.shape.is_whole()) return from;
        widen(from, buffer.plan->format, buffer.shape, scratch);
        return scratch;
    }

    NanWatch watch(bool product = false) const {
        return {product ? &core.lost_in_products : &core.lost_elsewhere, p.pc, p.machine->options.keep_nans};
    }

    // Whether a slot may hold a NaN that no call of the FPU has yet been shown.
    bool take_unseen(u32 index) {
        u32 bit = 1u << index % 32;
        return std::exchange(t.unseen, t.unseen & ~bit) & bit;
    }

    Lanes undefined_in(u32 index, u32 tile) const {
        const CircularBuffer& buffer = p.buffer(index);
        return buffer.undefined.empty() || buffer.moved ? Lanes() : buffer.undefined[(buffer.popped + tile) % buffer.undefined.size()];
    }

    // Like the next two, it returns whether it met an infinity or a NaN.
    bool unpack(const u8* from, Format format, u32 mask, ShortTile& to, int rows = SIDE) const {
        bool special = decode_operand(from, format, mask, to, rows);
        if (special) to.undefined = to.undefined | poison_of(to, rows);
        if (special && p.machine->options.keep_nans) {
            // The mask can leave nothing of a NaN's payload.
            Tile exact;
            decode(from, format, exact);
            nans_of(exact, rows).fill(to, QUIET_NAN);
        }
        return special;
    }

    bool fpu_operand(u32 index, u32 tile, bool src_b, u32 mask, ShortTile& to) {
        u32 address = input(index, tile, src_b, true);
        to.undefined = undefined_in(index, tile);
        return computes && unpack(view(index, address), format_of(index), mask & source_mask(), to);
    }

    // A factor of a product. Rows that nothing has written are poison, and need not be looked at.
    bool factor(u32 index, u32 tile, bool src_b, u32 mask, ShortTile& to) {
        if (!p.buffer(index).shape.is_whole()) return to.rows = SIDE, fpu_operand(index, tile, src_b, mask, to);
        Format format = format_of(index);
        u32 address = input(index, tile, src_b, true), size = tile_bytes(format), row_bytes = size / (2 * SIDE);
        mask &= source_mask();
        to.undefined = undefined_in(index, tile);
        int written = SIDE;
        bool has_rows = (format == Format::Bf16 || format == Format::Float32) && address % L1::GRAIN == 0;
        if (has_rows && !core.l1.borrowed(address, size) && !core.l1.used_grains(address + size / 2, size / 2)) {
            u32 grains = std::max(core.l1.used_grains(address, size / 4), core.l1.used_grains(address + size / 4, size / 4));
            written = format == Format::Bf16 ? grains : (grains + 1) / 2;
        }
        if (written == SIDE) {
            const u8* from = core.l1.view(address, size);
            // The next tile is likely to be wanted next, and the host's memory is slow.
            const u8* next = address + 2 * size <= p.machine->l1_floor ? core.l1.borrowed(address + size, size) : nullptr;
            for (u32 line = 0; next && line < size; line += 64) __builtin_prefetch(next + line);
            to.rows = src_b ? distinct_rows(from, format) : SIDE;
            return unpack(from, format, mask, to, to.rows);
        }
        bool special = false;
        if (written) {
            core.l1.bytes(address + size / 4, written * row_bytes);
            special = unpack(core.l1.bytes(address, written * row_bytes), format, mask, to, written);
        }
        to.rows = written + 1;
        std::fill(to.undefined.rows + written, to.undefined.rows + SIDE, ~0u);
        for (int half = 0; half < SIDE; half += FACE)
            std::fill_n(&to.at(written, half), FACE, (format == Format::Bf16 ? POISON << 16 : POISON) & mask);
        return special;
    }

    Format format_of(u32 index) const { return p.buffer(index).plan->format; }
    u32 size_of(u32 index) const { return tile_bytes(format_of(index), p.buffer(index).shape); }

    bool set_mode(const char* init, u32 detail = 0, u32 flag = 0) {
        t.mode = {init, detail, flag};
        return reconfigured();
    }

    // A thread lets its unit drain before it changes the settings, and has no time for anything else.
    void set_up(Thread thread) { t.issuers[thread - UNPACK].now = work(thread, call.cycles[0]) + call.cycles[0]; }

    bool reconfigured() {
        for (Thread thread : {UNPACK, MATH, PACK})
            if (call.threads >> (thread - UNPACK) & 1) set_up(thread);
        core.counters[ESTIMATED_CYCLES] += call.estimated[0] ? call.cycles[0] : 0;
        return true;
    }

    void need_mode(const char* init, u32 detail = 0) {
        if (!t.mode.init) p.hazard(call.name, " needs ", init, ", and there has been no init");
        else if (t.mode.init != init && std::strcmp(t.mode.init, init))
            p.hazard(call.name, " needs ", init, ", but the last init was ", t.mode.init);
        else if (t.mode.detail != detail) p.hazard(call.name, " does not match the arguments of the last ", init, ", which is stale");
    }

    // When the section that the pack thread holds was handed to it.
    Time handed_over() const { return t.committed > t.released ? t.committed_at[half_of(t.released)] : core.clocks[MATH].now; }

    ShortTile& packed_slot(u32 index) {
        if (t.awaited == t.released) p.fault(call.name, " uses DST outside tile_regs_wait and tile_regs_release");
        return whole(slot_in(t.released, index));
    }

    // Gives a thread's unit work that can start at `ready`, and returns when it does start.
    Time work(Thread thread, Time cycles, Time ready = 0) {
        Clock& clock = issued(p, thread);
        clock.wait_until(ready, HANDOVER);
        Time start = t.issuers[thread - UNPACK].now = clock.now;
        clock.work(cycles);
        return start;
    }

    // What the unpacker takes longer for a tile that lies in rows.
    void gather_rows(u32 index) { work(UNPACK, size_of(index) * std::max(0.0, 1 / timing.tilize_bytes - 1 / timing.unpack_bytes)); }

    // Operands pass through double-buffered registers, so unpacking leads the math by two tiles at most.
    void unpack_and_compute(u32 bytes_a, u32 bytes_b, Time math, u32 steps = 1, bool paired = false) {
        double joint = paired ? timing.unpack_paired_bytes : timing.unpack_joint_bytes;
        Time unpack = std::max(std::max(bytes_a, bytes_b) / timing.unpack_bytes, (bytes_a + bytes_b) / joint);
        unpack += timing.unpack_overhead;
        Time start = work(UNPACK, unpack, t.sources_free_at[0]);
        Time ready = std::max(start + unpack / steps, start + unpack - math + math / steps);
        work(MATH, math + timing.math_overhead, ready);
        Time done = core.clocks[MATH].now;
        t.sources_free_at[0] = steps > 1 ? done - 2 * math / steps : t.sources_free_at[1];
        t.sources_free_at[1] = done;
        core.counters[FPU_CYCLES] += math;
    }

    Processor& p;
    const Import& call;
    Core& core;
    Tensix& t;
    const ComputeConfig& config;
    const Timing& timing;
    const bool computes;
    alignas(64) u8 scratch[sizeof(Tile)];
};

}  // namespace ttc
