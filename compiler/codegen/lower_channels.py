"""Turns channels into semaphores, and writes or multicasts.

Expects kernels. Leaves no `noc.channel`, and two semaphores for each. A receiver clears its `valid`
and counts up the sender's `ready`. Once all have, the sender writes, and then sets their `valid`.

    noc.receive(%from, %l1)        noc_semaphore_set(%valid, 0), noc_semaphore_inc(%sender, 1)
    noc.wait(%from)           =>   noc_semaphore_wait(%valid, 1)
    noc.send(%to, %l1, 2048)       noc_semaphore_wait(%ready, 7), noc_async_write_multicast, ...
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, i32
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ttc.compiler.codegen.code import Code
from ttc.dialects import calls, cb, noc, program
from ttc.dialects.index import Expr, var
from ttc.dialects.syntax import erase_unused

# To an addressed channel, a receiver adds one count and its block's address, in units of the
# alignment. So the sender learns where to write without following the receivers' buffers.
_COUNT = 1 << 24
_ALIGNMENT = 32


class End:
    def __init__(
        self, code: Code, op: noc.ChannelOp, kernel: program.KernelOp, numbers: Sequence[int]
    ) -> None:
        """`numbers` are those of all the program's channels."""
        definition = kernel.parent_op()
        assert isinstance(definition, program.KernelsOp)
        (x, y, *own), (columns, rows) = op.args, (side.data for side in op.size)
        self.code, self.addressed = code, op.addressed is not None
        self.suffix = "_loopback_src" if op.loopback else ""
        self.cores, self.others = columns * rows, columns * rows - (op.includes_self is not None)
        # After the tensors' addresses, the arguments are each column's NoC x, then each row's y.
        x += len(definition.body.block.args)
        y += len(definition.body.block.args) + definition.grid_size[0]
        self.near = [self._ask("get_common_arg_val", at, "near") for at in (x, y)]
        far = [self._ask("get_common_arg_val", at, "far") for at in (x + columns - 1, y + rows - 1)]
        # NoC 1 runs the other way, and takes the far corner first.
        self.corners = self.near + far if kernel.role.data == "reader" else far + self.near
        first = definition.semaphores.data + 2 * numbers.index(op.number.data)
        self.ready, self.valid = own or (
            self._ask("get_semaphore", first, "ready"),
            self._ask("get_semaphore", first + 1, "valid"),
        )
        self.one = self._ask("get_semaphore", definition.semaphores.data + 2 * len(numbers), "one")
        """Not `valid`, which a sender that also receives could clear before it has left."""

    def _ask(self, name: str, arg: Expr | int, hint: str) -> Expr:
        return var(self.code.pure(calls.op_class(name), [arg], i32, hint))

    def receive(self, address: Expr) -> None:
        code, count = self.code, address // _ALIGNMENT + _COUNT if self.addressed else 1
        code.call("noc_semaphore_set", self.valid, 0)
        sender = code.ask("get_noc_addr", *self.near, self.ready, hint="sender")
        code.call("noc_semaphore_inc", sender, count)

    def send(self, args: Sequence[Expr]) -> None:
        code, others, each = self.code, self.others, 3 if self.suffix else 2
        sources, sizes = args[::each], args[1::each]
        targets = args[2::each] if self.suffix else sources
        if self.addressed:
            code.call("noc_semaphore_wait_min", self.ready, others * _COUNT)
            code.add(total := cb.LoadOp.make([self.ready], [i32], "uint32_t"))
            targets = [var(total.results[0]) % _COUNT // others * _ALIGNMENT]
        else:
            code.call("noc_semaphore_wait", self.ready, others)
        code.call("noc_semaphore_set", self.ready, 0)
        for source, target, size in zip(sources, targets, sizes, strict=True):
            if self.cores == 1:
                code.call("noc_async_write", source, self._there(target, "other"), size)
            else:
                # The last argument links the packets, so that they and the flag reserve one path.
                there = self._there(target, "others")
                code.call(f"noc_async_write_multicast{self.suffix}", source, there, size, others, 1)
        if self.cores == 1:
            code.call("noc_async_write_barrier")
            code.call("noc_semaphore_inc", self._there(self.valid, "flag"), 1)
        else:
            code.call("noc_async_writes_flushed")
            code.call("noc_semaphore_set", self.one, 1)
            flags = self._there(self.valid, "flags")
            code.call(f"noc_semaphore_set_multicast{self.suffix}", self.one, flags, others)

    def _there(self, address: Expr, hint: str) -> Expr:
        if self.cores == 1:
            return self.code.ask("get_noc_addr", *self.near, address, hint=hint)
        return self.code.ask("get_noc_multicast_addr", *self.corners, address, hint=hint)


def _lower(kernel: program.KernelOp, numbers: Sequence[int]) -> None:
    code, ends = Code(kernel.body.block), dict[SSAValue, End]()
    for op in code.visit(code.top):
        match op:
            case noc.ChannelOp():
                ends[op.results[0]] = End(code, op, kernel, numbers)
                continue
            case noc.ReceiveOp():
                ends[op.operands[0]].receive(op.args[1])
            case noc.WaitOp():
                code.call("noc_semaphore_wait", ends[op.operands[0]].valid, 1)
            case noc.SendOp():
                ends[op.operands[0]].send(op.args[1:])
            case _:
                continue
        Rewriter.erase_op(op)
    if not isinstance(code.top.last_op, calls.op_class("noc_async_write_barrier")):
        code.call("noc_async_write_barrier")
    code.call("noc_async_atomic_barrier")
    erase_unused(code.top)


@dataclass(frozen=True)
class LowerChannelsPass(ModulePass):
    name = "lower-channels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for definition in program.definitions(op):
            used = {
                kernel: {end.number.data for end in kernel.walk() if isinstance(end, noc.ChannelOp)}
                for role, kernel in definition.kernels.items()
                if role != "compute"
            }
            if numbers := sorted(set().union(*used.values())):
                for kernel in filter(used.get, used):
                    _lower(kernel, numbers)
                definition.set(semaphores=definition.semaphores.data + 2 * len(numbers) + 1)
