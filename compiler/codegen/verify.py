"""Rejects kernels that would hang or overflow on the chip.

Expects kernels as allocate-l1 leaves them, and changes nothing. Each circular buffer must be
reserved, pushed and popped equally often, in amounts that divide it. DST slots, L1, the number of
circular buffers and the code must be within the card's limits. The channels of a pipeline must
be unable to deadlock.
"""

import math
from collections import Counter
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import VerifyException

from ttc.compiler.codegen.code import trip_count
from ttc.compiler.planning import placement
from ttc.dialects import cb, program
from ttc.dialects.calls import CallOp, as_value
from ttc.dialects.index import Expr
from ttc.dialects.pipeline import pipelines
from ttc.hardware.cards import CARDS, Card
from ttc.hardware.code_sizes import CODE_BYTES

_SIGNALS = ("cb_reserve_back", "cb_push_back", "cb_wait_front", "cb_pop_front")
# What the vendor's compiler adds to our figures for the calls: start-up code, loops and addresses.
_KERNEL_BYTES = 2048
_OP_BYTES = 48
_WORD_BYTES = 4


class TooLargeError(VerifyException):
    """A program that is right, but needs more than the card has."""

    def __init__(self, problem: str, program: str = "") -> None:
        super().__init__(f"program {program}: {problem}" if program else problem)
        self.program = program


def _signals(block: Block) -> Counter[tuple[cb.BufferOp, str]]:
    """How many tiles each call on each buffer covers in one run of `block`."""
    totals: Counter[tuple[cb.BufferOp, str]] = Counter()
    for op in block.ops:
        if isinstance(op, scf.ForOp):
            totals.update({key: n * trip_count(op) for key, n in _signals(op.body.block).items()})
        elif isinstance(op, scf.IfOp) and program.EVERY_KERNEL in op.attributes:
            totals.update(_signals(op.true_region.block))
        elif isinstance(op, scf.IfOp):
            first, second = (_signals(r.block) if r.blocks else Counter() for r in op.regions)
            # What a branch both fills and empties, the other need not touch.
            for buffer, call in (first - second) + (second - first):
                made, taken = first[buffer, "cb_push_back"], first[buffer, "cb_pop_front"]
                is_own = made == taken > 0 and not second[buffer, call]
                if call != "cb_wait_front" and not is_own:
                    raise VerifyException("the branches of an if use circular buffers differently")
            totals.update(first | second)
        elif isinstance(op, CallOp) and op.CALL.name in _SIGNALS:
            buffer, count = cb.buffer_of(as_value(op.args[0])), op.args[1]
            if op.CALL.name == "cb_wait_front" and count.terms:
                # Each of a run of growing waits is for at least one more step.
                count = Expr(math.gcd(count.constant, *count.terms.values()))
            if count.terms or count.constant < 1 or buffer.pages.data % count.constant:
                raise VerifyException(
                    f"{op.CALL.name} of {count} tiles does not divide "
                    f"the {buffer.pages.data} of {buffer.label.data}"
                )
            totals[buffer, op.CALL.name] += count.constant
    return totals


def _verify_balance(definition: program.KernelsOp) -> None:
    totals: Counter[tuple[cb.BufferOp, str]] = Counter()
    for kernel in definition.kernels.values():
        totals.update(_signals(kernel.body.block))
    for buffer in cb.buffers_of(definition):
        reserved, pushed, awaited, popped = (totals[buffer, call] for call in _SIGNALS)
        if not reserved == pushed == popped <= awaited:
            raise VerifyException(
                f"{buffer.label.data} is unbalanced: {reserved} tiles reserved, {pushed} pushed, "
                f"{awaited} waited for and {popped} popped"
            )


def _verify_dst(definition: program.KernelsOp, card: Card) -> None:
    slots = definition.dst_tiles(card) // (1 if definition.dst_full_sync else 2)
    for op in definition.walk():
        if isinstance(op, CallOp) and "dst" in op.CALL.params:
            args = op.args
            last = max(
                a.high for a, kind in zip(args, op.CALL.params, strict=False) if kind == "dst"
            )
            if op.CALL.name == "matmul_block":
                last += args[6].high * args[7].high - 1
            if last >= slots:
                raise VerifyException(f"{op.CALL.name} uses slot {last} of DST, which has {slots}")


def _op_bytes(op: Operation, seen: set[tuple[str, str]]) -> int:
    """A call's later uses share the functions that its first one brings."""
    if isinstance(op, CallOp):
        is_first = (key := (op.CALL.name, op.template_text)) not in seen
        seen.add(key)
        return op.CALL.code_bytes if is_first else CODE_BYTES.get(op.CALL.name, (0, 0))[1]
    inner = sum(
        _op_bytes(each, seen) for region in op.regions for b in region.blocks for each in b.ops
    )
    if isinstance(op, scf.ForOp) and program.UNROLL in op.attributes:
        # Its copies share their arithmetic.
        each = (o.CALL.code_bytes if isinstance(o, CallOp) else _WORD_BYTES for o in op.walk())
        inner += sum(each) * (trip_count(op) - 1)
    return inner + _OP_BYTES


def code_bytes(definition: program.KernelsOp) -> int:
    """What the vendor's compiler would make of the kernels, at most."""
    ops = sum(_op_bytes(op, set()) for op in definition.body.ops)
    return ops + _KERNEL_BYTES * (len(definition.kernels) + 2)


def _verify_size(definition: program.KernelsOp, card: Card, l1_bytes: int, words: int) -> None:
    """The reader and the writer each get a table of so many `words`."""
    buffers = cb.buffers_of(definition)
    limits = {
        "bytes of L1": (sum(b.size_bytes for b in buffers), l1_bytes),
        "circular buffers": (len(buffers), card.circular_buffers),
        "semaphores": (definition.semaphores.data, card.semaphores),
        "runtime arguments": (words + sum(card.grid), card.runtime_args),
        "bytes of code": (code_bytes(definition) + 2 * _WORD_BYTES * words, card.code_bytes),
    }
    for what, (needed, limit) in limits.items():
        if needed > limit:
            problem = f"it needs {needed} {what}, and {card.name} has {limit}"
            raise TooLargeError(problem, definition.sym_name.data)


@dataclass(frozen=True)
class VerifyPass(ModulePass):
    name = "verify"
    target: str = "p150"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        card = CARDS[self.target]
        tables: dict[object, int] = {}
        for each in pipelines(op):
            each.verify_()
            tables |= dict.fromkeys(each.kernels or (), len(each.table or ()))
        for definition in program.definitions(op):
            try:
                if definition.checked is None:
                    _verify_balance(definition)
                _verify_dst(definition, card)
            except VerifyException as error:
                raise VerifyException(f"program {definition.sym_name.data}: {error}") from None
            room = placement.l1_for_buffers(op, card)
            _verify_size(definition, card, room, tables.get(definition.sym_name, 0))
