"""Lets a launch end at once when a number on the card says that it has nothing to do.

Expects launches, as unroll-loops leaves them. An `unlikely` scatter whose guard fails as a whole
changes nothing, and then nothing needs what only it reads. Leaves that guard as `needed` on the
scatter's function, and on copies of those others, which take its tensors too. Unlike a branch, this
does not make the card wait for the host.

    %1 = program.launch @product(%x, %w)             %1 = program.launch @product_if1(%x, %w, %flag)
    %2 = program.launch @scatter(%y, %1, %flag)  =>  %2 = program.launch @scatter(%y, %1, %flag)
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ttc.compiler import remarks
from ttc.compiler.graph import indexing, units
from ttc.compiler.graph.builder import blocks, identity
from ttc.compiler.planning.placement import is_short
from ttc.dialects import graph, program
from ttc.dialects.index import Access, Expr, variables
from ttc.dialects.program import LaunchOp
from ttc.dialects.syntax import attribute

Conditions = tuple[Expr, ...]
"""None is negative if a launch is needed. Reads are keyed by their tensors."""


def _of_scatter(function: func.FuncOp) -> Conditions:
    [op, *others] = {value.owner for value in graph.yielded(function.body)}
    if others or not isinstance(op, graph.ScatterOp) or op.unlikely is None:
        return ()
    guard = indexing.follow(op, identity(graph.shape_of(op.updates[0])).index)[1]
    found = [(c, indexing.read_tensors([c])) for c in guard if not variables([c])]
    return tuple(
        c
        for c, tensors in found
        if tensors and all(isinstance(t, BlockArgument) and is_short(t) for t in tensors)
    )


def _rekeyed(
    conditions: Conditions, old: Sequence[SSAValue], new: Sequence[Hashable]
) -> Conditions:
    keys = dict[Hashable, Hashable](zip(old, new, strict=True))
    return tuple(c.rekeyed(keys.__getitem__) for c in conditions)


def _mark(function: func.FuncOp, conditions: Conditions, tensors: Sequence[SSAValue]) -> None:
    numbered = _rekeyed(conditions, tensors, range(len(tensors)))
    function.attributes["needed"] = attribute(Access((), (), numbered))


class SkipLaunches:
    def __init__(self, module: ModuleOp) -> None:
        functions = (op for op in module.ops if isinstance(op, func.FuncOp))
        self.functions = {
            f.sym_name.data: f
            for f in functions
            if f.sym_name.data != "main" and not any(map(units.is_scalar, f.body.ops))
        }
        self.copies: dict[Hashable, str] = {}
        self.replaced: set[str] = set()

    def visit(self, block: Block) -> None:
        needed: dict[Operation, Conditions] = {}
        for op in reversed(block.ops):
            if not isinstance(op, LaunchOp) or op.program_name not in self.functions:
                continue
            function = self.functions[op.program_name]
            if op.overwritten:
                if own := _of_scatter(function):
                    _mark(function, own, function.body.block.args)
                    needed[op] = _rekeyed(own, function.body.block.args, op.inputs)
                continue
            found = {
                needed.get(user, ())
                if isinstance(user := use.operation, LaunchOp) and use.index >= user.overwritten
                else ()
                for value in op.outputs
                for use in value.uses
            }
            if len(found) == 1 and (conditions := found.pop()) and _are_known(conditions, op):
                needed[op] = conditions
                self._skip(op, function, conditions)

    def _skip(self, op: LaunchOp, function: func.FuncOp, conditions: Conditions) -> None:
        added = [t for t in indexing.read_tensors(conditions) if t not in op.inputs]
        op.operands = [*op.inputs, *added]
        numbered = _rekeyed(conditions, op.inputs, range(len(op.inputs)))
        if (key := (op.program_name, numbered, *(t.type for t in added))) not in self.copies:
            copy, name = function.clone(), f"{op.program_name}_if{len(self.copies) + 1}"
            copy.sym_name, self.copies[key] = StringAttr(name), name
            for tensor in added:
                copy.body.block.insert_arg(tensor.type, len(copy.body.block.args))
            copy.function_type = FunctionType.from_lists(op.operand_types, op.result_types)
            _mark(copy, conditions, op.inputs)
            Rewriter.insert_op(copy, InsertPoint.after(function))
        remarks.add(op, "ends at once unless the scatter that it serves has anything to write")
        self.replaced.add(op.program_name)
        op.callee = SymbolRefAttr(self.copies[key])


def _are_known(conditions: Conditions, op: LaunchOp) -> bool:
    makers = (tensor.owner for tensor in indexing.read_tensors(conditions))
    return all(
        maker is not op and maker.is_before_in_block(op)
        for maker in makers
        if isinstance(maker, Operation) and maker.parent is op.parent
    )


@dataclass(frozen=True)
class SkipLaunchesPass(ModulePass):
    name = "skip-launches"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main, skip = program.main_block(op), SkipLaunches(op)
        for block in blocks(main) if self.opt_level else ():
            skip.visit(block)
        used = {each.program_name for each in main.walk() if isinstance(each, LaunchOp)}
        for name in skip.replaced - used:
            Rewriter.erase_op(skip.functions[name])
