// The calls of a compute kernel. One interpreter runs them in order, and keeps a clock for each of
// the unpack, math and pack threads.
#include <cmath>

#include "unit.h"

namespace ttc {
namespace {

enum Arithmetic { ADD, SUB, MUL };
enum Spread { WHOLE, COLUMNS, ROWS, SCALAR };
// The bits of a copy's transposition, as in the kernel headers' Transpose.
enum Turn { WITHIN_FACES = 1, OF_FACES = 2, BOTH };

// Integers and unpacking to DST each take a routine of their own.
u32 copy_path(Tensix::Operand operand) { return operand.to_dest ? 1 : operand.format == Format::UInt16 ? 2 : operand.format == Format::UInt8 ? 3 : 0; }

void turn(ShortTile& tile) {
    transpose(tile);
    if (tile.undefined) tile.undefined = tile.undefined.transposed();
}

void turn(ShortTile& tile, u32 how) {
    if (how & WITHIN_FACES) turn(tile);
    if (how == WITHIN_FACES || how == OF_FACES) swap_faces(tile), tile.undefined = {};
}

void broadcast(ShortTile& tile, Spread spread, u32 from_row = 0) {
    if (spread == WHOLE) return;
    const Tile whole = tile;
    for (int row = 0; row < SIDE; row++)
        for (int column = 0; column < SIDE; column++)
            tile.at(row, column) = whole.at(spread == COLUMNS ? row : from_row, spread == ROWS ? column : 0);
    if (spread != COLUMNS) tile.undefined = tile.undefined.spread_row(from_row);
    if (spread != ROWS) tile.undefined = tile.undefined.spread_column();
}

// Copies a tile of a buffer into a slot. `from` gives its bytes and `undefined` its padding, if results are wanted.
template <class Bytes> ShortTile& load(Unit& u, u32 index, u32 slot, bool transposed, Bytes from, const Lanes& undefined = {}) {
    Tensix::Operand operand = u.operand(index);
    // In a 32-bit DST, a 16-bit integer replaces only the low half of each word.
    bool partial = operand.format == Format::UInt16 && u.config.dst32;
    ShortTile& dst = u.slot(slot, !partial);
    Tile old;
    if (operand.to_dest) {
        // The unpacker writes DST itself, while the math thread waits.
        u.work(UNPACK, u.size_of(index) / u.timing.unpack_bytes + u.timing.unpack_overhead, issued(u.p, MATH).now);
        u.work(MATH, u.timing.math_overhead + (transposed ? u.timing.transpose_dest : 0), u.core.clocks[UNPACK].now);
    } else {
        u.unpack_and_compute(u.size_of(index), 0, u.timing.elementwise_phase);
    }
    if (!u.computes) return dst;
    if (partial) old = dst;
    const u8* bytes = from();
    // A copy into a 32-bit DST is an FPU addition of zero. One into a 16-bit DST is a move.
    bool moved = operand.to_dest || (!u.config.dst32 && operand.format != Format::Float32);
    bool special = moved ? decode(bytes, operand.format, dst) : decode_operand(bytes, operand.format, u.source_mask(), dst);
    special &= !is_integer(operand.format);
    dst.undefined = undefined;
    if (special) dst.undefined = dst.undefined | poison_of(dst);
    if (!moved && !is_integer(operand.format)) make_plain(dst);
    if (NanWatch watch = u.watch(); special && !moved && watch) {
        Tile exact;
        decode(bytes, operand.format, exact);
        watch.lose(nans_of(exact), dst);
    }
    u.t.unseen |= u32(moved) << slot % 32;
    if (transposed) turn(dst);
    for (int i = 0; partial && i < ELEMENTS; i++) dst.bits[i] |= old.bits[i] & 0xFFFF0000;
    return dst;
}

bool copy(Processor& p, const Import& call, const char* init, u32 how, Spread spread = WHOLE) {
    Unit u(p, call);
    u32 index = p.arg(0), slot = p.arg(2);
    Tensix::Operand operand = u.operand(index);
    u32 address = u.input(index, p.arg(1), spread != WHOLE && !operand.to_dest, false);
    u.need_mode(init, copy_path(operand));
    if (!operand.to_dest && (operand.format == Format::UInt8) != (u.t.src_b.format == Format::UInt8))
        p.fault(call.name, " adds zeros from SrcB, which must be set to uint8 just when SrcA is");
    ShortTile& dst = load(u, index, slot, how == BOTH, [&] { return u.view(index, address); }, u.undefined_in(index, p.arg(1)));
    u.t.turned = (u.t.turned & ~(1u << slot)) | u32(how == WITHIN_FACES) << slot;
    if (!u.computes) return true;
    if (how != BOTH) turn(dst, how);
    broadcast(dst, spread);
    return true;
}

// A tile's part of rows that are `width` tiles long. `tile` counts along the rows, and then down.
struct Rows {
    Rows(Unit& u, u32 index, u32 width, u32 tile, bool for_fpu) : u(u), buffer(u.source(index, false, for_fpu)) {
        Format format = buffer.plan->format;
        if (format == Format::Bfp8 || format == Format::Bfp4) u.p.fault(u.call.name, " cannot take rows of ", name_of(format));
        if (!width || width >> 16) u.p.fault(u.call.name, " is given rows of ", width, " tiles");
        element = tile_bytes(format) / ELEMENTS;
        u32 rows = buffer.shape.rows(), piece = buffer.shape.columns() * element;
        pitch = width * piece;
        u32 span = (rows - 1) * pitch + piece;
        address = u.awaited(buffer, tile, u64(tile / width) * rows * pitch + tile % width * piece, span, span);
    }
    const u8* operator()() const {
        const TileShape& shape = buffer.shape;
        if (!shape.is_whole()) std::memset(u.scratch, 0, sizeof u.scratch);
        for (int row = 0; row < shape.rows(); row++) {
            const u8* from = u.core.l1.view(address + row * pitch, shape.columns() * element);
            for (int column = 0; column < shape.columns(); column += FACE) {
                size_t at = Tile::index(row / shape.face_rows * FACE + row % shape.face_rows, column);
                std::memcpy(u.scratch + at * element, from + column * element, FACE * element);
            }
        }
        return u.scratch;
    }
    Unit& u;
    CircularBuffer& buffer;
    u32 element, pitch, address;
};

// The arguments are the buffer, the rows' length, the first tile and the number of tiles.
bool tilize(Processor& p, const Import& call) {
    Unit u(p, call);
    u.need_mode("tilize_init");
    for (u32 i = 0; i < p.arg(3); i++) {
        u.gather_rows(p.arg(0));
        load(u, p.arg(0), i, false, Rows(u, p.arg(0), p.arg(1), p.arg(2) + i, false));
    }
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
        // Constructing all 16 would take as long as a product of one row.
        union Factors {
            Factors() {}
            ShortTile tiles[16];
        } factors;
        ShortTile wide, *narrow = factors.tiles;
        NanWatch watch = u.watch(true);
        bool special[16];
        for (u32 column = 0; column < columns; column++) {
            special[column] = u.factor(right, p.arg(3) + column, false, narrow_mask(phases), *new (narrow + column) ShortTile);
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
    // Tiles of the block's shorter side stay in the registers while the longer side streams by.
    u32 products = rows * columns, passes = std::ceil(std::min(rows, columns) / u.timing.held_tiles);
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
    Unit u(p, call);
    u.operand(p.arg(0));
    u.operand(p.arg(1));
    return u.set_mode(BINARY_INITS[op][spread], 0, spread == WHOLE && p.arg(2) & 1);
}

Time arithmetic_cycles(Unit& u, Arithmetic op, u32 index) {
    const TileShape& shape = u.p.buffer(index).shape;
    u.core.counters[FLOPS] += shape.rows() * shape.columns();
    return u.timing.elementwise_phase * (op == MUL ? u.config.phases : 1) * shape.faces_down * shape.faces_across / 4;
}

void combine(Unit& u, Arithmetic op, const ShortTile& a, const ShortTile& b, bool special, bool accumulates, u32 slot) {
    ShortTile& dst = u.slot(slot);
    if (!accumulates) std::memset(dst.bits, 0, sizeof dst.bits), dst.undefined = {};
    dst.undefined = dst.undefined | a.undefined | b.undefined;
    NanWatch watch = u.watch();
    Lanes lost;
    if ((u.take_unseen(slot) || special || watch.keeps) && watch)
        lost = op == MUL ? nans_of_product(a, b, dst) : nans_of_sum(a, b, op == SUB, dst);
    if (op == MUL) multiply(a, b, u.fpu(), dst);
    else add(a, b, op == SUB, u.fpu(), dst);
    watch.lose(lost, dst);
}

bool binary(Processor& p, const Import& call, Arithmetic op, Spread spread) {
    Unit u(p, call);
    u.need_mode(BINARY_INITS[op][spread]);
    ShortTile a, b;
    bool special = u.fpu_operand(p.arg(0), p.arg(2), false, ~0u, a);
    special |= u.fpu_operand(p.arg(1), p.arg(3), true, ~0u, b);
    u.slot(p.arg(4));
    u32 from_row = spread == ROWS ? p.arg(5) : 0;
    if (from_row >= SIDE) p.fault(call.name, " is given row ", from_row, " of a tile");
    u.unpack_and_compute(u.size_of(p.arg(0)), u.size_of(p.arg(1)), arithmetic_cycles(u, op, p.arg(0)), 1, spread == WHOLE);
    if (!u.computes) return true;
    broadcast(b, spread, from_row);
    return combine(u, op, a, b, special, op == MUL || u.t.mode.flag, p.arg(4)), true;
}

const char* const REUSE_INITS[] = {"add_reuse_dest_init", "sub_reuse_dest_init", "mul_reuse_dest_init"};

// The slot is one operand: the left, if the last argument is DEST_TO_SRCA, which is 1.
template <Arithmetic op> bool reuse_dest(Processor& p, const Import& call) {
    Unit u(p, call);
    u.need_mode(REUSE_INITS[op], p.arg(3));
    bool is_left = p.arg(3) == 1;
    ShortTile given, held = u.slot(p.arg(2));
    u.fpu_operand(p.arg(0), p.arg(1), is_left, ~0u, given);
    // The move out of DST takes the FPU about as long as an addition.
    u.unpack_and_compute(u.size_of(p.arg(0)), 0, arithmetic_cycles(u, op, p.arg(0)) + u.timing.elementwise_phase);
    if (!u.computes) return true;
    for (u32& bits : held.bits) bits = as_operand(bits, u.source_mask());
    return combine(u, op, is_left ? held : given, is_left ? given : held, true, false, p.arg(2)), true;
}

// Columns of one tile, from each of several. The last argument is their number.
bool subtract_from_block(Processor& p, const Import& call) {
    Unit u(p, call);
    u.need_mode(BINARY_INITS[SUB][COLUMNS]);
    ShortTile a, b;
    bool special = u.fpu_operand(p.arg(1), p.arg(3), true, ~0u, b);
    if (u.computes) broadcast(b, COLUMNS);
    for (u32 i = 0; i < p.arg(5); i++) {
        bool in_tile = u.fpu_operand(p.arg(0), p.arg(2) + i, false, ~0u, a);
        u.slot(p.arg(4) + i);
        u.unpack_and_compute(u.size_of(p.arg(0)), i ? 0 : u.size_of(p.arg(1)), arithmetic_cycles(u, SUB, p.arg(0)));
        if (u.computes) combine(u, SUB, a, b, special || in_tile, false, p.arg(4) + i);
    }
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
    if (uneven) u.p.hazard("reduce_tile needs the same first row in each face of its scaler");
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

// What a small tile lacks takes no part in a maximum.
void exclude_absent(ShortTile& data, const TileShape& shape) {
    for (int i = 0; !shape.is_whole() && i < ELEMENTS; i++) {
        int row = i / SIDE, column = i % SIDE;
        if (row % FACE >= shape.face_rows || row / FACE >= shape.faces_down || column >= shape.columns())
            data.at(row, column) = SIGN | INFINITE;
    }
}

// A sum along rows has its operands the other way round.
bool is_swapped(u32 pool, u32 dimension) { return pool != MAX && dimension == REDUCE_ROW; }
u32 reduction_mask(const Unit& u, u32 pool, bool src_b) {
    return pool == MAX ? ~0u : src_b ? wide_mask(u.config.phases) : narrow_mask(u.config.phases);
}

Time reduction_cycles(const Unit& u, u32 pool, bool turns) {
    return u.timing.matmul_phase / 2 * (pool == MAX ? 1 : u.config.phases) + (turns ? u.timing.transpose_dest / 2 : 0);
}

void reduce_into(Unit& u, u32 slot, u32 pool, u32 dimension, ShortTile& data, const ShortTile& scaler, bool special) {
    bool fresh = !(u.t.written[u.half_of(u.t.committed)] >> slot % 32 & 1);
    ShortTile& dst = u.short_slot(slot);
    u.core.counters[FLOPS] += ELEMENTS;
    if (!u.computes) return;
    if (u32 bit = 1u << slot; pool == MAX && dimension == REDUCE_ROW && std::exchange(u.t.turned, u.t.turned & ~bit) & bit)
        turn(u.whole(dst), WITHIN_FACES);
    NanWatch watch = u.watch();
    Lanes lost;
    if ((u.take_unseen(slot) || special || watch.keeps) && watch)
        lost = nans_of_reduction(data, pool != MAX, dimension != REDUCE_COL, dimension != REDUCE_ROW, u.whole(dst));
    Lanes lines = dimension == REDUCE_COL ? data.undefined : data.undefined.spread_column();
    dst.undefined = dst.undefined | (dimension == REDUCE_ROW ? lines : lines.spread_row());
    pool_lines(u, pool, dimension, data, scaler, fresh, dst);
    watch.lose(lost, dst);
}

// `count` tiles go into one slot, and are transposed only once.
bool reduce(Processor& p, const Import& call, u32 pool, u32 dimension, u32 count) {
    Unit u(p, call);
    u.need_mode("reduce_init", pool << 8 | dimension);
    bool swapped = is_swapped(pool, dimension), turns = dimension == REDUCE_SCALAR || (dimension == REDUCE_ROW && !swapped);
    ShortTile data, scaler;
    for (u32 i = 0; i < count; i++) {
        bool special = u.fpu_operand(p.arg(0), p.arg(2) + i, swapped, reduction_mask(u, pool, swapped), data);
        if (!i) u.fpu_operand(p.arg(1), p.arg(3), !swapped, reduction_mask(u, pool, !swapped), scaler);
        if (u.computes && pool == MAX) exclude_absent(data, p.buffer(p.arg(0)).shape);
        reduce_into(u, p.arg(4), pool, dimension, data, scaler, special);
        // A maximum is turned in SrcB, which has the scaler's format.
        if (u.computes && pool == MAX && turns && u.format_of(p.arg(1)) == Format::Bf16)
            for (int row = 0; row < SIDE; row++) u.short_slot(p.arg(4)).at(row, 0) &= 0xFFFF0000;
        u.unpack_and_compute(u.size_of(p.arg(0)), i ? 0 : u.size_of(p.arg(1)), reduction_cycles(u, pool, turns && i + 1 == count));
    }
    return true;
}

// Each of the rows' tiles waits, with its scaler, for a `reduce_tile_math`.
bool tilize_for_reduction(Processor& p, const Import& call) {
    constexpr u32 MOST_TILES = 64;
    Unit u(p, call);
    u32 index = p.arg(0), width = p.arg(2), pool = u.t.mode.detail >> 8;
    if (u.t.unpacked.size() + width > MOST_TILES) p.fault(call.name, " would wait forever: reduce_tile_math is missing");
    for (u32 i = 0; i < width; i++) {
        Tensix::Unpacked& next = *u.t.unpacked.emplace(u.t.unpacked.begin());
        Rows rows(u, index, width, i, true);
        next.bytes = u.size_of(index);
        u.fpu_operand(p.arg(1), p.arg(3), true, reduction_mask(u, pool, true), next.scaler);
        if (!u.computes) continue;
        u.unpack(rows(), u.format_of(index), reduction_mask(u, pool, false) & u.source_mask(), next.data);
        if (pool == MAX) exclude_absent(next.data, rows.buffer.shape);
        // The scaler's one face serves for all.
        for (int face = 1; face < 4; face++) std::copy_n(next.scaler.bits, FACE, next.scaler.bits + face * FACE * FACE);
    }
    return true;
}

bool reduce_unpacked(Processor& p, const Import& call) {
    Unit u(p, call);
    u32 pool = p.arg(1), dimension = p.arg(2), faces = std::min(p.arg(3), 4u);
    u.need_mode("reduce_init", pool << 8 | dimension);
    if (u.t.unpacked.empty()) p.fault(call.name, " would wait forever: unpack_tilizeA_B_block is missing");
    Tensix::Unpacked& next = u.t.unpacked.back();
    reduce_into(u, p.arg(0), pool, dimension, next.data, next.scaler, true);
    u.unpack_and_compute(next.bytes, faces * FACE * sizeof(u16), reduction_cycles(u, pool, dimension != REDUCE_COL) * faces / 4);
    u.t.unpacked.pop_back();
    return true;
}

#define BINARY(name, op)                                                               \
    {#name "_init", binary_init<op, WHOLE>},                                           \
    {#name "_bcast_cols_init", binary_init<op, COLUMNS>},                              \
    {#name "_bcast_rows_init", binary_init<op, ROWS>},                                 \
    {#name "_bcast_scalar_init", binary_init<op, SCALAR>},                             \
    {#name "_reuse_dest_init", ROUTINE { return Unit(p, call).set_mode(REUSE_INITS[op], p.arg(0)); }}, \
    {#name "_reuse_dest_tiles", reuse_dest<op>},                                       \
    {#name "_tiles", ROUTINE { return binary(p, call, op, WHOLE); }},                  \
    {#name "_tiles_bcast_cols", ROUTINE { return binary(p, call, op, COLUMNS); }},     \
    {#name "_tiles_bcast_rows", ROUTINE { return binary(p, call, op, ROWS); }},        \
    {#name "_tiles_bcast_scalar", ROUTINE { return binary(p, call, op, SCALAR); }}

const RecordedRoutines routines{
    {"compute_kernel_hw_startup", ROUTINE {
         Unit u(p, call);
         u.t.src_a = u.operand(p.arg(0));
         u.t.src_b = u.operand(p.arg(1));
         u.t.pack_format = u.operand(p.arg(2)).format;
         u.t.pack_width = 1, u.t.untilizes = false;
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
    {"tile_regs_acquire", ROUTINE {
         Unit u(p, call);
         if (u.t.acquired != u.t.committed) p.fault("tile_regs_acquire while DST is held: tile_regs_commit is missing");
         if (u.t.acquired - u.t.released == u.halves())
             p.fault("tile_regs_acquire would wait forever for DST: tile_regs_release is missing");
         u32 half = u.half_of(u.t.acquired++);
         u.t.written[half] = u.t.unseen = u.t.turned = 0;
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
    {"copy_init", ROUTINE {
         Unit u(p, call);
         return u.set_mode("copy_init", copy_path(u.operand(p.arg(0))));
     }},
    // Like the next, it belongs to the call before it, and takes no time.
    {"set_copy_transpose", ROUTINE { return p.core->tensix.mode.flag = p.arg(0) & BOTH, true; }},
    {"set_fidelity", ROUTINE { return p.core->tensix.config.phases = std::clamp(p.arg(0), 1u, 4u), true; }},
    // The threads meet, since each must have finished with the old width.
    {"set_dst_width", ROUTINE {
         Unit u(p, call);
         Time met = std::max({issued(p, UNPACK).now, issued(p, MATH).now, issued(p, PACK).now});
         for (Thread thread : {UNPACK, MATH, PACK}) u.work(thread, 0, met);
         u.t.config.dst32 = p.arg(0);
         return u.reconfigured();
     }},
    {"copy_tile", ROUTINE {
         const Tensix::Mode& mode = p.core->tensix.mode;
         return copy(p, call, "copy_init", mode.flag && std::strcmp(mode.init ? mode.init : "", "copy_init") == 0 ? mode.flag : 0);
     }},
    {"unary_bcast", ROUTINE { return copy(p, call, "copy_init", 0, Spread(p.arg(3) % 4)); }},
    {"tilize_init", ROUTINE { return Unit(p, call).set_mode("tilize_init"); }},
    {"tilize_block", tilize},
    {"tilize_uninit", ROUTINE { return Unit(p, call).set_mode("tilize_uninit"); }},
    {"sub_tiles_bcast_cols_custom", subtract_from_block},
    {"unpack_tilizeA_B_block", tilize_for_reduction},
    {"reduce_tile_math", reduce_unpacked},
    {"transpose_init", ROUTINE {
         Unit u(p, call);
         return u.set_mode("transpose_init", copy_path(u.operand(p.arg(0))));
     }},
    {"transpose_tile", ROUTINE { return copy(p, call, "transpose_init", BOTH); }},
    {"transpose_dest_init", ROUTINE { return Unit(p, call).set_mode("transpose_dest_init", p.arg(0)); }},
    {"transpose_dest", ROUTINE {
         Unit u(p, call);
         u.need_mode("transpose_dest_init", p.arg(1));
         if (bool(p.arg(1)) != u.config.dst32) p.hazard("transpose_dest's is_32bit does not match the width of DST");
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
         if (bool(p.arg(5)) != bool(u.t.mode.flag)) p.hazard("matmul_block's transpose does not match its init, which is stale");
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
    {"reduce_tile", ROUTINE { return reduce(p, call, p.arg(5), p.arg(6), 1); }},
    {"reduce_block_max_row", ROUTINE { return reduce(p, call, MAX, REDUCE_ROW, p.arg(5)); }},
    {"reduce_uninit", ROUTINE {
         Unit u(p, call);
         u.t.reduce_mask = -1;
         return u.set_mode("reduce_uninit");
     }},
};

}  // namespace

}  // namespace ttc
