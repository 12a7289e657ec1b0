// Issues the SFPU's functions, from the math thread or the pack thread. There is one SFPU for both.
#include "unit.h"

namespace ttc {
namespace {

// The order is that of CASTS in hardware/kernel_api.py.
int cast_variant(Format from, Format to) {
    if (is_integer(from) == is_integer(to)) return 0;
    return is_integer(from) ? 2 : to == Format::Int32 ? 1 : 3;
}

void check_init(Processor& p, const Import& call, const Tensix::SfpuInit& last) {
    if (!last.call) p.hazard(call.name, " needs ", call.init, ", and the SFPU has had no init");
    else if (last.call->name != call.init) p.hazard(call.name, " needs ", call.init, ", but the SFPU's last init was ", last.call->name);
    else if ((last.options ^ p.arg(0)) & call.init_mask)
        p.hazard(call.name, " does not match the template arguments of the last ", call.init, ", which is stale");
}

// Hands the call to the scope's thread, and returns that.
Thread issue(Processor& p, const Import& call, const Tensix::SfpuScope& scope) {
    if (!scope.from_pack) return MATH;
    Tensix::Issuer* issuers = p.core->tensix.issuers;
    issuers[MATH - UNPACK].now -= call.issue;
    issuers[PACK - UNPACK].now += call.issue;
    return PACK;
}

// Each of these says how the next call differs, and takes no time.
const RecordedRoutines routines{
    {"sfpu_from_pack", ROUTINE { return p.core->tensix.next_sfpu.from_pack = true; }},
    // A face, and the steps taken of its 8. Its thread is the one that holds DST.
    {"sfpu_on_face", ROUTINE {
         Tensix& t = p.core->tensix;
         t.next_sfpu = {t.acquired == t.committed, true, 1u << p.arg(0) % 4, std::min(p.arg(1), 8u) / 8.0};
         return true;
     }},
    // The scalars of the init before it.
    {"sfpu_constants", ROUTINE {
         for (int i = 0; i < 2; i++) p.core->tensix.sfpu.constants[i] = p.arg(i);
         p.core->tensix.sfpu.seeded = false;
         return true;
     }},
};

}  // namespace

bool init_sfpu(Processor& p, const Import& call) {
    Unit u(p, call);
    Tensix::SfpuScope scope = std::exchange(u.t.next_sfpu, {});
    u.t.sfpu_inits[scope.from_pack] = {&call, p.arg(0)};
    u.set_up(issue(p, call, scope));
    u.core.counters[ESTIMATED_CYCLES] += call.estimated[0] ? call.cycles[0] : 0;
    return true;
}

bool run_sfpu(Processor& p, const Import& call) {
    Unit u(p, call);
    Tensix::SfpuScope scope = std::exchange(u.t.next_sfpu, {});
    NanWatch watch = u.watch();
    u32 first = 1 + call.slots;
    SfpuCall work{{}, p.arg(first), p.arg(0), u.config.dst32, &watch, {p.arg(first + 1), p.arg(first + 2)}, &u.t.sfpu};
    if (!scope.raw) check_init(p, call, u.t.sfpu_inits[scope.from_pack]);
    for (u32 i = 0; i < 4; i++)
        work.slots[i] = i >= call.slots ? work.slots[0] : scope.from_pack ? &u.packed_slot(p.arg(1 + i)) : &u.slot(p.arg(1 + i));
    int variant = (work.options & APPROXIMATE ? 2 : 0) + (u.config.dst32 && !(work.options & NARROW));
    if (call.name == "erf_tile") variant = (variant & 2) + bool(work.options & PRECISE_INPUT);
    if (call.name == "typecast_tile") variant = cast_variant(Format(work.option(0)), Format(work.option(1)));
    constexpr u32 FACE_SETS[] = {0b1111, 0b0011, 0b0101, 0b0001};  // as the headers encode a VectorMode
    u32 faces = scope.faces ? scope.faces : FACE_SETS[work.options / FACES % 4];
    Time cycles = call.cycles[variant] * __builtin_popcount(faces) / 4 * scope.share;
    Thread thread = issue(p, call, scope);
    u.t.sfpu_free_at = u.work(thread, cycles, std::max(u.t.sfpu_free_at, thread == PACK ? u.handed_over() : 0)) + cycles;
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
