#pragma once

#include_next "api/compute/quantization.h"

#ifdef TTC_HOSTED
namespace ckernel {
TTC_NOT_MODELLED(quant_int8_tile)
TTC_NOT_MODELLED(quant_int8_tile_init)
TTC_NOT_MODELLED(quant_uint8_tile_init)
TTC_NOT_MODELLED(requant_int8_tile)
TTC_NOT_MODELLED(requant_int8_tile_init)
TTC_NOT_MODELLED(requant_uint8_tile_init)
TTC_NOT_MODELLED(requant_int8_in_tile)
TTC_NOT_MODELLED(requant_int8_in_tile_init)
TTC_NOT_MODELLED(requant_int8_in_uint8_out_tile_init)
TTC_NOT_MODELLED(requant_int8_in_int8_out_tile)
TTC_NOT_MODELLED(requant_int8_in_int8_out_tile_init)
TTC_NOT_MODELLED(dequant_int8_tile)
TTC_NOT_MODELLED(dequant_int8_tile_init)
}  // namespace ckernel
#endif
