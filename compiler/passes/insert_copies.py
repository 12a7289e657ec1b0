"""Copies each tensor that would be overwritten while something else still needs it.

Expects launches, as fuse-ops leaves them. Leaves every tensor that a launch or a loop overwrites
owned by it: made by a launch in the same block, carried by the loop or donated, and never read
again.

    %1 = program.launch "update"(%arg) {in_place = 1}   =>   %0 = program.launch "copy1"(%arg)
                                                             %1 = program.launch "update"(%0) ...
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ttc.dialects import graph, program
from ttc.dialects.index import Access, Var, of


class Copies:
    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        functions = [op for op in module.ops if isinstance(op, func.FuncOp)]
        copies = [op for op in functions if re.fullmatch(r"copy\d+", op.sym_name.data)]
        self.names = {op.body.block.args[0].type: op.sym_name.data for op in copies}

    def insert(self, op: Operation, position: int) -> None:
        """Give `op` a copy of that operand."""
        value = op.operands[position]
        copy = program.LaunchOp.make([value], [value.type], callee=self._function(value))
        copy.location = op.location
        Rewriter.insert_op(copy, InsertPoint.before(op))
        op.operands[position] = copy.outputs[0]

    def _function(self, value: SSAValue) -> str:
        type = value.type
        if type not in self.names:
            name = self.names[type] = f"copy{len(self.names) + 1}"
            domain = tuple(Var(f"d{dim}", size) for dim, size in enumerate(graph.shape_of(value)))
            body = Block(arg_types=[type])
            view = graph.ViewOp.make(
                body.args, [type], access=Access(domain, tuple(map(of, domain)))
            )
            body.add_ops([view, func.ReturnOp(view.result)])
            function = func.FuncOp(name, ([type], [type]), Region(body), visibility="private")
            self.module.body.block.add_op(function)
        return self.names[type]


class Owners:
    def __init__(self, copies: Copies, donated: Iterable[SSAValue]) -> None:
        self.copies = copies
        self.owned = set(donated)
        self.claimed: set[SSAValue] = set()
        """Values that something overwrites."""

    def visit(self, block: Block) -> None:
        ops = list(block.ops)
        last_user = {operand: op for op in ops for inner in op.walk() for operand in inner.operands}
        for op in ops:
            overwritten: list[int] = []
            if isinstance(op, program.LaunchOp):
                overwritten = list(range(op.overwritten))
                self.owned.update(op.outputs)
            elif isinstance(op, graph.WhileOp):
                overwritten = self._visit_loop(op)
                self.owned.update(op.outputs[position] for position in overwritten)
            else:
                for region in op.regions:
                    self.visit(region.block)
            for position in overwritten:
                self._claim(op, position, last_user[op.operands[position]] is op)

    def _visit_loop(self, op: graph.WhileOp) -> list[int]:
        """Return which of the loop's values its body overwrites."""
        for region in op.regions[:-1]:
            self.visit(region.block)
        self.owned.update(op.body.args)
        self.visit(op.body)
        assert op.body.last_op is not None
        done: list[int] = []
        # A value passed on to an overwritten position is overwritten too, a trip later.
        while todo := [a.index for a in op.body.args if a in self.claimed and a.index not in done]:
            for position in todo:
                self._claim(op.body.last_op, position, True)
            done += todo
        return done

    def _claim(self, op: Operation, position: int, is_last_user: bool) -> None:
        value = op.operands[position]
        uses = sum(operand is value for inner in op.walk() for operand in inner.operands)
        home = value.owner if isinstance(value.owner, Block) else value.owner.parent
        if value in self.owned and home is op.parent and is_last_user and uses == 1:
            self.claimed.add(value)
        else:
            self.copies.insert(op, position)


@dataclass(frozen=True)
class InsertCopiesPass(ModulePass):
    name = "insert-copies"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = program.main_block(op)
        function = main.parent_op()
        assert function is not None
        positions = function.attributes.get("donated")
        donated = [main.args[n.data] for n in positions] if isinstance(positions, ArrayAttr) else []
        Owners(Copies(op), donated).visit(main)
