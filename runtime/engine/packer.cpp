// The pack thread's calls: from DST into L1, as tiles or as rows.
#include "unit.h"

namespace ttc {
namespace {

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

// A buffer that the packer is set up for.
CircularBuffer& destination(Unit& u, u32 index) {
    Tensix& t = u.t;
    if (t.awaited == t.released) u.p.fault(u.call.name, " uses DST outside tile_regs_wait and tile_regs_release");
    CircularBuffer& buffer = u.modelled(index);
    if (Format format = buffer.plan->format; format != t.pack_format)
        u.mismatch(format, t.pack_format, u.call.name, " packs into ", buffer.name(), " of ", name_of(format),
                   ", but the packer is set up for ", name_of(t.pack_format), ": pack_reconfig_data_format is missing");
    return buffer;
}

// The address of `size` bytes at `offset` from the write pointer, which the kernel has reserved.
u32 reserved(Unit& u, CircularBuffer& buffer, u32 tile, u64 offset, u32 size) {
    u32 pointer = pointers_of(u.p, buffer).write;
    u64 pages = buffer.producer == COMPUTE ? buffer.reserved - buffer.pushed : 0;
    if (offset + size > pages * buffer.plan->page_bytes && !buffer.plan->backed && !buffer.moved)
        u.p.hazard(u.call.name, " writes tile ", tile, " of ", buffer.name(), ", but the kernel has reserved ", pages);
    u32 address = u.locate(buffer, tile, pointer + offset, size);
    check_settled(u.p, address, address + size, true, u.call.name.c_str());
    return address;
}

void spend(Unit& u, Time cycles) {
    u.t.packing = true;
    cycles *= u.t.accumulate ? u.timing.pack_accumulate : 1;
    u.work(PACK, cycles + u.timing.pack_overhead, u.handed_over());
}

void convert(const Unit& u, const ShortTile& dst, const Lanes& undefined, Format format, u8* to) {
    PackConfig config{format, u.config.dst32, u.config.precise_pack, u.t.accumulate, u.t.relu};
    int mask = u.t.reduce_mask;
    if (mask < 0) return pack_watched(u, dst, undefined, config, to);
    Tile edge = {};
    for (int i = 0; i < (mask == REDUCE_SCALAR ? 1 : SIDE); i++) {
        int index = mask == REDUCE_ROW ? Tile::index(i, 0) : Tile::index(0, i);
        edge.bits[index] = dst.bits[index];
    }
    pack_watched(u, edge, undefined, config, to);
}

void write_tile(Unit& u, CircularBuffer& buffer, u32 slot, u32 tile) {
    Format format = buffer.plan->format;
    u32 size = tile_bytes(format, buffer.shape);
    if (size > buffer.plan->page_bytes) u.p.hazard(u.call.name, " of tile ", tile, " runs past the end of a page of ", buffer.name());
    u32 address = reserved(u, buffer, tile, u64(tile) * buffer.plan->page_bytes, size);
    ShortTile& dst = u.packed_slot(slot);
    if (!u.computes) return;
    u8* to = u.core.l1.bytes(address, size, !u.t.accumulate);
    Lanes undefined = dst.undefined;
    if (undefined) buffer.undefined.resize(buffer.plan->pages);
    if (!buffer.undefined.empty()) {
        Lanes& held = buffer.undefined[(buffer.pushed + tile) % buffer.undefined.size()];
        held = undefined = u.t.accumulate ? held | undefined : undefined;
    }
    if (buffer.shape.is_whole()) return convert(u, dst, undefined, format, to);
    widen(to, format, buffer.shape, u.scratch);
    convert(u, dst, undefined, format, u.scratch);
    crop(u.scratch, format, buffer.shape, to);
}

// `count` tiles, from the slot and the tile that the first and third arguments give.
bool pack_tiles(Processor& p, const Import& call, u32 count) {
    if (!finish_reserve(p)) return false;
    Unit u(p, call);
    CircularBuffer& buffer = destination(u, p.arg(1));
    if (u.t.reduce_mask >= 0 && u.t.mode.init && std::strcmp(u.t.mode.init, "reduce_init"))
        p.hazard("pack_tile would keep only the edge of the tile: reduce_uninit is missing");
    if (u.t.untilizes) p.hazard("pack_tile would write rows: pack_untilize_uninit is missing");
    u32 first = p.arg(3) ? p.arg(2) : std::exchange(buffer.packed, buffer.packed + count);
    for (u32 i = 0; i < count; i++) write_tile(u, buffer, p.arg(0) + i, first + i);
    return spend(u, count * u.size_of(p.arg(1)) / u.timing.pack_bytes), true;
}

// The arguments are the buffer, the first slot, the number of slots, the tiles in a whole row, the first
// of them to write, the pages to skip or -1 for those that are packed, and the
// elements that each tile gives to a row.
bool pack_rows(Processor& p, const Import& call) {
    if (!finish_reserve(p)) return false;
    Unit u(p, call);
    CircularBuffer& buffer = destination(u, p.arg(0));
    Format format = buffer.plan->format;
    const TileShape& shape = buffer.shape;
    if (format == Format::Bfp8 || format == Format::Bfp4) p.fault(call.name, " cannot write rows of ", name_of(format));
    if (!u.t.untilizes) p.hazard(call.name, " needs pack_untilize_dest_init");
    if (p.arg(3) >> 16 || p.arg(4) >> 16) p.fault(call.name, " is given rows of ", p.arg(3), " tiles");
    u32 element = tile_bytes(format) / ELEMENTS, columns = std::min<u32>(p.arg(6), shape.columns());
    u32 piece = columns * element, pitch = p.arg(3) * piece, span = (shape.rows() - 1) * pitch + piece;
    bool in_order = p.arg(5) == ~0u;
    u64 skipped = in_order ? buffer.packed : p.arg(5);
    if (in_order && p.arg(4) + p.arg(2) == p.arg(3)) buffer.packed += p.arg(3);
    for (u32 i = 0; i < p.arg(2); i++) {
        ShortTile& dst = u.packed_slot(p.arg(1) + i);
        u32 tile = p.arg(4) + i, address = reserved(u, buffer, tile, skipped * buffer.plan->page_bytes + tile * piece, span);
        if (!u.computes) continue;
        auto each_run = [&](auto move) {
            for (int row = 0; row < shape.rows(); row++)
                for (u32 column = 0; column < columns; column += FACE) {
                    u32 bytes = std::min<u32>(FACE, columns - column) * element;
                    size_t at = Tile::index(row / shape.face_rows * FACE + row % shape.face_rows, column);
                    move(u.core.l1.bytes(address + row * pitch + column * element, bytes), u.scratch + at * element, bytes);
                }
        };
        if (u.t.accumulate) each_run([](u8* l1, u8* held, u32 bytes) { std::memcpy(held, l1, bytes); });
        convert(u, dst, dst.undefined, format, u.scratch);
        each_run([](u8* l1, u8* held, u32 bytes) { std::memcpy(l1, held, bytes); });
    }
    return spend(u, shape.rows() * (u.timing.untilize_row + p.arg(2) * piece / u.timing.untilize_bytes)), true;
}

const RecordedRoutines routines{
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
    {"pack_init", ROUTINE {
         Unit u(p, call);
         u.t.pack_width = std::clamp(p.arg(1), 1u, 16u), u.t.untilizes = false;
         return u.reconfigured();
     }},
    {"pack_untilize_dest_init", ROUTINE {
         Unit u(p, call);
         u.t.pack_format = u.operand(p.arg(0)).format, u.t.untilizes = true;
         return u.reconfigured();
     }},
    // A ReduceDim, or -1 for the whole tile. It takes no time.
    {"set_pack_mask", ROUTINE { return p.core->tensix.reduce_mask = p.arg(0) > REDUCE_SCALAR ? -1 : p.arg(0), true; }},
    {"pack_tile", ROUTINE { return pack_tiles(p, call, p.core->tensix.pack_width); }},
    {"pack_block", ROUTINE { return pack_tiles(p, call, p.arg(4)); }},
    {"pack_untilize_dest", pack_rows},
};

}  // namespace
}  // namespace ttc
