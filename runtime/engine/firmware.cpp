// What the firmware tells a kernel: its arguments, its core and the time.
#include "machine.h"

namespace ttc {
namespace {

// Whether the kernel was given the argument. The chip would hand it whatever follows the list.
bool is_given(Processor& p, const std::vector<u32>& args, bool common, u32 slack) {
    if (p.arg(0) < args.size() + slack) return true;
    p.hazard("reads ", common ? "common " : "", "runtime argument ", i32(p.arg(0)), ", but the kernel was given ", args.size());
    return false;
}

u32 base_of(u32 list) { return ARGS_BASE + list * ARGS_BYTES; }

bool arg_value(Processor& p, const Import& call, bool common) {
    const std::vector<u32>& args = common ? *p.common_args : *p.args;
    u32 list = 2 * p.role + common;
    p.cycles += call.issue;
    if (!is_given(p, args, common, 0)) return p.give(0);
    return p.give(4 * p.arg(0) < p.core->mapped_args[list] ? p.core->word(base_of(list) + 4 * p.arg(0)) : args[p.arg(0)]);
}

// Arguments are copied into L1 only for a kernel that asks where they are.
bool arg_address(Processor& p, const Import& call, bool common) {
    const std::vector<u32>& args = common ? *p.common_args : *p.args;
    is_given(p, args, common, 1);
    u32 list = 2 * p.role + common, size = std::min<size_t>(4 * args.size(), ARGS_BYTES);
    if (size && !p.core->mapped_args[list]) std::memcpy(p.core->l1.bytes(base_of(list), size), args.data(), size);
    p.core->mapped_args[list] = size;
    p.cycles += call.issue;
    return p.give(base_of(list) + 4 * p.arg(0));
}

bool timestamp(Processor& p, const Import& call) {
    p.cycles += call.issue;
    return p.give(u64(p.time()));
}

const Routines routines{
    {"get_arg_val", ROUTINE { return arg_value(p, call, false); }},
    {"get_common_arg_val", ROUTINE { return arg_value(p, call, true); }},
    {"get_arg_addr", ROUTINE { return arg_address(p, call, false); }},
    {"get_common_arg_addr", ROUTINE { return arg_address(p, call, true); }},
    {"get_absolute_logical_x", ROUTINE { return p.give(p.core->x); }},
    {"get_absolute_logical_y", ROUTINE { return p.give(p.core->y); }},
    {"get_timestamp_32b", timestamp},
    {"get_timestamp", timestamp},
    {"riscv_wait", ROUTINE {
         p.cycles += p.arg(0);
         return true;
     }},
    {"own_noc_x", ROUTINE { return p.give(p.machine->chip.noc_x[p.core->x]); }},
    {"own_noc_y", ROUTINE { return p.give(p.machine->chip.noc_y[p.core->y]); }},
};

}  // namespace
}  // namespace ttc
