#pragma once

#include "api/dataflow/dfb_binding_token.h"

#define DFB_TEMPLATE_DECL
#define DFB_CLASS DataflowBuffer
class DataflowBuffer;
using DataflowBufferAnyPattern = DataflowBuffer;
template <class T> inline constexpr bool is_dataflow_buffer_v = __is_same(T, DataflowBuffer);
