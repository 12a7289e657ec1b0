"""Has the reader copy the next launch's weight to L1, while compute finishes its last blocks.

Expects kernels as lower-channels leaves them. In a program with `prefetch`, the reader ends with a
loop over that tensor's pages, which all cores share, also those that have no other work.

    program.kernels @f() {prefetch = 2}   =>   reader: noc_async_read(%w), noc_async_write(%w_l1)
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, i64
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.codegen.code import Code
from ttc.compiler.codegen.memory import add_buffer
from ttc.compiler.planning.placement import PREFETCH_BYTES, tensor_of
from ttc.dialects import cb, noc, program
from ttc.hardware.formats import FORMATS
from ttc.runtime import layout


def _copy(
    code: Code, source: SSAValue, target: SSAValue, buffer: SSAValue, grid: tuple[int, int]
) -> None:
    size, count = layout.page_bytes(tensor_of(source)), layout.page_count(tensor_of(source))
    (x, y), cores = code.core(grid), grid[0] * grid[1]
    core, staging = y * grid[0] + x, code.ask("get_write_ptr", buffer, hint="staging")
    rounds = -(-count // (cores * (PREFETCH_BYTES // size)))
    together = -(-count // (cores * rounds))
    with code.loop(rounds, "round") as trip:
        for tensor, call in ((source, "noc_async_read"), (target, "noc_async_write")):
            with code.loop(together, "slot") as slot:
                # Cores start at different places, or all would send to the same shard at once.
                step = (trip * together + slot + core) % (rounds * together)
                page = code.let(core * (rounds * together) + step, "page")
                with code.when([count - 1 - page]):
                    there = code.pure(noc.AddressOp, [tensor, page, 0], i64, "at")
                    ends = there, staging + slot * size
                    code.call(call, *(ends if tensor is source else ends[::-1]), size)
            code.call(f"{call}_barrier")


def _lower(definition: program.KernelsOp, number: int) -> None:
    body, pages = definition.body.block, PREFETCH_BYTES // FORMATS["uint32"].tile_bytes
    if "reader" not in definition.kernels:  # The writer makes all of its loads.
        body.insert_op_before(Code().finish("reader"), next(iter(definition.kernels.values())))
    buffer = cb.BufferOp.named("cb_prefetch", "uint32", pages)
    add_buffer(buffer, definition.kernels["reader"])
    code = Code(definition.kernels["reader"].body.block)
    for leave in (*(op for op in code.top.ops if isinstance(op, program.LeaveOp)), None):
        code.before = leave
        with code.when([leave.args[0] - leave.args[1]] if leave else ()):
            _copy(code, body.args[number], body.args[-1], buffer.result, definition.grid_size)


@dataclass(frozen=True)
class LowerPrefetchPass(ModulePass):
    name = "lower-prefetch"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for definition in program.definitions(op):
            if definition.prefetch is not None:
                _lower(definition, definition.prefetch.data)
