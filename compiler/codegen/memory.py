"""A kernel's way to single elements of tensors, and its scratch space in L1."""

from collections.abc import Hashable, Iterable, Sequence

from xdsl.dialects.builtin import UnitAttr, i32
from xdsl.ir import Attribute, SSAValue

from ttc.compiler.codegen import transfers
from ttc.compiler.codegen.code import Code
from ttc.compiler.planning import cost_model
from ttc.compiler.planning.placement import tensor_of
from ttc.dialects import calls, cb, noc, program
from ttc.dialects.index import Expr, Read, Reader, of, reads, var, variables
from ttc.hardware.formats import FORMATS

FILL_BYTES = 512


def add_buffer(buffer: cb.BufferOp, kernel: program.KernelOp) -> None:
    """After the others of the program that has `kernel`."""
    assert kernel.parent is not None
    first = next(op for op in kernel.parent.ops if isinstance(op, program.KernelOp))
    kernel.parent.insert_op_before(buffer, first)


class Memory:
    def __init__(self, code: Code, role: str) -> None:
        self.code = code
        self.buffer = cb.BufferOp.named(f"{role}_scratch", "uint32", 1)
        self._scratch = code.ask("get_write_ptr", self.buffer.result, hint="scratch")
        self._used = 0
        self.caches: dict[SSAValue, SSAValue] = {}
        self._fills: dict[int, Expr] = {}

    def reserve(self, size_bytes: int) -> Expr:
        address = self._scratch + self._used
        self._used += size_bytes
        self.buffer.set(pages=max(1, -(-self._used // FORMATS["uint32"].tile_bytes)))
        return address

    def filled(self, word: int) -> Expr:
        """The address of `FILL_BYTES` that all hold `word`."""
        if word not in self._fills:
            self._fills[word] = self.reserve(FILL_BYTES)
            with self.code.loop(FILL_BYTES // 4, "word") as step:
                self.put(self._fills[word] + step * 4, word, 4)
        return self._fills[word]

    def get(self, address: Expr, size: int) -> SSAValue:
        return self.code.pure(cb.LoadOp, [address], i32, "value", f"uint{8 * size}_t")

    def put(self, address: Expr, value: calls.Arg, size: int) -> None:
        self.code.add(cb.StoreOp.make([address, value], template=f"uint{8 * size}_t"))

    def settle(self, last: Expr, size: int) -> None:
        """A load waits for the stores before it, which the NoC could otherwise overtake."""
        self.put(last, self.get(last, size), size)

    def declare(self, kernel: program.KernelOp) -> None:
        """Put the scratch buffer in the program of `kernel`, if that has used it."""
        if self.buffer.result.uses:
            add_buffer(self.buffer, kernel)

    def open(self, tensors: Iterable[SSAValue], short_lines: bool = False) -> None:
        """A cache has short lines if all who open it ask for them."""
        for tensor in tensors:
            if is_new := tensor not in self.caches:
                address = self.reserve(cost_model.cache_bytes(tensor_of(tensor)))
                args: list[calls.Arg] = [tensor, address]
                hint = f"{tensor.name_hint}_cache"
                self.caches[tensor] = self.code.pure(noc.CacheOp, args, noc.CacheType(), hint)
            cache = self.caches[tensor].owner
            assert isinstance(cache, noc.CacheOp)
            is_short = short_lines and (is_new or cache.short_lines is not None)
            cache.short_lines = UnitAttr() if is_short else None

    def load(self, tensor: SSAValue, page: Expr, offset: Expr, type: Attribute) -> SSAValue:
        op = noc.LoadOp.make([self.caches[tensor], page, offset], [type])
        self.code.add(op)
        return op.results[0]

    def line(self, tensor: SSAValue, page: Expr, *element: Expr) -> Expr:
        op = noc.LineOp.make([self.caches[tensor], page, *element], [i32])
        self.code.add(op)
        op.results[0].name_hint = "line"
        return var(op.results[0])

    def store(self, tensor: SSAValue, page: Expr, offset: Expr, value: SSAValue) -> None:
        self.code.add(noc.StoreOp.make([self.caches[tensor], page, offset, value]))

    def flush(self, tensors: Iterable[SSAValue]) -> None:
        for tensor in dict.fromkeys(tensors):
            self.code.add(noc.FlushOp.make([self.caches[tensor]]))

    def reader(self, operands: Sequence[SSAValue]) -> Reader:
        """Reads each index as soon as the loops fix its place."""

        def read(key: Hashable, index: tuple[Expr, ...]) -> Expr:
            unknown = [*variables(index), *(inner.key for inner in reads(index))]
            if not isinstance(key, int) or not all(isinstance(k, SSAValue) for k in unknown):
                return of(Read(key, index))
            tensor = operands[key]
            args: list[calls.Arg] = [
                self.caches[tensor],
                *transfers.locate(index, tensor_of(tensor)),
            ]
            return calls.signed(self.code.pure(noc.LoadOp, args, i32, "index"))

        return read
