#pragma once

#include_next "api/compute/eltwise_unary/rsub.h"

#ifdef TTC_HOSTED
#include "api/compute/eltwise_unary/binop_with_scalar.h"
#endif
