"""Copies each tensor that would be overwritten while something else still needs it.

Expects launches, as fuse-ops leaves them. Leaves every tensor that a launch or a loop overwrites
owned by it: whichever buffer it turns out to be was made by a launch or donated, and is never read
again under any name.

    %1 = program.launch @update(%arg) {in_place = 1}   =>   %0 = program.launch @copy1(%arg)
                                                            %1 = program.launch @update(%0) ...
"""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, ModuleOp, SymbolRefAttr
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import SymbolTable

from ttc.compiler.graph.aliasing import Aliases
from ttc.dialects import graph, program


def is_copy(name: str) -> bool:
    return re.fullmatch(r"copy\d+(v\d+)?", name) is not None


class Copies:
    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        self.names: dict[Attribute, str] = {}

    def of(self, value: SSAValue, op: Operation, after: bool = False) -> SSAValue:
        """A copy of `value`, made just before or after `op`."""
        callee = SymbolRefAttr(self._function(value))
        copy = program.LaunchOp.make([value], [value.type], callee=callee)
        copy.location = op.location
        Rewriter.insert_op(copy, InsertPoint.after(op) if after else InsertPoint.before(op))
        return copy.outputs[0]

    def _function(self, value: SSAValue) -> str:
        type = value.type
        if type not in self.names:
            names = (f"copy{number}" for number in itertools.count(len(self.names) + 1))
            name = next(n for n in names if SymbolTable.lookup_symbol(self.module, n) is None)
            self.names[type] = name
            body = Block(arg_types=[type])
            copy = graph.CopyOp.make(body.args, [type])
            body.add_ops([copy, func.ReturnOp(copy.result)])
            function = func.FuncOp(name, ([type], [type]), Region(body), visibility="private")
            self.module.body.block.add_op(function)
        return self.names[type]


class Owners:
    def __init__(self, copies: Copies, function: Operation, donated: Iterable[SSAValue]) -> None:
        self.copies, self.aliases = copies, Aliases(function)
        self.owned = set(donated)
        """The buffers that may be overwritten after their last use."""
        self.claimed: set[SSAValue] = set()
        """Those that are."""

    def visit(self, block: Block) -> None:
        for op in list(block.ops):
            if isinstance(op, program.LaunchOp):
                for position in range(op.overwritten):
                    self._claim(op, position)
                self.owned.update(op.outputs)
            elif isinstance(op, graph.WhileOp):
                self._visit_loop(op)
            elif isinstance(op, graph.CaseOp):
                for region in op.regions:
                    self.visit(region.block)
                self.aliases.add_case(op)

    def _visit_loop(self, op: graph.WhileOp) -> None:
        """What its body overwrites, it must own when it starts and again after each trip."""
        self.owned.update(op.body.args)
        for region in op.regions:
            self.visit(region.block)
        assert op.body.last_op is not None
        done: list[BlockArgument] = []
        # A value passed on to an overwritten position is overwritten too, a trip later.
        while todo := [arg for arg in op.body.args if arg in self.claimed and arg not in done]:
            for arg in todo:
                self._claim(op.body.last_op, arg.index)
            done += todo
        for arg in done:
            self._claim(op, arg.index)
        self.owned.update(op.outputs[arg.index] for arg in done)
        self.aliases.add_loop(op, done)

    def _claim(self, op: Operation, position: int) -> None:
        buffers = self.aliases.buffers(op.operands[position])
        if buffers <= self.owned and self.aliases.is_last_use(op, position):
            self.claimed |= buffers
        else:
            op.operands[position] = self.copies.of(op.operands[position], op)
            self.owned.add(op.operands[position])


@dataclass(frozen=True)
class InsertCopiesPass(ModulePass):
    name = "insert-copies"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = program.main_block(op)
        function = main.parent_op()
        assert function is not None
        positions = function.attributes.get("donated")
        donated = [main.args[n.data] for n in positions] if isinstance(positions, ArrayAttr) else []
        Owners(Copies(op), function, donated).visit(main)
