"""The loops over blocks and tiles, which are the same in all kernels of a program."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from xdsl.dialects.builtin import i32

from ttc.compiler.codegen.code import Code
from ttc.compiler.codegen.schedule import Node, Scope
from ttc.compiler.planning.plan import Plan
from ttc.dialects import block, program
from ttc.dialects.dispatch import DispatchOp
from ttc.dialects.index import Expr, delinearize, linearize, var

Point = Mapping[str, Expr]
"""A step within the current block, for each axis."""


class Loops:
    def __init__(self, code: Code, dispatch: DispatchOp) -> None:
        plan, grid = Plan.of(dispatch), dispatch.grid_size
        self.code, self.plan, self.grid, self.tiling = code, plan, grid, dispatch.tiling
        self.x = code.ask("get_absolute_logical_x", hint="x", extent=grid[0])
        self.y = code.ask("get_absolute_logical_y", hint="y", extent=grid[1])
        inner = plan.work_grid[1]
        core = self.y * grid[0] + self.x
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
                (self.x, self.y)
                if (grid == plan.work_grid and plan.along_rows(block.Side.OUTER, grid))
                else (core // inner, core % inner)
            )
        self.origins = dict.fromkeys(plan.blocks, Expr())
        """The first step of the current block."""
        self.trip = Expr()
        """Of the innermost loop over blocks."""
        for axes, part, trips in zip((plan.outer, plan.inner), self.parts, plan.trips, strict=True):
            if trips == 1:
                self._bind(axes, part)

    def _bind(self, axes: Sequence[str], position: Expr) -> None:
        blocks = delinearize(position, [self.plan.counts[axis] for axis in axes])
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

    @contextmanager
    def tiles(
        self, axes: Sequence[str], strides: Mapping[str, int] | None = None
    ) -> Iterator[Point]:
        with ExitStack() as stack:
            point = {}
            for axis in axes:
                stride = (strides or {}).get(axis, 1)
                loop = self.code.loop(self.plan.blocks[axis] // stride, f"{axis}_tile")
                point[axis] = stack.enter_context(loop) * stride
            yield point

    def position(self, node: Node, point: Point) -> Expr:
        """Which tile of the node's block is at `point`."""
        steps = {axis: point.get(axis, Expr()) for axis in node.axes}
        if halo := node.halo:
            steps[halo.tap] += steps[halo.position] * halo.stride
            steps[halo.position] = Expr()
        return linearize(list(steps.values()), node.sizes(self.plan))

    def steps(self, point: Point) -> dict[Hashable, Expr]:
        return {axis: first + point.get(axis, 0) for axis, first in self.origins.items()}
