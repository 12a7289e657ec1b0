// Tells the unpackers and the packer the format of what comes next. The engine takes the shape of
// tiles from their buffer, so the calls that differ only in setting that are the same here.
#pragma once

namespace ckernel {

namespace native {
uint32_t format(uint32_t cb) TTC_NATIVE(get_dataformat);
// Given the old buffer too, each does nothing unless the two formats differ.
#ifdef DATA_FORMATS_DEFINED
constexpr TTC_INLINE bool differ(uint32_t a, uint32_t b) {
    return unpack_src_format[a] != unpack_src_format[b] || unpack_dst_format[a] != unpack_dst_format[b];
}
#else
TTC_INLINE bool differ(uint32_t a, uint32_t b) { return format(a) != format(b); }
#endif
#define TTC_RECONFIG(name, routine)             \
    void name(uint32_t cb) TTC_NATIVE(routine); \
    TTC_INLINE void name(uint32_t old_cb, uint32_t cb) { if (differ(old_cb, cb)) name(cb); }
TTC_RECONFIG(src_a, reconfig_data_format_srca)
TTC_RECONFIG(src_b, reconfig_data_format_srcb)
TTC_RECONFIG(packed, pack_reconfig_data_format)
#undef TTC_RECONFIG
}  // namespace native

template <bool = false> TTC_INLINE void pack_reconfig_data_format(uint32_t cb) { native::packed(cb); }
template <bool = false> TTC_INLINE void pack_reconfig_data_format(uint32_t old_cb, uint32_t cb) { native::packed(old_cb, cb); }

#define TTC_RECONFIG(both, left, right, call)                                                                  \
    TTC_INLINE void left(uint32_t cb) { call(native::src_a(cb)); }                                             \
    TTC_INLINE void right(uint32_t cb) { call(native::src_b(cb)); }                                            \
    TTC_INLINE void left(uint32_t old_cb, uint32_t cb) { call(native::src_a(old_cb, cb)); }                    \
    TTC_INLINE void right(uint32_t old_cb, uint32_t cb) { call(native::src_b(old_cb, cb)); }                   \
    template <SrcOrder order = SrcOrder::Regular> TTC_INLINE void both(uint32_t in0, uint32_t in1) {           \
        left(order == SrcOrder::Regular ? in0 : in1), right(order == SrcOrder::Regular ? in1 : in0);           \
    }                                                                                                          \
    template <SrcOrder order = SrcOrder::Regular>                                                              \
    TTC_INLINE void both(uint32_t old0, uint32_t in0, uint32_t old1, uint32_t in1) {                           \
        if (order == SrcOrder::Regular) left(old0, in0), right(old1, in1);                                     \
        else left(old1, in1), right(old0, in0);                                                                \
    }
TTC_RECONFIG(reconfig_data_format, reconfig_data_format_srca, reconfig_data_format_srcb, )
#ifdef TTC_HOSTED
#define TTC_NOTHING(...)
TTC_RECONFIG(reconfig_data_format_skip_int8, reconfig_data_format_srca_skip_int8, reconfig_data_format_srcb_skip_int8, )
TTC_RECONFIG(reconfig_full_operand, reconfig_full_operand_srca, reconfig_full_operand_srcb, )
TTC_RECONFIG(reconfig_tile_shape, reconfig_tile_shape_srca, reconfig_tile_shape_srcb, TTC_NOTHING)
#undef TTC_NOTHING
#endif
#undef TTC_RECONFIG

}  // namespace ckernel
