// The calls of a compute kernel. One interpreter runs them in order, and keeps a clock for each of
// the unpack, math and pack threads.
#include <cmath>

#include "unit.h"

namespace ttc {
namespace {

enum Arithmetic { ADD, SUB, MUL };
enum Spread { WHOLE, COLUMNS, ROWS, SCALAR };
// The orders of PoolType and ReduceDim in the kernel headers.
enum Pool { SUM, AVG, MAX };
enum Dimension { REDUCE_ROW, REDUCE_COL, REDUCE_SCALAR };

// Integers and unpacking to DST each take a routine of their own.
u32 copy_path(Tensix::Operand operand) { return operand.to_dest ? 1 : operand.format == Format::UInt16 ? 2 : 0; }

void turn(ShortTile& tile) {
    transpose(tile);
    if (tile.undefined) tile.undefined = tile.undefined.transposed();
}

bool copy(Processor& p, const Import& call, const char* init, bool transposed) {
    Unit u(p, call);
    u32 index = p.arg(0);
    Tensix::Operand operand = u.operand(index);
    u32 address = u.input(index, p.arg(1), false, false);
    u.need_mode(init, copy_path(operand));
    // In a 32-bit DST, a 16-bit integer replaces only the low half of each word.
    bool partial = operand.format == Format::UInt16 && u.config.dst32;
    ShortTile& dst = u.slot(p.arg(2), !partial);
    Tile old;
    if (operand.to_dest) {
        // The unpacker writes DST itself, while the math thread waits.
        u.work(UNPACK, u.size_of(index) / u.timing.unpack_bytes + u.timing.unpack_overhead, issued(p, MATH).now);
        u.work(MATH, u.timing.math_overhead + (transposed ? u.timing.transpose_dest : 0), u.core.clocks[UNPACK].now);
    } else {
        u.unpack_and_compute(u.size_of(index), 0, u.timing.elementwise_phase);
    }
    if (!u.computes) return true;
    if (partial) old = dst;
    const u8* from = u.core.l1.view(address, u.size_of(index));
    // A copy into a 32-bit DST is an FPU addition of zero. One into a 16-bit DST is a move.
    bool moved = operand.to_dest || (!u.config.dst32 && operand.format != Format::Float32);
    bool special = moved ? decode(from, operand.format, dst) : decode_operand(from, operand.format, u.source_mask(), dst);
    special &= !is_integer(operand.format);
    dst.undefined = u.undefined_in(index, p.arg(1));
    if (special) dst.undefined = dst.undefined | poison_of(dst);
    if (!moved && !is_integer(operand.format)) make_plain(dst);
    if (NanWatch watch = u.watch(); special && !moved && watch) {
        Tile exact;
        decode(from, operand.format, exact);
        watch.lose(nans_of(exact), dst);
    }
    u.t.unseen |= u32(moved) << p.arg(2) % 32;
    if (transposed) turn(dst);
    for (int i = 0; partial && i < ELEMENTS; i++) dst.bits[i] |= old.bits[i] & 0xFFFF0000;
    return true;
}

u32 block_shape(u32 columns, u32 rows, u32 stride) { return columns | rows << 8 | (rows > 1 ? stride << 16 : 0); }

// Any infinity among the factors may have made a NaN. Only keeping NaN is worth finding out.
void note_factor(const NanWatch& watch, bool special, const ShortTile& factor) {
    if (!special || watch.keeps || !watch) return;
    if (Lanes lanes = nans_and_infinities_of(factor, factor.rows).without(factor.undefined)) watch.losses->add(lanes, watch.pc);
}

void add_product(Unit& u, const NanWatch& watch, bool special, ShortTile& wide, ShortTile& narrow, u32 slot) {
    ShortTile& dst = u.short_slot(slot);
    for (int row = 0; row < SIDE; row++) dst.undefined.rows[row] |= -(wide.undefined.rows[row] & 1) | narrow.undefined.rows[0];
    Lanes lost;
    if (watch.keeps && special) lost = nans_of_matmul(u.whole(wide), u.whole(narrow), u.whole(dst));
    else if (u.take_unseen(slot) || watch.keeps) lost = nans_of(dst, dst.rows);
    else return matmul(wide, narrow, u.fpu(), dst);
    matmul(wide, narrow, u.fpu(), dst);
    watch.lose(lost, dst);
}

bool multiply_block(Unit& u, u32 columns, u32 rows, u32 stride) {
    Processor& p = u.p;
    u32 left = p.arg(0), right = p.arg(1), phases = u.config.phases;
    if (!columns || !rows) p.fault(u.call.name, " is given an empty block");
    u.short_slot(p.arg(4));
    u.short_slot(std::min<u64>(p.arg(4) + u64(columns) * rows - 1, ~0u));
    if (u.computes) {
        ShortTile wide, narrow[16];
        NanWatch watch = u.watch(true);
        bool special[16];
        for (u32 column = 0; column < columns; column++) {
            special[column] = u.factor(right, p.arg(3) + column, false, narrow_mask(phases), narrow[column]);
            note_factor(watch, special[column], narrow[column]);
            if (u.t.mode.flag) turn(u.whole(narrow[column]));
        }
        for (u32 row = 0; row < rows; row++) {
            bool in_row = u.factor(left, p.arg(2) + row * stride, true, wide_mask(phases), wide);
            note_factor(watch, in_row, wide);
            for (u32 column = 0; column < columns; column++)
                add_product(u, watch, in_row || special[column], wide, narrow[column], p.arg(4) + row * columns + column);
        }
        p.machine->spend(rows * columns * (u.fpu().exact ? 65536 : 1024));
    } else {
        u.input(right, p.arg(3) + columns - 1, false, true);
        u.input(left, p.arg(2) + (rows - 1) * stride, true, true);
    }
    // Two tiles of the block's shorter side stay in the registers while the longer side streams by.
    u32 products = rows * columns, passes = (std::min(rows, columns) + 1) / 2;
    u32 right_tiles = columns >= rows ? columns * passes : columns, left_tiles = columns >= rows ? rows : rows * passes;
    u.unpack_and_compute(right_tiles * u.size_of(right), left_tiles * u.size_of(left), products * phases * p.kernel->image->matmul_phase, products);
    u.core.counters[FLOPS] += 2.0 * products * SIDE * ELEMENTS;
    return true;
}

const char* const BINARY_INITS[3][4] = {
    {"add_init", "add_bcast_cols_init", "add_bcast_rows_init", "add_bcast_scalar_init"},
    {"sub_init", "sub_bcast_cols_init", "sub_bcast_rows_init", "sub_bcast_scalar_init"},
    {"mul_init", "mul_bcast_cols_init", "mul_bcast_rows_init", "mul_bcast_scalar_init"},
};

template <Arithmetic op, Spread spread> bool binary_init(Processor& p, const Import& call) {
    p.buffer(p.arg(0));
    p.buffer(p.arg(1));
    return Unit(p, call).set_mode(BINARY_INITS[op][spread], 0, spread == WHOLE && p.arg(2) & 1);
}

bool binary(Processor& p, const Import& call, Arithmetic op, Spread spread) {
    Unit u(p, call);
    u.need_mode(BINARY_INITS[op][spread]);
    ShortTile a, b;
    bool special = u.fpu_operand(p.arg(0), p.arg(2), false, ~0u, a);
    special |= u.fpu_operand(p.arg(1), p.arg(3), true, ~0u, b);
    ShortTile& dst = u.slot(p.arg(4));
    u32 from_row = spread == ROWS ? p.arg(5) : 0;
    if (from_row >= SIDE) p.fault(call.name, " is given row ", from_row, " of a tile");
    u.unpack_and_compute(u.size_of(p.arg(0)), u.size_of(p.arg(1)), u.timing.elementwise_phase * (op == MUL ? u.config.phases : 1));
    u.core.counters[FLOPS] += ELEMENTS;
    if (!u.computes) return true;
    if (spread != WHOLE) {
        const Tile whole = b;
        for (int row = 0; row < SIDE; row++)
            for (int column = 0; column < SIDE; column++)
                b.at(row, column) = whole.at(spread == COLUMNS ? row : from_row, spread == ROWS ? column : 0);
        if (spread != COLUMNS) b.undefined = b.undefined.spread_row(from_row);
        if (spread != ROWS) b.undefined = b.undefined.spread_column();
    }
    if (op != MUL && !u.t.mode.flag) std::memset(dst.bits, 0, sizeof dst.bits), dst.undefined = {};
    dst.undefined = dst.undefined | a.undefined | b.undefined;
    NanWatch watch = u.watch();
    Lanes lost;
    if ((u.take_unseen(p.arg(4)) || special || watch.keeps) && watch)
        lost = op == MUL ? nans_of_product(a, b, dst) : nans_of_sum(a, b, op == SUB, dst);
    if (op == MUL) multiply(a, b, u.fpu(), dst);
    else add(a, b, op == SUB, u.fpu(), dst);
    watch.lose(lost, dst);
    return true;
}

// Sums are products with the first row of each face of the scaler.
void sum_lines(Unit& u, ShortTile& data, const Tile& scaler, bool rows, ShortTile& dst) {
    ShortTile weights{};
    bool uneven = false;
    for (int k = 0; k < SIDE; k++) {
        u32 weight = rows ? scaler.at(0, k) : scaler.at(k / FACE * FACE, k % FACE);
        uneven |= weight != (rows ? scaler.at(FACE, k) : scaler.at(k / FACE * FACE, FACE + k % FACE));
        (rows ? weights.at(k, 0) : weights.at(0, k)) = weight;
    }
    if (uneven) u.p.fault("reduce_tile needs the same first row in each face of its scaler");
    if (!rows) weights.rows = 2;
    matmul(rows ? data : weights, rows ? weights : data, u.fpu(), dst);
}

void pool_lines(Unit& u, u32 pool, u32 dimension, ShortTile& data, const Tile& scaler, bool fresh, ShortTile& dst) {
    if (pool != MAX && dimension != REDUCE_SCALAR) return sum_lines(u, data, scaler, dimension == REDUCE_ROW, dst);
    if (pool != MAX) {
        // The columns' sums go round again as an operand, and so are scaled twice.
        ShortTile columns;
        columns.clear();
        sum_lines(u, data, scaler, false, columns);
        transpose(u.whole(columns));
        for (u32& bits : columns.bits) bits = plain(bits) & narrow_mask(u.config.phases);
        return sum_lines(u, columns, scaler, false, dst);
    }
    // A maximum takes only the scaler's exponent.
    float scale = as_float(scaler.bits[0] & INFINITE);
    if (dimension == REDUCE_SCALAR) scale *= scale;
    u.whole(dst);
    make_plain(data);
    if (dimension == REDUCE_ROW) transpose(data);
    float most[SIDE];
    std::fill_n(most, SIDE, -INFINITY);
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++) most[column] = std::max(most[column], as_float(data.at(row, column)));
    if (dimension == REDUCE_SCALAR) most[0] = *std::max_element(most, most + SIDE);
    for (int i = 0; i < SIDE; i++) {
        u32& out = dimension == REDUCE_ROW ? dst.at(i, 0) : dst.at(0, i);
        out = plain(as_bits(fresh ? scale * most[i] : std::max(as_float(out), scale * most[i])));
    }
}

bool reduce(Processor& p, const Import& call) {
    Unit u(p, call);
    u32 pool = p.arg(5), dimension = p.arg(6), phases = u.config.phases;
    u.need_mode("reduce_init", pool << 8 | dimension);
    // A sum along rows has its operands the other way round.
    bool swapped = pool != MAX && dimension == REDUCE_ROW;
    auto mask = [&](bool src_b) { return pool == MAX ? ~0u : src_b ? wide_mask(phases) : narrow_mask(phases); };
    ShortTile data, scaler;
    bool special = u.fpu_operand(p.arg(0), p.arg(2), swapped, mask(swapped), data);
    u.fpu_operand(p.arg(1), p.arg(3), !swapped, mask(!swapped), scaler);
    bool fresh = !(u.t.written[u.half_of(u.t.committed)] >> p.arg(4) % 32 & 1);
    ShortTile& dst = u.short_slot(p.arg(4));
    bool turns = dimension == REDUCE_SCALAR || (dimension == REDUCE_ROW && !swapped);
    Time math = u.timing.matmul_phase / 2 * (pool == MAX ? 1 : phases) + (turns ? u.timing.transpose_dest / 2 : 0);
    u.unpack_and_compute(u.size_of(p.arg(0)), u.size_of(p.arg(1)), math);
    u.core.counters[FLOPS] += ELEMENTS;
    if (!u.computes) return true;
    NanWatch watch = u.watch();
    Lanes lost;
    if ((u.take_unseen(p.arg(4)) || special || watch.keeps) && watch)
        lost = nans_of_reduction(data, pool != MAX, dimension != REDUCE_COL, dimension != REDUCE_ROW, u.whole(dst));
    Lanes lines = dimension == REDUCE_COL ? data.undefined : data.undefined.spread_column();
    dst.undefined = dst.undefined | (dimension == REDUCE_ROW ? lines : lines.spread_row());
    pool_lines(u, pool, dimension, data, scaler, fresh, dst);
    watch.lose(lost, dst);
    return true;
}

// Only f32 without a relu leaves the packer as NaN.
void pack_watched(const Unit& u, const Tile& from, const Lanes& undefined, const PackConfig& config, u8* to) {
    NanWatch watch = u.watch();
    bool wide = config.format == Format::Float32;
    if (!watch || is_integer(config.format) || (wide && config.relu % 4 == 0)) return pack(from, config, to);
    Lanes lost;
    if (config.accumulate && !wide) {
        Tile old;
        decode(to, config.format, old);
        lost = nans_of_sum(from, old, false, {});
    } else {
        lost = nans_of(from);
    }
    pack(from, config, to);
    if (!(lost = lost.without(undefined))) return;
    if (watch.keeps) pack_nans(lost, config.format, to);
    else watch.losses->add(lost, watch.pc);
}

bool pack_tile(Processor& p, const Import& call) {
    if (!finish_reserve(p)) return false;
    Unit u(p, call);
    Tensix& t = u.t;
    CircularBuffer& buffer = p.buffer(p.arg(1));
    Format format = buffer.plan->format;
    if (t.awaited == t.released) p.fault("pack_tile uses DST outside tile_regs_wait and tile_regs_release");
    if (format != t.pack_format)
        p.fault("pack_tile packs into ", buffer.name(), " of ", name_of(format), ", but the packer is set up for ",
                name_of(t.pack_format), ": pack_reconfig_data_format is missing");
    if (t.reduce_mask >= 0 && std::strcmp(t.mode.init, "reduce_init"))
        p.fault("pack_tile would keep only the edge of the tile: reduce_uninit is missing");
    u32 tile = p.arg(3) ? p.arg(2) : buffer.packed++;
    u64 reserved = buffer.producer == COMPUTE ? buffer.reserved - buffer.pushed : 0;
    if (tile >= reserved && !buffer.plan->backed)
        p.fault("pack_tile writes tile ", tile, " of ", buffer.name(), ", but the kernel has reserved ", reserved);
    u32 address = u.locate(buffer, buffer.pushed, tile), size = tile_bytes(format);
    check_settled(p, address, address + size, true, "pack_tile");
    ShortTile& dst = u.whole(u.slot_in(t.released, p.arg(0)));
    t.packing = true;
    Time cycles = size / u.timing.pack_bytes * (t.accumulate ? u.timing.pack_accumulate : 1);
    Time ready = t.committed > t.released ? t.committed_at[u.half_of(t.released)] : u.core.clocks[MATH].now;
    u.work(PACK, cycles + u.timing.pack_overhead, ready);
    if (!u.computes) return true;
    u8* to = u.core.l1.bytes(address, size, !t.accumulate);
    PackConfig config{format, u.config.dst32, u.config.precise_pack, t.accumulate, t.relu};
    Lanes undefined = dst.undefined;
    if (undefined) buffer.undefined.resize(buffer.plan->pages);
    if (!buffer.undefined.empty()) {
        Lanes& held = buffer.undefined[(buffer.pushed + tile) % buffer.undefined.size()];
        held = undefined = t.accumulate ? held | undefined : undefined;
    }
    if (t.reduce_mask < 0) return pack_watched(u, dst, undefined, config, to), true;
    Tile edge = {};
    for (int i = 0; i < (t.reduce_mask == REDUCE_SCALAR ? 1 : SIDE); i++) {
        int index = t.reduce_mask == REDUCE_ROW ? Tile::index(i, 0) : Tile::index(0, i);
        edge.bits[index] = dst.bits[index];
    }
    return pack_watched(u, edge, undefined, config, to), true;
}

// The order is that of CASTS in hardware/kernel_api.py.
int cast_variant(Format from, Format to) {
    if (is_integer(from) == is_integer(to)) return 0;
    return is_integer(from) ? 2 : to == Format::Int32 ? 1 : 3;
}

#define BINARY(name, op)                                                               \
    {#name "_init", binary_init<op, WHOLE>},                                           \
    {#name "_bcast_cols_init", binary_init<op, COLUMNS>},                              \
    {#name "_bcast_rows_init", binary_init<op, ROWS>},                                 \
    {#name "_bcast_scalar_init", binary_init<op, SCALAR>},                             \
    {#name "_tiles", ROUTINE { return binary(p, call, op, WHOLE); }},                  \
    {#name "_tiles_bcast_cols", ROUTINE { return binary(p, call, op, COLUMNS); }},     \
    {#name "_tiles_bcast_rows", ROUTINE { return binary(p, call, op, ROWS); }},        \
    {#name "_tiles_bcast_scalar", ROUTINE { return binary(p, call, op, SCALAR); }}

const Routines routines{
    {"compute_kernel_hw_startup", ROUTINE {
         p.core->tensix.started |= p.role == COMPUTE;
         Unit u(p, call);
         u.t.src_a = u.operand(p.arg(0));
         u.t.src_b = u.operand(p.arg(1));
         u.t.pack_format = u.operand(p.arg(2)).format;
         return u.reconfigured();
     }},
    {"reconfig_data_format_srca", ROUTINE {
         Unit u(p, call);
         u.t.src_a = u.operand(p.arg(0));
         return u.reconfigured();
     }},
    {"reconfig_data_format_srcb", ROUTINE {
         Unit u(p, call);
         u.t.src_b = u.operand(p.arg(0));
         return u.reconfigured();
     }},
    {"pack_reconfig_data_format", ROUTINE {
         Unit u(p, call);
         u.t.pack_format = u.operand(p.arg(0)).format;
         return u.reconfigured();
     }},
    {"pack_reconfig_l1_acc", ROUTINE {
         Unit u(p, call);
         u.t.accumulate = p.arg(0);
         return u.reconfigured();
     }},
    {"pack_relu_config", ROUTINE {
         Unit u(p, call);
         u.t.relu = p.arg(0);
         return u.reconfigured();
     }},
    {"tile_regs_acquire", ROUTINE {
         Unit u(p, call);
         if (u.t.acquired != u.t.committed) p.fault("tile_regs_acquire while DST is held: tile_regs_commit is missing");
         if (u.t.acquired - u.t.released == u.halves())
             p.fault("tile_regs_acquire would wait forever for DST: tile_regs_release is missing");
         u32 half = u.half_of(u.t.acquired++);
         u.t.written[half] = u.t.unseen = 0;
         u.work(MATH, 0, u.t.released_at[half]);
         return true;
     }},
    {"tile_regs_commit", ROUTINE {
         Unit u(p, call);
         if (u.t.acquired == u.t.committed) p.fault("tile_regs_commit without tile_regs_acquire");
         u.t.committed_at[u.half_of(u.t.committed++)] = issued(p, MATH).now;
         return true;
     }},
    {"tile_regs_wait", ROUTINE {
         Unit u(p, call);
         if (u.t.acquired == u.t.released) p.fault("tile_regs_wait would wait forever: no DST section was acquired");
         u.t.awaited = u.t.released + 1;
         return true;
     }},
    {"tile_regs_release", ROUTINE {
         Unit u(p, call);
         if (u.t.awaited == u.t.released) p.fault("tile_regs_release without tile_regs_wait");
         if (u.t.committed == u.t.released) p.fault("tile_regs_release without tile_regs_commit");
         u32 half = u.half_of(u.t.released++);
         u.work(PACK, u.timing.dst_clear, u.t.committed_at[half]);
         u.t.released_at[half] = u.core.clocks[PACK].now;
         u.t.packing = false;
         return true;
     }},
    {"pack_tile", pack_tile},
    {"copy_init", ROUTINE {
         Unit u(p, call);
         return u.set_mode("copy_init", copy_path(u.operand(p.arg(0))));
     }},
    {"copy_tile", ROUTINE { return copy(p, call, "copy_init", false); }},
    {"transpose_init", ROUTINE {
         Unit u(p, call);
         return u.set_mode("transpose_init", copy_path(u.operand(p.arg(0))));
     }},
    {"transpose_tile", ROUTINE { return copy(p, call, "transpose_init", true); }},
    {"transpose_dest_init", ROUTINE { return Unit(p, call).set_mode("transpose_dest_init", p.arg(0)); }},
    {"transpose_dest", ROUTINE {
         Unit u(p, call);
         u.need_mode("transpose_dest_init", p.arg(1));
         if (bool(p.arg(1)) != u.config.dst32) p.fault("transpose_dest's is_32bit does not match the width of DST");
         ShortTile& dst = u.slot(p.arg(0));
         u.work(MATH, u.timing.transpose_dest, issued(p, UNPACK).now);
         if (u.computes) turn(dst);
         return true;
     }},
    {"matmul_init", ROUTINE { return Unit(p, call).set_mode("matmul_init", block_shape(1, 1, 1), p.arg(2)); }},
    {"matmul_block_init", ROUTINE {
         return Unit(p, call).set_mode("matmul_init", block_shape(p.arg(3), p.arg(4), p.arg(5)), p.arg(2));
     }},
    {"matmul_tiles", ROUTINE {
         Unit u(p, call);
         u.need_mode("matmul_init", block_shape(1, 1, 1));
         return multiply_block(u, 1, 1, 1);
     }},
    {"matmul_block", ROUTINE {
         Unit u(p, call);
         u32 stride;  // the ninth argument is on the stack
         std::memcpy(&stride, p.bytes(p.x[2], 4, false, "a load"), 4);
         u.need_mode("matmul_init", block_shape(p.arg(6), p.arg(7), stride));
         if (bool(p.arg(5)) != bool(u.t.mode.flag)) p.fault("matmul_block's transpose does not match its init, which is stale");
         return multiply_block(u, p.arg(6), p.arg(7), stride);
     }},
    BINARY(add, ADD),
    BINARY(sub, SUB),
    BINARY(mul, MUL),
    {"reduce_init", ROUTINE {
         Unit u(p, call);
         if (p.arg(0) > MAX || p.arg(1) > REDUCE_SCALAR) p.fault("the FPU cannot do this reduction");
         u.t.reduce_mask = p.arg(1);
         return u.set_mode("reduce_init", p.arg(0) << 8 | p.arg(1));
     }},
    {"reduce_tile", reduce},
    {"reduce_uninit", ROUTINE {
         Unit u(p, call);
         u.t.reduce_mask = -1;
         return u.set_mode("reduce_uninit");
     }},
};

}  // namespace

bool init_sfpu(Processor& p, const Import& call) {
    Unit u(p, call);
    u.t.sfpu_init = &call;
    u.t.sfpu_template = p.arg(0);
    return u.reconfigured();
}

bool run_sfpu(Processor& p, const Import& call) {
    Unit u(p, call);
    NanWatch watch = u.watch();
    SfpuCall work{{}, p.arg(1 + call.slots), p.arg(0), u.config.dst32, &watch};
    if (!u.t.sfpu_init) p.fault(call.name, " needs ", call.init, ", and the SFPU has had no init");
    if (u.t.sfpu_init->name != call.init)
        p.fault(call.name, " needs ", call.init, ", but the SFPU's last init was ", u.t.sfpu_init->name);
    if ((u.t.sfpu_template ^ work.options) & call.init_mask)
        p.fault(call.name, " does not match the template arguments of the last ", call.init, ", which is stale");
    for (u32 i = 0; i < 4; i++) work.slots[i] = i < call.slots ? &u.slot(p.arg(1 + i)) : work.slots[0];
    int variant = (work.options & APPROXIMATE ? 2 : 0) + (u.config.dst32 && !(work.options & NARROW));
    if (call.name == "erf_tile") variant = (variant & 2) + bool(work.options & PRECISE_INPUT);
    if (call.name == "typecast_tile") variant = cast_variant(Format(work.option(0)), Format(work.option(1)));
    constexpr u32 FACE_SETS[] = {0b1111, 0b0011, 0b0101, 0b0001};  // by VectorMode
    u32 faces = FACE_SETS[work.options / FACES % 4];
    Time cycles = call.cycles[variant] * __builtin_popcount(faces) / 4;
    u.work(MATH, cycles);
    u.core.counters[SFPU_CYCLES] += cycles;
    u.core.counters[SFPU_TILES]++;
    if (call.estimated[variant]) u.core.counters[ESTIMATED_CYCLES] += cycles;
    if (!u.computes) return true;
    p.machine->spend(2048);
    for (u32 i = 0; i < call.slots; i++) u.t.unseen |= 1u << p.arg(1 + i) % 32;
    ShortTile &result = *work.slots[call.slots - 1], before;
    if (faces != FACE_SETS[0]) before = result;
    if (const char* problem = call.sfpu(work)) p.fault(call.name, " ", problem);
    for (int face = 0, area = FACE * FACE; face < 4; face++) {
        if (faces >> face & 1) continue;
        std::copy_n(before.bits + face * area, area, result.bits + face * area);
        for (u32 row = face / 2 * FACE, columns = 0xFFFFu << face % 2 * FACE; row < (face / 2 + 1u) * FACE; row++)
            result.undefined.rows[row] ^= (result.undefined.rows[row] ^ before.undefined.rows[row]) & columns;
    }
    return true;
}

}  // namespace ttc
