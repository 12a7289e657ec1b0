"""What each call costs, for the simulator's clock and the compiler's choices."""

from collections.abc import Sequence
from typing import NamedTuple

from ttc.hardware.cards import Card
from ttc.hardware.code_sizes import CODE_BYTES
from ttc.hardware.instruction_counts import INSTRUCTIONS
from ttc.hardware.kernel_api import CALLS, LIBRARY
from ttc.hardware.timing import Timing


class Cost(NamedTuple):
    cycles: float
    estimated: bool


# Cycles a tile on silicon, from the LLK performance harness as tt-metal's pull requests quote it.
# Costs move between releases: where there are several, this is the nearest to today's routine.
# The key is the function, whether it is the form for f32, and whether it is the approximation.
_MEASURED = {
    "blackhole": {
        ("abs_tile", False, False): 146,
        ("ceil_tile", False, False): 476,
        ("floor_tile", False, False): 476,
        ("exp_tile", False, False): 672,
        ("gelu_tile", False, False): 2848,
        ("gelu_tile", False, True): 221,
        ("gelu_tanh_tile", False, False): 2012,
        ("sigmoid_tile", False, False): 1247,
        ("sigmoid_tile", False, True): 221,
        ("tanh_tile", False, False): 764,
        ("tanh_tile", False, True): 160,
    },
    "wormhole": {
        ("ceil_tile", False, False): 520,
        ("floor_tile", False, False): 520,
        ("floor_tile", True, False): 522,
        ("trunc_tile", False, False): 408,
        ("cos_tile", False, False): 966,
        ("sin_tile", False, False): 838,
        ("div_binary_tile", False, False): 1475,
        ("exp_tile", False, False): 748,
        ("exp_tile", False, True): 128,
        ("exp2_tile", False, False): 863,
        ("silu_tile", False, False): 1387,
        ("tanh_tile", False, False): 767,
    },
}
# The median of those figures over the routines' instruction counts: some instructions stall.
_SFPU_CYCLES_PER_INSTRUCTION = 1.1
# Estimates. Library code multiplies, and mispredicts branches. A copied word is a load and a store.
_LIBRARY_CYCLES_PER_INSTRUCTION = 1.3
COPY_CYCLES_PER_BYTE = 1.5
PEAK_PHASE_CYCLES = 16
"""Of a tile product, by tt-metal's GEMM_FLOPS report. The timing model's figure adds overheads."""

# Estimates, by how many of a NoC command's registers each call writes or polls.
_ISSUE_SHARES = {
    "_with_state": 2 / 3,
    "_set_state": 2 / 3,
    "_set_trid": 1 / 3,
    "_set_channel": 1 / 3,
}

# Routines that only hand-written kernels call, each with the measured call that is most like it.
COSTED_AS = {
    "tilize_block": "copy_tile",
    "set_dst_width": "disable_fp32_dest_acc",
    "unary_bcast": "copy_tile",
    "sub_tiles_bcast_cols_custom": "sub_tiles_bcast_cols",
    "unpack_tilizeA_B_block": "copy_tile",
    "reduce_block_max_row": "reduce_tile",
    "reduce_tile_math": "reduce_tile",
    "pack_init": "pack_relu_config",
    "pack_block": "pack_tile",
    "pack_untilize_dest": "pack_tile",
    **{
        f"{op}_reuse_dest_{kind}": f"{op}_{kind}"
        for op in ("add", "sub", "mul")
        for kind in ("init", "tiles")
    },
}

LIBRARY_CYCLES = {name: INSTRUCTIONS[name][0] * _LIBRARY_CYCLES_PER_INSTRUCTION for name in LIBRARY}


def issue_cycles(card: Card, name: str) -> float:
    """What a call takes of the RISC-V that makes it."""
    timing = card.timing
    if name in LIBRARY_CYCLES:
        return LIBRARY_CYCLES[name]
    if name.endswith("arg_val"):
        return timing.l1_load
    if name.startswith("get_"):
        return 2  # a load from the processor's own memory
    if name.startswith(("cb_", "tile_regs")) or "_barrier" in name or "_flushed" in name:
        return timing.buffer_call
    if name.removeprefix("noc_semaphore_") in ("set", "add", "wait", "wait_min"):
        return timing.buffer_call
    if name.startswith("fabric_"):
        return timing.write_issue if name == "fabric_send" else timing.buffer_call
    if name.startswith("noc_"):
        whole = timing.read_issue if "read" in name else timing.write_issue
        part = next((part for end, part in _ISSUE_SHARES.items() if name.endswith(end)), 1)
        return whole * part
    if name not in INSTRUCTIONS:
        return timing.tile_call * (name in CALLS)
    return INSTRUCTIONS[name][0] * timing.setting_issue * (CALLS[name].init is None)


def fetched_bytes(name: str) -> int:
    """The code that a call adds to each of the threads that make it, which they share evenly."""
    threads = CALLS[name].threads if name in CALLS else ()
    return CODE_BYTES.get(name, (0, 0))[1] // max(1, len(threads))


def unit_cost(card: Card, name: str, dst32: bool = True, approximate: bool = False) -> Cost:
    """What an SFPU function takes for a tile, or an init or a reconfig takes of its threads."""
    counts = INSTRUCTIONS.get(name, (0,))
    if CALLS[name].init is None:
        return Cost(counts[0] * card.timing.setting_cycles_per_instruction, True)
    count = counts[2 * approximate + dst32]
    # A figure holds for each form that runs the same instructions.
    for (function, wide, coarse), cycles in _MEASURED[card.arch].items():
        if function == name and counts[2 * coarse + wide] == count:
            return Cost(cycles, False)
    return Cost(count * _SFPU_CYCLES_PER_INSTRUCTION, True)


def init_cycles(card: Card, name: str) -> float:
    """What the compiler expects an init or a reconfig to add. About half of its issue is hidden."""
    return unit_cost(card, name).cycles + issue_cycles(card, name) / 2


def throttle_level(card: Card, cores: int) -> int:
    """The MM_THROTTLE of a generated matmul: the mildest, wherever the vendor would allow one."""
    return int(cores > (card.most_unthrottled_cores or cores))


def matmul_phase(timing: Timing, throttle: int) -> float:
    return max(timing.matmul_phase, PEAK_PHASE_CYCLES / timing.throttled_shares[throttle])


def dispatch_ns(
    timing: Timing,
    kernel_ns: float,
    code_bytes: Sequence[int],
    lists: int = 0,
    args: int = 0,
    buffer_groups: int = 1,
) -> float:
    """What a launch adds to its kernels' time, among other launches in a trace.

    The dispatcher sends one program while another runs, so a long kernel hides all but the least
    gap. `code_bytes` has those of each group of cores that run the same kernels. `lists` is how
    many kernels of single cores have their own arguments, `args` in all.
    """
    largest, *others = sorted(code_bytes, reverse=True) or [0]
    sending = timing.dispatch_setup_ns + largest * timing.dispatch_byte_ns
    sending += len(others) * timing.dispatch_kernel_group_ns
    sending += sum(others) * timing.dispatch_group_byte_ns
    sending += max(0, buffer_groups - 1) * timing.dispatch_buffer_group_ns
    sending += lists * timing.dispatch_list_ns + args * timing.dispatch_arg_ns
    return max(timing.dispatch_ns, sending - kernel_ns)
