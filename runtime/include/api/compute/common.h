// What every compute kernel needs: startup, DST, the packer and the unpackers' formats.
#pragma once

#ifndef COMPILE_FOR_TRISC
#error "only a compute kernel can include the compute API"
#endif

#include "llk_defs.h"
#include "ttc/power.h"

#ifndef DST_ACCUM_MODE
#define DST_ACCUM_MODE true
#endif
#ifndef APPROX
#define APPROX false
#endif

// One interpreter stands for the three threads.
#define UNPACK(...) __VA_ARGS__
#define MATH(...) __VA_ARGS__
#define PACK(...) __VA_ARGS__

// Parameters of many calls that the engine has no use for: it knows DST's width, and each call's line.
#define TTC_WIDTH bool = DST_ACCUM_MODE
#define TTC_LINE uint32_t = 0

#ifdef TTC_HOSTED
#include "internal/circular_buffer_interface.h"
#include "internal/compute/descriptors.h"
#endif
#include "internal/compute/dst.h"
#include "internal/compute/formats.h"
#include "internal/compute/instructions.h"
#include "internal/compute/packer.h"

using namespace ckernel;

#ifdef TTC_HOSTED
#include "internal/compute/llk.h"
#endif
