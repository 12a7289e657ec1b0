// The RV32IM interpreter. Code is decoded once, and lies apart from the memory that kernels reach.
#include <stdexcept>

#include "recording.h"

namespace ttc {

#define TTC_OPS(X)                                                                                    \
    X(ILLEGAL) X(CONSTANT) X(JAL) X(JALR) X(CALL) X(NOP) X(BEQ) X(BNE) X(BLT) X(BGE) X(BLTU) X(BGEU)  \
    X(LB) X(LH) X(LW) X(LBU) X(LHU) X(SB) X(SH) X(SW) X(ADDI) X(SLLI) X(SLTI) X(SLTIU) X(XORI)        \
    X(SRLI) X(ORI) X(ANDI) X(SRAI) X(ADD) X(SLL) X(SLT) X(SLTU) X(XOR) X(SRL) X(OR) X(AND) X(SUB)     \
    X(SRA) X(MUL) X(MULH) X(MULHSU) X(MULHU) X(DIV) X(DIVU) X(REM) X(REMU)

enum Op : u8 {
#define X(name) name,
    TTC_OPS(X)
#undef X
};

static int trap_at(const Image& image, u32 address) {
    auto found = std::find(image.traps.begin(), image.traps.end(), address);
    return found == image.traps.end() ? -1 : found - image.traps.begin();
}

// The immediate of a jump or branch becomes the index of its target.
static Instruction decode(const Image& image, u32 word, u32 index, u32 count, u32& branches) {
    u32 funct3 = word >> 12 & 7, funct7 = word >> 25, pc = CODE_BASE + 4 * index;
    u8 rd = word >> 7 & 31;
    i32 sign = i32(word) >> 31;
    auto make = [&](int op, i32 immediate) {
        return Instruction{u8(op), u8(rd ? rd : 32), u8(word >> 15 & 31), u8(word >> 20 & 31), immediate};
    };
    auto jump = [&](int op, u32 offset) {
        u32 target = pc + offset - CODE_BASE;
        return target % 4 || target / 4 >= count ? make(ILLEGAL, 0) : make(op, target / 4);
    };
    switch (word & 127) {
    case 0x37: return make(CONSTANT, word & ~0xFFFu);
    case 0x17: return make(CONSTANT, pc + (word & ~0xFFFu));
    case 0x6F: {
        u32 offset = u32(sign) << 20 | (word & 0xFF000) | (word >> 9 & 0x800) | (word >> 20 & 0x7FE);
        int trap = trap_at(image, pc + offset);
        return trap >= 0 && rd == 1 ? make(CALL, trap) : jump(JAL, offset);
    }
    case 0x67: return make(funct3 ? ILLEGAL : JALR, i32(word) >> 20);
    case 0x63: {
        constexpr Op ops[] = {BEQ, BNE, ILLEGAL, ILLEGAL, BLT, BGE, BLTU, BGEU};
        rd = 1 + branches++ % 255;  // its place in the predictor
        return jump(ops[funct3], u32(sign) << 12 | (word << 4 & 0x800) | (word >> 20 & 0x7E0) | (word >> 7 & 0x1E));
    }
    case 0x03: {
        constexpr Op ops[] = {LB, LH, LW, ILLEGAL, LBU, LHU, ILLEGAL, ILLEGAL};
        return make(ops[funct3], i32(word) >> 20);
    }
    case 0x23: return make(funct3 < 3 ? SB + funct3 : ILLEGAL, (i32(word) >> 20 & ~31) | rd);
    case 0x13:
        if (funct3 == 5 && funct7 == 32) return make(SRAI, word >> 20 & 31);
        return make(funct3 % 4 == 1 && funct7 ? ILLEGAL : ADDI + funct3, i32(word) >> 20);
    case 0x33:
        if (funct7 == 32) return make(funct3 == 0 ? SUB : funct3 == 5 ? SRA : ILLEGAL, 0);
        return make(funct7 == 0 ? ADD + funct3 : funct7 == 1 ? MUL + funct3 : ILLEGAL, 0);
    case 0x0F: return make(NOP, 0);
    default: return make(ILLEGAL, 0);
    }
}

Image::Image(const std::string& code, std::string statics, u32 start, std::vector<std::pair<u32, Import>> called)
    : data(std::move(statics)), entry(start), call_sites(called.size()) {
    u32 count = code.size() / 4, branches = 0;
    if (entry % 4 || (entry - CODE_BASE) / 4 >= count) throw std::invalid_argument("its entry point is outside its code");
    for (auto& [address, import] : called) {
        traps.push_back(address);
        imports.push_back(std::move(import));
    }
    for (u32 index = 0; index < count; index++) {
        u32 word;
        std::memcpy(&word, code.data() + 4 * index, 4);
        instructions.push_back(decode(*this, word, index, count, branches));
        if (instructions.back().op == CALL) call_sites[instructions.back().immediate]++;
    }
    instructions.push_back({ILLEGAL, 32, 0, 0, 0});
}

static INLINE u8* in_l1(Processor& p, u32 address, u32 size, bool write, u32 pc) {
    const Processor::Window& window = p.windows[write][address / Processor::Window::MOST_BYTES % 64];
    if (address % size == 0 && u64(address - window.begin) + size <= window.size) return p.core->l1.base() + address;
    p.pc = pc;
    return p.open_window(address, size, write);
}

void Processor::reset_pipeline() {
    const Timing& timing = machine->chip.timing;
    size_t pieces = kernel->image->instructions.size();
    pipeline.predictor.reset();
    pipeline.stores.reset();
    pipeline.caches[0].reset(pieces, role == READER ? timing.reader_cache_bytes : timing.cache_bytes);
    if (role != COMPUTE) return;
    pipeline.caches[MATH - UNPACK].reset(pieces, timing.math_cache_bytes);
    pipeline.caches[PACK - UNPACK].reset(pieces, timing.cache_bytes);
}

// On the chip a call is inlined code, which each thread that takes part has to fetch.
static INLINE void fetch_call(Processor& p, const Import& call, u32 site) {
    double rate = p.machine->chip.timing.fetch_byte;
    for (int thread = 0; thread < 3; thread++)
        if (call.threads >> thread & 1)
            if (u32 missed = p.pipeline.caches[thread].fetch(site, call.code_bytes)) p.core->tensix.issuers[thread].now += missed * rate;
}

// Runs about `budget` instructions. Returns false if the processor ended or has to wait.
static bool interpret(Processor& p, i64 budget) {
    static const void* const labels[] = {
#define X(name) &&do_##name,
        TTC_OPS(X)
#undef X
    };
    const Image& image = *p.kernel->image;
    const Timing& timing = p.machine->chip.timing;
    const Instruction *const code = image.instructions.data(), *i = code + (p.pc - CODE_BASE) / 4;
    const Instruction* run_start = i;  // instructions are counted a straight run at a time
    const u32 l1_load = timing.l1_load - 1, l1_store = timing.l1_store, mispredict = timing.mispredict;
    const bool coalesces = timing.coalesces_stores, moves_data = p.role != COMPUTE;
    const bool times_calls = image.times_calls && p.machine->options.timeline;
    Pipeline& pipeline = p.pipeline;
    Recorder* const& recorder = p.machine->options.recorder;
    const u32 multiply = timing.multiply - 1, divide = timing.divide - 1;
    u32* const x = p.x;
    u8* const local = p.local.data();
    const u64 local_bytes = p.local.size();
    u64 count = 0, extra = 0, stores = 0, missed = 0;
    u32 target;
    int trap;

    auto here = [&] { return CODE_BASE + 4 * u32(i - code); };
    auto settle = [&] {
        count += i - run_start;
        run_start = i;
        p.pc = here();
        p.cycles += count + extra + missed * timing.fetch_byte;
        p.quiet += count;
        p.effects += stores;
        budget -= count + 1;
        count = extra = stores = missed = 0;
    };
    // A straight run is one piece of code to the cache, and is known by its last instruction.
    auto fetch = [&](u32 inlined) {
        if (moves_data) missed += pipeline.caches[0].fetch(i - code, 4 * (i - run_start + 1) + inlined);
    };
    auto store_stall = [&](u32 address) {
        u64 now = i64(p.core->clocks[p.role].now * moves_data + p.cycles - p.charged + missed * timing.fetch_byte) + count + extra + (i - run_start);
        return pipeline.stores.push(now, address, l1_store, coalesces);
    };

#define NEXT goto* labels[(++i)->op]
#define A x[i->rs1]
#define B x[i->rs2]
#define K u32(i->immediate)
#define SET(name, value) do_##name : x[i->rd] = (value); NEXT;
#define SLOW(name, cost, value) do_##name : extra += cost; x[i->rd] = (value); NEXT;
#define BRANCH(name, condition) do_##name : \
    if (condition) { extra += mispredict * pipeline.predictor.mispredicts(i->rd, true); target = K; goto jump; } \
    extra += mispredict * pipeline.predictor.mispredicts(i->rd, false); NEXT;
#define ACCESS(T, write)                                                                     \
    u32 address = A + K;                                                                     \
    bool is_local = address % sizeof(T) == 0 && u64(address - LOCAL_BASE) + sizeof(T) <= local_bytes; \
    u8* at = is_local ? local + (address - LOCAL_BASE) : (extra += write ? store_stall(address) : l1_load, in_l1(p, address, sizeof(T), write, here()));
#define LOAD(name, T) do_##name : { ACCESS(T, false) T value; std::memcpy(&value, at, sizeof value); x[i->rd] = value; } NEXT;
#define STORE(name, T) do_##name : { ACCESS(T, true) T value = B; std::memcpy(at, &value, sizeof value); stores++; \
    if (!is_local && recorder) recorder->store(*p.core, address, at, sizeof value); } NEXT;

    goto* labels[i->op];
    SET(CONSTANT, K) SET(ADDI, A + K) SET(SLLI, A << K) SET(SLTI, i32(A) < i32(K)) SET(SLTIU, A < K)
    SET(XORI, A ^ K) SET(SRLI, A >> K) SET(ORI, A | K) SET(ANDI, A & K) SET(SRAI, i32(A) >> K)
    SET(ADD, A + B) SET(SUB, A - B) SET(SLL, A << B % 32) SET(SLT, i32(A) < i32(B)) SET(SLTU, A < B)
    SET(XOR, A ^ B) SET(SRL, A >> B % 32) SET(SRA, i32(A) >> B % 32) SET(OR, A | B) SET(AND, A & B)
    SLOW(MUL, multiply, A * B) SLOW(MULH, multiply, i64(i32(A)) * i32(B) >> 32)
    SLOW(MULHSU, multiply, i64(i32(A)) * i64(B) >> 32) SLOW(MULHU, multiply, u64(A) * B >> 32)
    SLOW(DIV, divide, B ? u32(i64(i32(A)) / i32(B)) : ~0u) SLOW(DIVU, divide, B ? A / B : ~0u)
    SLOW(REM, divide, B ? u32(i64(i32(A)) % i32(B)) : A) SLOW(REMU, divide, B ? A % B : A)
    BRANCH(BEQ, A == B) BRANCH(BNE, A != B) BRANCH(BLT, i32(A) < i32(B)) BRANCH(BGE, i32(A) >= i32(B))
    BRANCH(BLTU, A < B) BRANCH(BGEU, A >= B)
    LOAD(LB, int8_t) LOAD(LH, int16_t) LOAD(LW, u32) LOAD(LBU, u8) LOAD(LHU, u16)
    STORE(SB, u8) STORE(SH, u16) STORE(SW, u32)
do_NOP:
    NEXT;
do_ILLEGAL:
    p.pc = here();
    p.fault("an illegal instruction: a trap, a failed check, or the end of a function that returns no value");
do_JAL:
    x[i->rd] = here() + 4;
    target = K;
    goto jump;
do_JALR:
    target = (A + K) & ~1u;
    if (target % 4 == 0 && (target - CODE_BASE) / 4 < image.instructions.size()) {
        x[i->rd] = here() + 4;
        target = (target - CODE_BASE) / 4;
        goto jump;
    }
    if ((trap = trap_at(image, target)) >= 0) goto call;
    settle();
    if (target || i->rd != 32) p.fault("jumps to ", hex(target), ", which is outside its code");
    if (p.role == COMPUTE && !finish_reserve(p)) return false;
    check_exit(p);
    p.state = Processor::DONE;
    return false;
do_CALL:
    trap = i->immediate;
call:
    if (moves_data) fetch(image.imports[trap].code_bytes);
    settle();
    if (const Import& import = image.imports[trap]; !(recorder && import.is_recorded ? recorder->call(p, trap) : import.routine(p, import))) return false;
    if (!moves_data) fetch_call(p, image.imports[trap], i - code);
    if (times_calls) p.time_call();
    run_start = ++i;  // the call itself is in the routine's cost
    goto* labels[i->op];
jump:
    fetch(0);
    count += i - run_start + 1;
    run_start = i = code + target;
    if (i64(count) < budget) goto* labels[i->op];
    settle();
    return true;
}

void Processor::run() {
    constexpr i64 FIRST_SLICE = 64, YIELDING_SLICE = 4096, LAST_SLICE = 65536;
    constexpr u64 MOST_QUIET = u64(1) << 30;
    u64 effects_at_start = effects;
    close_windows();
    for (i64 slice = quiet > LAST_SLICE ? LAST_SLICE : FIRST_SLICE;; slice = std::min(2 * slice, LAST_SLICE)) {
        u32 before[32], pc_before = pc;
        u64 effects_before = effects, quiet_before = quiet;
        std::copy_n(x, 32, before);
        bool running = interpret(*this, slice);
        machine->spend(slice);
        // A compute kernel's units can be far ahead of its earliest thread.
        Time latest = time();
        for (int thread = UNPACK; role == COMPUTE && thread <= PACK; thread++) latest = std::max(latest, core->clocks[thread].now);
        if (latest > machine->options.cycle_limit)
            fault("a runaway loop: still running after ", u64(machine->options.cycle_limit), " cycles (TTC_CYCLE_LIMIT)");
        if (!running) break;
        if (quiet > MOST_QUIET) fault("a runaway loop: ", MOST_QUIET, " instructions without a call of the kernel API");
        if (effects == effects_before && pc == pc_before && std::equal(x, x + 32, before)) {
            wait(ON_MEMORY);  // it polls: only a change in memory can end the loop
            break;
        }
        // Code that touches nothing shared may run on, so one core finds a runaway loop for all.
        bool alone = !open_windows && quiet >= quiet_before + slice / 2;
        if (slice >= YIELDING_SLICE && !alone && !catch_up()) break;
    }
    if (effects != effects_at_start) {
        State own = state;
        state = READY;
        core->wake(ON_MEMORY, time());
        state = own;
    }
    if (state == READY) machine->schedule(time(), Event::RUN, this);
}

}  // namespace ttc
