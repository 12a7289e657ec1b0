"""Builds the ops of one kernel, folding what index expressions settle."""

from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IntegerAttr, UnitAttr, i1, i32
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from ttc.dialects import calls, program
from ttc.dialects.calls import Arg, ExprOp
from ttc.dialects.index import INT_MAX, Expr, Var, unproven, var
from ttc.dialects.syntax import erase_unused


def trip_count(loop: scf.ForOp) -> int:
    bounds = []
    for op in (loop.lb.owner, loop.ub.owner, loop.step.owner):
        if not (isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr)):
            raise VerifyException("a loop's bounds must be constants")
        bounds.append(op.value.value.data)
    return len(range(*bounds))


class Code:
    def __init__(self, top: Block | None = None) -> None:
        self.top = self.block = top or Block()
        self.before: Operation | None = None
        """Where ops go in `block`, if not at its end."""
        self._known: ChainMap[Hashable, SSAValue] = ChainMap()
        self._facts: frozenset[Expr] = frozenset()
        """What the enclosing conditions have shown not to be negative."""
        self._failed: tuple[frozenset[Expr], ...] = ()
        """Those of which they have shown one to be."""

    def add(self, op: Operation) -> None:
        if self.before is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.before)

    def visit(self, block: Block) -> Iterator[Operation]:
        """Each op in `block`, its loops and its branches. What is then built goes before it."""
        with self.inside(block):
            for op in list(block.ops):
                self.before = op
                if isinstance(op, scf.ForOp | scf.IfOp):
                    for inner in (inner for region in op.regions for inner in region.blocks):
                        yield from self.visit(inner)
                else:
                    yield op

    def call(self, name: str, *args: Arg, template: str = "", from_pack: bool = False) -> None:
        self.add(calls.call(name, *args, template=template, from_pack=from_pack))

    def ask(self, name: str, *args: Arg, hint: str, extent: int = INT_MAX) -> Expr:
        """The result of a call, which is below `extent`."""
        op = calls.call(name, *args)
        self.add(op)
        op.results[0].name_hint = hint
        return var(op.results[0], extent)

    def core(self, grid: tuple[int, int]) -> tuple[Expr, Expr]:
        x = self.ask("get_absolute_logical_x", hint="x", extent=grid[0])
        return x, self.ask("get_absolute_logical_y", hint="y", extent=grid[1])

    def pure(
        self,
        kind: type[ExprOp],
        args: Sequence[Arg],
        type: Attribute,
        hint: str,
        template: str = "",
    ) -> SSAValue:
        """An op without effects, unless its value is at hand."""
        key = (kind, *args, type, template)
        if key not in self._known:
            op = kind.make(args, [type], template)
            self.add(op)
            op.results[0].name_hint = hint
            self._known[key] = op.results[0]
        return self._known[key]

    def named(self, expr: Expr, hint: str) -> SSAValue:
        return self.pure(program.LetOp, [expr], i32, hint)

    def let(self, expr: Expr, hint: str) -> Expr:
        if all(isinstance(atom, Var) for atom in expr.terms) and len(expr.terms) <= 1:
            return expr
        value = self.named(expr, hint)
        return (
            var(value, expr.high + 1)
            if 0 <= expr.low <= expr.high < INT_MAX
            else calls.signed(value)
        )

    def constant(self, number: int) -> SSAValue:
        known = self._known.maps[-1]
        if number not in known:
            op = arith.ConstantOp(IntegerAttr(number, i32))
            if self.top.first_op is None:
                self.top.add_op(op)
            else:
                self.top.insert_op_before(op, self.top.first_op)
            op.result.name_hint = f"c{number}"
            known[number] = op.result
        return known[number]

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outside = self.block, self.before, self._known
        self.before = self.before if block is self.block else None
        self.block, self._known = block, self._known.new_child()
        yield
        self.block, self.before, self._known = outside

    def start_loop(
        self, count: int | Expr, hint: str, initial: Sequence[SSAValue] = ()
    ) -> scf.ForOp:
        body = Block(arg_types=[i32, *(value.type for value in initial)])
        body.args[0].name_hint = hint
        end = self.constant(count) if isinstance(count, int) else self.named(count, "trips")
        loop = scf.ForOp(self.constant(0), end, self.constant(1), initial, body)
        self.add(loop)
        return loop

    @contextmanager
    def loop(self, count: int | Expr, hint: str, unroll: bool = False) -> Iterator[Expr]:
        if count == 1:
            yield Expr()
            return
        loop = self.start_loop(count, hint)
        if unroll:
            loop.attributes[program.UNROLL] = UnitAttr()
        with self.inside(loop.body.block):
            yield var(loop.body.block.args[0], max(1, min(calls.as_expr(count).high, INT_MAX)))
        self._close(loop, loop.body.block)

    @contextmanager
    def tiles(self, sizes: Mapping[str, int]) -> Iterator[dict[str, Expr]]:
        """A loop for each axis, which gives the step along it."""
        with ExitStack() as stack:
            yield {a: stack.enter_context(self.loop(n, f"{a}_tile")) for a, n in sizes.items()}

    @contextmanager
    def when(self, conditions: Iterable[Expr], holds: bool = True) -> Iterator[None]:
        """What is built inside runs if no condition is negative, or with `holds` off if one is."""
        tests = [test for test in unproven(conditions) if test not in self._facts]
        never = any(test.high < 0 or -1 - test in self._facts for test in tests)
        never |= any(failed.issubset(tests) for failed in self._failed)
        if never or not tests:
            with self.inside(self.block if never != holds else (dead := Block())):
                yield
            if never == holds:
                dead.drop_all_references()
            return
        body = Block()
        regions = (
            [Region(body), Region()] if holds else [Region(Block([scf.YieldOp()])), Region(body)]
        )
        branch = scf.IfOp(self.holds(tests), [], regions[0], regions[1])
        self.add(branch)
        known = self._facts, self._failed
        if holds or len(tests) == 1:
            self._facts = self._facts.union(tests if holds else [-1 - tests[0]])
        self._failed = self._failed if holds else (*self._failed, frozenset(tests))
        with self.inside(body):
            yield
        self._facts, self._failed = known
        self._close(branch, body)

    def holds(self, conditions: Sequence[Expr]) -> SSAValue:
        op = program.HoldsOp.make(conditions, [i1])
        self.add(op)
        return op.results[0]

    def _close(self, op: Operation, body: Block) -> None:
        if body.is_empty:
            self.block.erase_op(op)
        else:
            body.add_op(scf.YieldOp())

    def finish(self, role: str) -> program.KernelOp:
        erase_unused(self.top)
        return program.KernelOp.make(regions=[Region(self.top)], role=program.Role(role))
