"""Gives a kernel's expressions the elements of the short vectors that they name.

A dataflow kernel fetches each such vector once. Compute takes the copy of one of those.
"""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import takewhile

from xdsl.dialects.builtin import TensorType, i32, i64
from xdsl.ir import Block, Operation, SSAValue

from ttc.compiler.codegen.code import Code
from ttc.compiler.codegen.memory import add_buffer
from ttc.compiler.codegen.transfers import STAGING_SLOT
from ttc.compiler.planning.placement import is_short, tensor_of
from ttc.dialects import cb, noc, program
from ttc.dialects.calls import ExprOp, signed
from ttc.dialects.graph import shape_of
from ttc.dialects.index import Expr, Read, linearize, of, reads, var, variables
from ttc.dialects.syntax import require


def _tensors(op: Operation) -> list[SSAValue]:
    tensors = [value for value in op.operands if isinstance(value.type, TensorType)]
    keys = {read.key for read in reads(op.args)} if tensors and isinstance(op, ExprOp) else ()
    return [tensor for tensor in tensors if tensor in keys]


def _leaves(kernel: program.KernelOp) -> list[program.LeaveOp]:
    return [op for op in kernel.body.block.ops if isinstance(op, program.LeaveOp)]


def _start(kernel: program.KernelOp, tensor: SSAValue) -> Code:
    """Once the core knows that it has work, unless `tensor` is to tell it that."""
    code = Code(kernel.body.block)
    leaves = [*takewhile(lambda op: tensor not in _tensors(op), _leaves(kernel))]
    code.before = leaves[-1].next_op if leaves else code.top.first_op
    return code


def _end(kernel: program.KernelOp, users: Sequence[Operation]) -> Code:
    """After the last of the `users` of a tensor, and if it can be, before the kernel leaves."""
    code = Code(kernel.body.block)
    if all(isinstance(op, program.LeaveOp) for op in users):
        code.before = users[-1]
    return code


def _fetch(kernel: program.KernelOp, tensor: SSAValue, pushes: bool) -> tuple[SSAValue, Expr]:
    """Its buffer and its address."""
    require(is_short(tensor) and tensor_of(tensor).layout == "row_major", "a length is in a vector")
    buffer = cb.BufferOp.named(f"{kernel.role.data}_{tensor.name_hint}", "int32", 1)
    add_buffer(buffer, kernel)
    code, size = _start(kernel, tensor), 4 * math.prod(shape_of(tensor))
    if pushes:
        code.call("cb_reserve_back", buffer.result, 1)
    address = code.ask("get_write_ptr", buffer.result, hint=f"{tensor.name_hint}_l1")
    source = var(code.pure(noc.AddressOp, [tensor, 0, 0], i64, "page"))
    code.call("noc_async_read", source, address, size + -size % STAGING_SLOT)
    code.call("noc_async_read_barrier")
    if pushes:
        code.call("cb_push_back", buffer.result, 1)
    return buffer.result, address


class Elements:
    def __init__(self, top: Block, copies: dict[SSAValue, SSAValue | Expr]) -> None:
        """`copies` are buffers for compute, and addresses for the other kernels."""
        self.top, self.copies = top, copies
        self.known: dict[tuple[Block | None, Read], Expr] = {}

    def read(self, user: Operation, key: Hashable, index: tuple[Expr, ...]) -> Expr:
        """It is read in the outermost loop that fixes its place."""
        if not isinstance(key, SSAValue) or key not in self.copies:
            return of(Read(key, index))
        owners = (value.owner for value in variables(index) if isinstance(value, SSAValue))
        blocks = {self.top, *(o if isinstance(o, Block) else o.parent for o in owners)}
        while user.parent not in blocks and (outer := user.parent_op()):
            user = outer
        if (place := (user.parent, Read(key, index))) not in self.known:
            # A block may run past the end of its axis.
            offset = linearize(index, shape := shape_of(key)).clamp(0, math.prod(shape) - 1)
            if isinstance(copy := self.copies[key], Expr):
                op: ExprOp = cb.LoadOp.make([copy + offset * 4], [i32], "uint32_t")
            else:
                op = cb.ValueOp.make([copy, offset], [i32])
            op.results[0].name_hint = "length"
            assert user.parent is not None
            user.parent.insert_op_before(op, user)
            self.known[place] = signed(op.results[0])
        return self.known[place]


def lower(definition: program.KernelsOp) -> None:
    kernels = definition.kernels
    users = {role: [op for op in k.walk() if _tensors(op)] for role, k in kernels.items()}
    named = {role: [t for op in ops for t in _tensors(op)] for role, ops in users.items()}
    copies: dict[str, dict[SSAValue, SSAValue | Expr]] = {role: {} for role in kernels}
    for role in (role for role in ("reader", "writer") if role in kernels):
        wanted = [tensor for tensor in named.get("compute", ()) if tensor not in copies["compute"]]
        for tensor in dict.fromkeys(named[role] + wanted):
            buffer, copies[role][tensor] = _fetch(kernels[role], tensor, tensor in wanted)
            if tensor in wanted:
                copies["compute"][tensor] = buffer
                _start(kernels["compute"], tensor).call("cb_wait_front", buffer, 1)
    shared = copies.get("compute", {})
    readers = {t: [op for op in users["compute"] if t in _tensors(op)] for t in shared}
    for name, kernel in kernels.items():
        elements = Elements(kernel.body.block, copies[name])
        for op in users[name]:
            assert isinstance(op, ExprOp)
            op.args = [arg.substitute({}, partial(elements.read, op)) for arg in op.args]
    for tensor, copy in shared.items():
        _end(kernels["compute"], readers[tensor]).call("cb_pop_front", copy, 1)
