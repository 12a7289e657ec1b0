// The Tensix instructions that TT-NN's kernels issue directly: those that keep the threads in step.
#pragma once

namespace ckernel {

// What a thread waits for, and which of its units is held meanwhile.
struct p_stall {
    enum : uint32_t {
        NONE = 0, THCON = 1, UNPACK0 = 2, UNPACK1 = 4, PACK0 = 8, MATH = 0x10, SRCA_CLR = 0x20, SRCB_CLR = 0x40, SRCA_VLD = 0x80,
        SRCB_VLD = 0x100, XMOV = 0x200, TRISC_CFG = 0x400, WAIT_SFPU = 0x800, UNPACK = UNPACK0 | UNPACK1, PACK = PACK0,
        STALL_TDMA = 1, STALL_SYNC = 2, STALL_PACK = 4, STALL_UNPACK = 8, STALL_XMOV = 0x10, STALL_THCON = 0x20, STALL_MATH = 0x40,
        STALL_CFG = 0x80, STALL_SFPU = 0x100, STALL_THREAD = 0x1ff, STALL_ON_ZERO = 1, STALL_ON_MAX = 2,
    };
};

struct semaphore {
    enum : uint32_t { FPU_SFPU, MATH_PACK, UNPACK_TO_DEST, UNPACK_OPERAND_SYNC, PACK_DONE, UNPACK_SYNC, UNPACK_MATH_DONE, MATH_DONE };
    static constexpr uint32_t t6_sem(uint8_t index) { return 1 << index; }
};

namespace native {
enum class Thread { unpack, math, pack };
void post(uint32_t semaphore, Thread thread) TTC_NATIVE(t6_semaphore_post);
void get(uint32_t semaphore) TTC_NATIVE(t6_semaphore_get);
void wait_on_zero(uint32_t semaphore, Thread thread) TTC_NATIVE(t6_semaphore_wait_on_zero);

// The row of DST at which the SFPU works. A face has 16.
inline uint32_t dst_row;

TTC_INLINE void wait_on_semaphores(uint32_t semaphores) {
    if (semaphores != semaphore::t6_sem(semaphore::MATH_PACK)) ttc::unsupported("SEMWAIT on any semaphore but MATH_PACK");
    tile_regs_wait();
}
}  // namespace native

// The one program does not say which thread makes a call, but the unit that it names does.
TTC_INLINE void t6_semaphore_init(uint8_t index, uint8_t value, uint8_t) {
    for (; value; value--) native::post(index, native::Thread::pack);
}
template <uint32_t units = p_stall::NONE> TTC_INLINE void t6_semaphore_post(uint8_t index) {
    native::post(index, units & (p_stall::MATH | p_stall::WAIT_SFPU) ? native::Thread::math : native::Thread::pack);
}
template <uint32_t = p_stall::NONE> TTC_INLINE void t6_semaphore_get(uint8_t index) { native::get(index); }
template <uint32_t held> TTC_INLINE void t6_semaphore_wait_on_zero(uint8_t index) {
    using native::Thread;
    native::wait_on_zero(index, held & p_stall::STALL_PACK ? Thread::pack : held & p_stall::STALL_MATH ? Thread::math : Thread::unpack);
}

struct p_setrwc {
    enum : uint32_t { CLR_NONE = 0, CR_D = 4, SET_D = 4 };
};
namespace math {
TTC_INLINE void set_addr_mod_base() { native::dst_row = 0; }
TTC_INLINE void clear_addr_mod_base() {}
}  // namespace math

}  // namespace ckernel

// A thread's units work in order here, and the engine knows which half of DST each thread holds.
#define TTI_STALLWAIT(held, awaited) void()
#define TT_SETC16(setting, value) void()
#define TTI_SEMWAIT(held, semaphores, condition) ckernel::native::wait_on_semaphores(semaphores)
#define TTI_SETRWC(clear, relative, rows, b, a, counters) void(ckernel::native::dst_row = ((relative) ? ckernel::native::dst_row : 0) + (rows))
