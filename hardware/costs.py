"""What each call costs, for the simulator's clock and the compiler's choices."""

from typing import NamedTuple

from ttc.hardware.cards import Card
from ttc.hardware.kernel_api import CALLS


class Cost(NamedTuple):
    cycles: float
    estimated: bool


def _each(names: str, cycles: float) -> dict[str, float]:
    return dict.fromkeys(names.split(), cycles)


def _soft_float(mode: str, add: float, multiply: float, divide: float) -> dict[str, float]:
    names = "eq{}2 ne{}2 lt{}2 le{}2 gt{}2 ge{}2 unord{}2 fix{}si fixuns{}si fix{}di fixuns{}di"
    names += " floatsi{} floatunsi{} floatdi{} floatundi{}"
    costs = {"add{}3": add, "sub{}3": add, "mul{}3": multiply, "div{}3": divide}
    return {
        f"__{name.format(mode)}": cost for name, cost in (_each(names, add / 2) | costs).items()
    }


# Estimates: about how many float operations each takes in a C library without an FPU.
_MATH_OPERATIONS = (
    _each("floor ceil trunc round rint nearbyint fmin fmax nextafter ldexp", 0.5)
    | _each("fma sqrt fmod remainder", 4)
    | _each("exp exp2 log log2 log10 cbrt sin cos hypot", 20)
    | _each("expm1 log1p tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc atan2", 30)
    | _each("pow lgamma tgamma", 70)
)
MATH_FUNCTIONS = tuple(_MATH_OPERATIONS)

LIBRARY_CYCLES = (
    _soft_float("sf", 60, 70, 120)
    | _soft_float("df", 90, 140, 300)
    | _each("__extendsfdf2 __truncdfsf2", 35)
    | _each("__udivdi3 __umoddi3 __divdi3 __moddi3", 150)
    | _each("__ashldi3 __lshrdi3 __ashrdi3 memcpy memmove memset", 12)
    | {f"{name}f": 65 * count for name, count in _MATH_OPERATIONS.items()}
    | {name: 115 * count for name, count in _MATH_OPERATIONS.items()}
)
"""Estimates for the routines of libgcc, libc and libm, which the simulator runs natively."""

COPY_CYCLES_PER_BYTE = 1.0  # estimate: a load and a store for each word


def issue_cycles(card: Card, name: str) -> float:
    """What a call takes of the RISC-V that makes it."""
    timing = card.timing
    if name in LIBRARY_CYCLES:
        return LIBRARY_CYCLES[name]
    if name.startswith("get_"):
        return 3
    if name.startswith(("cb_", "tile_regs")) or name.endswith(("_barrier", "_flushed")):
        return timing.buffer_call
    if name in ("noc_semaphore_set", "noc_semaphore_wait", "noc_semaphore_wait_min"):
        return timing.buffer_call
    if name.startswith("noc_"):
        return timing.read_issue if "read" in name else timing.write_issue
    return timing.tile_call if name in CALLS else 0


def unit_cost(card: Card, name: str, dst32: bool = True, approximate: bool = False) -> Cost:
    """What an SFPU function takes for a tile, or an init or a reconfig takes of its threads."""
    if CALLS[name].init is None:
        return Cost(card.timing.init, True)
    return Cost(300, True)
