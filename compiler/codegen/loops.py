"""A core's part of a dispatch, its loops over blocks, and the program that takes them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import i32
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from ttc.compiler.codegen.code import Code
from ttc.compiler.codegen.nodes import Scope
from ttc.compiler.codegen.skipping import folded
from ttc.compiler.planning.plan import Plan
from ttc.dialects import block, program
from ttc.dialects.dispatch import DispatchOp
from ttc.dialects.index import Expr, delinearize, var


def name_tensors(dispatch: DispatchOp) -> None:
    written = {op.tensor for op in dispatch.body.ops if isinstance(op, block.StoreOp)}
    for stem in ("in", "out"):
        tensors = (arg for arg in dispatch.body.block.args if (arg in written) == (stem == "out"))
        for number, tensor in enumerate(tensors):
            tensor.name_hint = f"{stem}{number}"


def replace_dispatch(dispatch: DispatchOp, ops: Sequence[Operation]) -> program.KernelsOp:
    """By a program of `ops`, on the same tensors."""
    body = dispatch.detach_region(dispatch.body)
    for op in reversed(body.ops):
        body.block.erase_op(op)
    body.block.add_ops(ops)
    keys = "sym_name", "grid", "sources", "fidelity", "dst_in_bf16", "prefetch", "reuse"
    kept = {key: dispatch.properties.get(key) for key in keys}
    definition = program.KernelsOp.make((), (), [body], semaphores=0, **kept)
    Rewriter.replace_op(dispatch, definition)
    return definition


class Loops:
    def __init__(self, code: Code, dispatch: DispatchOp, place: Sequence[Expr]) -> None:
        """`place` is the core's column and row."""
        plan, grid, (x, y) = Plan.of(dispatch), dispatch.grid_size, place
        self.code, self.plan = code, plan
        inner = plan.work_grid[1]
        core = y * grid[0] + x
        if dispatch.cores is not None:
            table = ", ".join(str(part.data) for part in dispatch.cores)
            core = var(code.pure(program.LookupOp, [core], i32, "part", table), len(dispatch.cores))
            # The table covers the whole card, and nobody waits for a core that has no part.
            loads = (op for op in dispatch.body.ops if isinstance(op, block.LoadOp))
            parts = plan.work_grid[0] * inner
            if parts < len(dispatch.cores) and not any(load.multicast for load in loads):
                code.add(program.LeaveOp.make([core, parts]))
        if 1 in plan.work_grid:
            self.parts = (core, Expr()) if inner == 1 else (Expr(), core)
        else:
            self.parts = (
                (x, y)
                if (grid == plan.work_grid and plan.along_rows(block.Side.OUTER, grid))
                else (core // inner, core % inner)
            )
        self.folded = {name for name, axis in dispatch.axes.items() if axis.folded}
        self.origins = dict.fromkeys(plan.blocks, Expr())
        """The first step of the current block."""
        self.trip = Expr()
        """Of the innermost loop over blocks."""
        for axes, part, trips in zip((plan.outer, plan.inner), self.parts, plan.trips, strict=True):
            if trips == 1:
                self._bind(axes, part)

    def _bind(self, axes: Sequence[str], position: Expr) -> None:
        blocks = delinearize(position, [self.plan.counts[axis] for axis in axes])
        for number, axis in enumerate(axes):
            if axis in self.folded:
                blocks[number] = folded(blocks[number], self.plan.counts[axis])
        self.origins = self.origins | {
            axis: self.code.let(block * self.plan.blocks[axis], f"{axis}_first")
            for axis, block in zip(axes, blocks, strict=True)
        }

    @contextmanager
    def blocks(self, scope: Scope) -> Iterator[None]:
        saved, trips = (self.origins, self.trip), scope.trips(self.plan)
        with self.code.loop(trips, f"{'_'.join(scope.axes)}_block") as self.trip:
            plan = scope.role in ("outer", "inner")
            first = self.parts[scope.role == "inner"] * trips if plan else Expr()
            self._bind(scope.axes, first + self.trip)
            yield
        self.origins, self.trip = saved
