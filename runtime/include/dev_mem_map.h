// The parts of L1 that kernels name. runtime/engine/plan.h has the same zeros.
#pragma once

#define MEM_L1_BASE 0
#ifdef ARCH_BLACKHOLE
#define MEM_L1_SIZE (1536 * 1024)
#else
#define MEM_L1_SIZE (1464 * 1024)
#endif
#define MEM_ZEROS_BASE 0x800
#define MEM_ZEROS_SIZE 512
