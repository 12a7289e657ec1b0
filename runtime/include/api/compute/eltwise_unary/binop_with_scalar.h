#pragma once

#include_next "api/compute/eltwise_unary/binop_with_scalar.h"

#ifdef TTC_HOSTED
namespace ckernel {
enum { ADD_UNARY, SUB_UNARY, MUL_UNARY, DIV_UNARY, RSUB_UNARY };
}
#endif
