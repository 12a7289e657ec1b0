"""Prints a kernel as Metalium C++."""

import math
import re
from collections.abc import Hashable, Sequence
from functools import cache
from importlib import resources

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import Block, Operation, SSAValue

from ttc.compiler.backend import expressions
from ttc.compiler.backend.expressions import TYPES
from ttc.compiler.planning.placement import tensor_of
from ttc.dialects import block, cb, elements, noc, program
from ttc.dialects.calls import CallOp, ExprOp, as_value
from ttc.dialects.index import Expr, Var, of
from ttc.dialects.pipeline import TensorOp
from ttc.dialects.syntax import require
from ttc.hardware.instruction_counts import INSTRUCTIONS
from ttc.hardware.kernel_api import CALLS, FROM_PACK
from ttc.hardware.library_sizes import SETS_ERRNO
from ttc.hardware.paging import Paging
from ttc.runtime import layout, limits

_INDENT = "    "
_GRID = "l1_grid"
_SHORTEST_LINE = 16
_TRIGONOMETRIC = ("sin", "cos", "tan")
_RELU_MODES = ("none", "zero", "min_threshold", "max_threshold")
_USES = {"__errno": SETS_ERRNO.split()}
"""The calls that need a helper, where they are not of the helper itself."""
_LOADING_INITS = {
    call.init
    for call in CALLS.values()
    if call.init and INSTRUCTIONS[call.init] > INSTRUCTIONS["abs_tile_init"]
}
"""Those of the SFPU that do more than its common set-up, such as loading constants."""
_CALLED = re.compile(r"\b(\w+)[<(]")
_TEXT = re.compile(r'//.*|".*"')


@cache
def _helpers() -> dict[str, str]:
    text = resources.files(__package__).joinpath("helpers.h").read_text()
    pieces = text.strip().split("\n\n")[1:]
    return {re.findall(r"(?:inline \w+\*?|struct) (\w+)", piece)[0]: piece for piece in pieces}


def _dtype(value: SSAValue) -> str:
    return elements.NAMES[value.type]


def _generator(paging: Paging, base: str) -> tuple[str, str]:
    """The type that finds a caller's pages, and its fields."""
    if paging.l1_grid is None:
        return "InterleavedAddrGen<true>", f"{base}, {paging.page_bytes}"
    name, numbers = "L1Pages", [1]
    if paging.shard:
        name = "L1Shards"
        numbers = [paging.across, *paging.shard, *paging.first, paging.line, paging.step[1]]
    listed = ", ".join(map(str, [paging.page_bytes, *numbers, *paging.l1_grid]))
    return f"{name}<{listed}>", f"{_GRID}, {base}"


class Printer:
    def __init__(self, definition: program.KernelsOp, kernel: program.KernelOp) -> None:
        self.definition, self.kernel = definition, kernel
        self.names: dict[Hashable, str] = {}
        self.taken: list[str] = []
        self.lines: list[str] = []
        self.depth = 1
        self.has_loaded_sfpu = False

    def source(self, settings: str) -> str:
        ops = list(self.kernel.walk())
        used = {operand for op in ops for operand in op.operands}
        for buffer in cb.buffers_of(self.definition):
            if buffer.result in used:
                require(buffer.index is not None, "a buffer has no index: run allocate-l1 first")
                assert buffer.index is not None
                self._line(
                    f"constexpr uint32_t {self._declare(buffer.result)} = {buffer.index.data};"
                )
        tensors = [tensor for tensor in self.definition.body.block.args if tensor in used]
        own = (op.results[0] for op in ops if isinstance(op, TensorOp))
        if grid := next(filter(None, (tensor_of(each).cores for each in (*tensors, *own))), None):
            self.taken.append(_GRID)
            # A stage of a pipeline takes the coordinates of the card, and no others.
            first = 0
            if self.definition.cores is None:
                first = len(self.definition.body.block.args) + sum(self.definition.grid_size)
            self._line(f"const Grid<{grid[0]}, {grid[1]}> {_GRID}({first});")
        for tensor in tensors:
            self._line(self._pages(tensor, f"get_common_arg_val<uint32_t>({tensor.index})"))
        self._block(self.kernel.body.block)
        body = "\n".join(self.lines)
        pieces = [f"void kernel_main() {{\n{body}\n}}\n"]
        called = set(_CALLED.findall(_TEXT.sub("", body)))
        for name, helper in reversed(_helpers().items()):
            if not called.isdisjoint(_USES.get(name, [name])):
                pieces.insert(0, helper)
                called.update(_CALLED.findall(helper))
        return "\n\n".join([self._heading(ops, settings), *pieces])

    def _pages(self, value: SSAValue, base: str) -> str:
        tensor, name = tensor_of(value), self._declare(value)
        size = layout.page_bytes(tensor)
        if paging := tensor.paging:
            kind, fields = _generator(paging, base)
            if tensor.layout == "row_major":
                kind = f"Rows<{kind}, {size}, {paging.page_bytes}, {paging.pages}>"
                fields = f"{{{fields}}}"
            return f"const {kind} {name}{{{fields}}};"
        if tensor.l1_grid is None:
            return f"const InterleavedAddrGen<true> {name}{{{base}, {size}}};"
        grid = "{}, {}".format(*tensor.l1_grid)
        if width := tensor.l1_shard_width:
            shape = f"{layout.tile_columns(tensor)}, {tensor.l1_shard // width}, {width}"
            return f"const L1Blocks<{size}, {shape}, {grid}> {name}{{{_GRID}, {base}}};"
        return f"const L1Pages<{size}, {tensor.l1_shard}, {grid}> {name}{{{_GRID}, {base}}};"

    def _heading(self, ops: Sequence[Operation], settings: str) -> str:
        role = self.kernel.role.data
        calls = [op.CALL for op in ops if isinstance(op, CallOp)]
        lines = [limits.heading(role)]
        headers = {"api/dataflow/dataflow_api.h"}
        if role == "compute":
            # The vendor's cache of built kernels is keyed by their text, and misses some settings.
            lines.append(f"// {settings}")
            if level := self.definition.throttle:
                lines.append(
                    f"#define MM_THROTTLE {level.data}  // Limits the card's power spikes."
                )
            headers = {"api/compute/common.h", *(c.header for c in calls if c.dialect == "tile")}
        if any(isinstance(op, program.PrintOp) for op in ops):
            headers.add("api/debug/dprint.h")
        if any(call.name == "erf_tile" for call in calls):
            lines.append("#define INP_FLOAT32  // Selects the accurate erf.")
        lines += ["#include <cmath>"] if self.definition.scalar else []
        lines.append("#include <cstdint>")
        return "\n".join(lines + [f'#include "{header}"' for header in sorted(headers)])

    def _line(self, text: str) -> None:
        self.lines.append(_INDENT * self.depth + text)

    def _declare(self, value: SSAValue) -> str:
        self.names[value] = self._unique(value.name_hint or "v")
        return self.names[value]

    def _unique(self, hint: str) -> str:
        name, count = hint, 1
        while name in self.taken:
            count += 1
            name = f"{hint}_{count}"
        self.taken.append(name)
        return name

    def _define(self, value: SSAValue, text: str, kind: str = "") -> None:
        self._line(f"const {kind or TYPES[_dtype(value)]} {self._declare(value)} = {text};")

    def _block(self, block: Block) -> None:
        for op in block.ops:
            self._op(op)

    def _nested(self, opening: str, block: Block) -> None:
        self._line(f"{opening} {{")
        self.depth += 1
        outside = len(self.taken)
        self._block(block)
        del self.taken[outside:]
        self.depth -= 1

    def _op(self, op: Operation) -> None:
        match op:
            case arith.ConstantOp(value=IntegerAttr() as number):
                self.names[op.result] = str(number.value.data)
            case scf.ForOp():
                self._loop(op)
            case scf.IfOp():
                test, (yes, no) = self.names[op.cond], op.regions
                if len(yes.ops) == 1 and no.blocks:
                    self._nested(f"if (!({test}))", no.block)
                else:
                    self._nested(f"if ({test})", yes.block)
                    if no.blocks:
                        self._nested("} else", no.block)
                self._line("}")
            case scf.YieldOp():
                assert op.parent is not None
                for carried, value in zip(op.parent.args[1:], op.operands, strict=True):
                    self._line(f"{self.names[carried]} = {self.names[value]};")
            case program.ScalarOp():
                self._scalar(op)
            case program.HoldsOp():
                tests = (expressions.condition(arg, self.names.__getitem__) for arg in op.args)
                self.names[op.results[0]] = " && ".join(tests)
            case ExprOp():
                self._call(op, [self._argument(arg) for arg in op.args])
            case _:
                require(False, f"{op.name} has no form in C++")

    def _argument(self, expr: Expr) -> str:
        """An offset from a NoC address is summed by itself, since its terms wrap at 32 bits."""
        for atom in expr.terms if len(expr.terms) > 1 else ():
            if isinstance(atom, Var) and isinstance(atom.key, SSAValue) and atom.key.type == i64:
                text = expressions.index(expr - of(atom), self.names.__getitem__)
                return f"{self.names[atom.key]} + ({text})"
        return expressions.index(expr, self.names.__getitem__)

    def _loop(self, op: scf.ForOp) -> None:
        counter, *carried = op.body.block.args
        for value, initial, result in zip(carried, op.iter_args, op.results, strict=True):
            self._line(f"{TYPES[_dtype(value)]} {self._declare(value)} = {self.names[initial]};")
            self.names[result] = self.names[value]
        name = self._declare(counter)
        first, end, step = (self.names[bound] for bound in (op.lb, op.ub, op.step))
        advance = f"++{name}" if step == "1" else f"{name} += {step}"
        if program.UNROLL in op.attributes:
            self._line(f"#pragma GCC unroll {end}")
        self._nested(f"for (uint32_t {name} = {first}; {name} < {end}; {advance})", op.body.block)
        self._line("}")
        self.taken.pop()

    def _scalar(self, op: program.ScalarOp) -> None:
        result = _dtype(op.result)
        if not op.args:
            self.names[op.result] = expressions.literal(op.fn.data, result)
            return
        args = [self.names[arg] for arg in op.args]
        fn, source = op.fn.data, _dtype(op.args[-1])
        if fn in _TRIGONOMETRIC:
            args = [f"trigonometric({args[0]}, {_TRIGONOMETRIC.index(fn)})"]
            fn, source = "convert", "f64"
        self._define(op.result, expressions.function(fn, args, source, result))

    def _api_call(self, op: CallOp, args: list[str]) -> None:
        name = op.CALL.name
        template = "uint32_t" if name.endswith("arg_val") else op.template_text
        if name.removesuffix("_min") in ("noc_semaphore_wait", "noc_semaphore_set"):
            args[0] = f"reinterpret_cast<volatile tt_l1_ptr uint32_t*>({args[0]})"
        if name == "pack_relu_config":
            ceiling, mode = divmod(op.args[0].constant, 1 << 16)
            args = [f"ReluConfig::{_RELU_MODES[mode]}({hex(ceiling) if ceiling else ''})"]
        if name in _LOADING_INITS:
            if self.has_loaded_sfpu:
                self._line("end_basic_block();")
            self.has_loaded_sfpu = True
        name = FROM_PACK.get(name, "tile_regs_wait_for_sfpu") if op.from_pack else name
        text = f"{name}{f'<{template}>' if template else ''}({', '.join(args)})"
        if op.results:
            self._define(op.results[0], text)
            return
        self._line(f"{text};")
        if op.from_pack and "dst" in op.CALL.params:
            self._line("PACK(TTI_STALLWAIT(p_stall::STALL_PACK, p_stall::WAIT_SFPU));")

    def _call(self, op: ExprOp, args: list[str]) -> None:
        template = op.template_text
        match op:
            case CallOp():
                self._api_call(op, args)
            case program.LookupOp():
                table = self._unique("kTable")
                self._line(f"static constexpr uint8_t {table}[] = {{{template}}};")
                self._define(op.results[0], f"{table}[{args[0]}]")
            case program.CommentOp():
                self._line(f"// {template}")
            case program.PrintOp():
                text = re.sub(r'["?\\]|[^ -~]', lambda c: f"\\{ord(c[0]) % 128:03o}", template)
                text += "" if op.continues else "\\n"
                values = ""
                for value, arg in zip(map(as_value, op.args), args, strict=True):
                    is_index = value is None or _dtype(value) == "i32"
                    values += f", int32_t({arg})" if is_index else f", {arg}"
                self._line(f'DPRINT("{text}"{values});')
            case program.LeaveOp():
                self._line(f"if ({args[0]} >= {args[1]}) return;")
            case program.LetOp():
                self._define(op.results[0], args[0])
            case TensorOp():
                self._line(self._pages(op.results[0], args[0]))
            case noc.AddressOp():
                tensor = tensor_of(op.operands[0])
                is_in_rows = tensor.paging and tensor.layout == "row_major"
                address = f"{args[0]}.get_noc_addr({args[1]}, {args[2]})"
                self._define(op.results[0], address, "auto" if is_in_rows else "")
            case noc.InterleavedOp():
                pages = f"InterleavedAddrGen<true>{{{args[0]}, {args[1]}}}"
                self.names[op.results[0]] = f"{pages}.get_noc_addr({args[2]}, {args[3]})"
            case cb.LoadOp():
                self._define(op.results[0], f"*reinterpret_cast<volatile {template}*>({args[0]})")
            case cb.ValueOp():
                self._define(op.results[0], f"read_tile_value({args[0]}, 0, {args[1]})")
            case cb.StoreOp():
                self._line(f"*reinterpret_cast<volatile {template}*>({args[0]}) = {args[1]};")
            case _:
                self._cached(op, args)

    def _cached(self, op: ExprOp, args: list[str]) -> None:
        match op:
            case noc.CacheOp():
                tensor = tensor_of(op.operands[0])
                pages = layout.page_count(tensor)
                word = f"uint{8 * layout.element_bytes(tensor)}_t"
                span = noc.SHORT_LINE if op.short_lines else block.PAGE
                lines = min(pages * block.PAGE // span, noc.CACHE_PAGES)
                if tensor.layout == "row_major" and (size := math.prod(tensor.shape)) <= span:
                    span, lines = max(1 << (size - 1).bit_length(), _SHORTEST_LINE), 1
                kind = f"Cache<{word}, decltype({args[0]}), {pages}, {lines}, {span}>"
                self._line(f"{kind} {self._declare(op.results[0])}({args[0]}, {args[1]});")
            case noc.LoadOp():
                text, dtype = f"{args[0]}.load({args[1]}, {args[2]})", _dtype(op.results[0])
                text = f"uint32_t({text}) << 16" if dtype == "bf16" else text
                is_float = dtype in elements.FLOATS
                self._define(op.results[0], f"as<{TYPES[dtype]}>({text})" if is_float else text)
            case noc.LineOp():
                self._define(op.results[0], f"{args[0]}.address({', '.join(args[1:])})")
            case noc.StoreOp():
                value = as_value(op.args[3])
                dtype = "i32" if value is None else _dtype(value)
                if dtype in elements.FLOATS:
                    word = f"as<uint{64 if dtype == 'f64' else 32}_t>({args[3]})"
                    args[3] = f"{word} >> 16" if dtype == "bf16" else word
                self._line(f"{args[0]}.store({', '.join(args[1:])});")
            case _:
                require(isinstance(op, noc.FlushOp), f"{op.name} has no form in C++")
                self._line(f"{args[0]}.flush();")


def print_kernel(definition: program.KernelsOp, kernel: program.KernelOp, fidelity: str) -> str:
    sync = "whole" if definition.dst_full_sync is not None else "halved"
    bits = 16 if definition.dst_in_bf16 else 32
    return Printer(definition, kernel).source(f"Runs at {fidelity}, with a {sync} {bits}-bit DST.")
