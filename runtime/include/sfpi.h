// The simulator models the SFPU a routine at a time, so code in the vendor's vector language builds but does not run.
#pragma once

#include "ttc/kernel.h"

namespace sfpi {
struct vFloat {
    template <class... Values> vFloat(Values...) { ttc::unsupported("SFPI code"); }
};
#define TTC_OPERATOR(op) inline vFloat operator op(vFloat, vFloat) { return {}; }
TTC_OPERATOR(+) TTC_OPERATOR(-) TTC_OPERATOR(*) TTC_OPERATOR(<) TTC_OPERATOR(>) TTC_OPERATOR(<=) TTC_OPERATOR(>=)
#undef TTC_OPERATOR

constexpr struct {
    vFloat operator[](int) const { return {}; }
    void operator++(int) const {}
    void operator+=(int) const {}
} dst_reg;
}  // namespace sfpi

#define v_if(condition) { void(condition);
#define v_elseif(condition) } { void(condition);
#define v_else } {
#define v_endif }
