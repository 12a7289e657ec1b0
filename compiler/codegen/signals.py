"""The channels between the stages of a pipeline, as semaphores.

Semaphore 0 of a stage's leader counts the cores that have finished a step. Each stage that is
waited for has one more on all cores, which holds the number of steps that it has finished.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from ttc.compiler.codegen.code import Code
from ttc.dialects.index import Expr
from ttc.dialects.pipeline import PipelineOp, Range
from ttc.hardware.cards import Card

_ARRIVED = 0


class Counts:
    """What the cores of one stage need to know of the counts."""

    def __init__(self, op: PipelineOp, stage: int) -> None:
        waits = [(step.stage.data, *wait[1:]) for step in op.steps for wait in step.waits]
        self.numbers = {s: n for n, s in enumerate(sorted({wait[1] for wait in waits}), 1)}
        """The semaphore of each stage that has one."""
        self.semaphores = 1 + len(self.numbers) if waits else 0
        self.last = max((count for _, source, count in waits if source == stage), default=0)
        """No step after so many is waited for."""
        counts = defaultdict[int, set[int]](set)
        counts[stage] = {1, self.last - 1} if self.last > 1 else set()
        for own, source, count in waits:
            if source == stage:
                counts[own].add(count)
        self.listeners = {op.stages[n]: (min(c), max(c)) for n, c in counts.items() if c}
        """The first and the last count that each needs, the stage itself first."""


class Signals(Counts):
    def __init__(
        self, op: PipelineOp, stage: int, card: Card, grids: Collection[tuple[int, int]]
    ) -> None:
        """`grids` are those of the stage's programs."""
        super().__init__(op, stage)
        self._stage, self._range, self._columns = stage, op.stages[stage], card.grid[0]
        # It takes part in every step. The last core also sends what the writer multicasts.
        columns, rows = next(iter(grids)) if len(grids) == 1 else (1, 1)
        self._leader = columns - 1, rows - 1

    def wait(self, code: Code, stage: int, count: Expr) -> None:
        code.call("noc_semaphore_wait_min", self._finished(code, stage), count)

    def _finished(self, code: Code, stage: int) -> Expr:
        return code.ask("get_semaphore", self.numbers[stage], hint=f"finished{stage}")

    def _node(self, code: Code, x: int, y: int) -> list[Expr]:
        return [code.ask("get_common_arg_val", at, hint="node") for at in (x, self._columns + y)]

    def finish(self, code: Code, step: Expr, place: Sequence[Expr], grid: tuple[int, int]) -> None:
        """In the writer, once the stores of that step have landed."""
        if not self.last:
            return
        apart = [at - leader for at, leader in zip(place, self._leader, strict=True)]
        is_leader, others = [*apart, *(-each for each in apart)], math.prod(grid) - 1
        with code.when([self.last - 1 - step]):
            arrived = code.ask("get_semaphore", _ARRIVED, hint="arrived")
            with code.when(is_leader, holds=False):
                if self.last > 1:
                    # Else a core that is ahead would be counted for the step before.
                    self.wait(code, self._stage, step)
                x, y = (a + b for a, b in zip(self._range, self._leader, strict=False))
                there = code.ask("get_noc_addr", *self._node(code, x, y), arrived, hint="leader")
                code.call("noc_semaphore_inc", there, 1)
            with code.when(is_leader):
                if others:
                    code.call("noc_semaphore_wait", arrived, others)
                    code.call("noc_semaphore_set", arrived, 0)
                finished = self._finished(code, self._stage)
                code.call("noc_semaphore_set", finished, step + 1)
                for cores, (first, last) in self.listeners.items():
                    until = [last - 1 - step] if last < self.last else []
                    with code.when([step + 1 - first, *until]):
                        self._send(code, finished, cores)

    def _send(self, code: Code, finished: Expr, cores: Range) -> None:
        """A count that rises while it is being sent is still true."""
        x, y, columns, rows = cores
        if not (count := columns * rows - (cores == self._range)):
            return
        near = self._node(code, x, y)
        if columns * rows == 1:
            there = code.ask("get_noc_addr", *near, finished, hint="listener")
            code.call("noc_semaphore_set_remote", finished, there)
            return
        # The writer's NoC takes the far corner first.
        far = self._node(code, x + columns - 1, y + rows - 1)
        there = code.ask("get_noc_multicast_addr", *far, *near, finished, hint="listeners")
        code.call("noc_semaphore_set_multicast", finished, there, count)
