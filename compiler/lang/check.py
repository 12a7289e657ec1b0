"""Plays a kernel's pushes, pops and sends on every core, to find what would hang or stray.

No wait depends on data, so one run in any order decides.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import ClassVar

from ttc.compiler.lang.blocks import Block
from ttc.compiler.lang.buffers import CircularBuffer, Push, Receive, Send, Tensor, Write
from ttc.compiler.lang.indices import DependsOnData, evaluate
from ttc.compiler.lang.plan import HELD, Plan
from ttc.compiler.lang.statements import Branch, Loop, Require, Statement, walk
from ttc.runtime.errors import Error, UnsupportedError

Core = tuple[int, int]
Queue = tuple[Core, CircularBuffer]


class Need(Enum):
    """What a kernel waits for, in the words of an error."""

    BLOCK = "a block of"
    ROOM = "room in"
    SENDER = "a core to send to"
    RECEIVERS = "cores to receive from"


@dataclass
class Wait:
    statement: Statement
    queue: Queue
    need: Need
    is_over: Callable[[], bool]


def _require(statement: Require, core: Core, values: dict[Hashable, int]) -> None:
    if any(evaluate(test, values) < 0 for test in statement.tests):
        message = statement.message.format(*(evaluate(e, values) for e in statement.shown))
        raise statement.place.error(f"{message} (on core {core})")


class Check:
    NEVER: ClassVar = {Need.BLOCK: "pop never gets a block", Need.ROOM: "push never has room"}

    def __init__(self, grid: tuple[int, int], plans: Mapping[str, Plan]) -> None:
        self.plans = plans
        self.titles: Mapping[str, str] = {role: f"the {role}" for role in plans}
        self.cores = [(x, y) for y in range(grid[1]) for x in range(grid[0])]
        self.pushed: Counter[Queue] = Counter()
        self.popped: Counter[Queue] = Counter()
        self.last_push: dict[Queue, Statement] = {}
        self.ready: dict[Queue, set[Core]] = defaultdict(set)
        """The cores that wait for each sender."""
        self.targets: dict[Queue, set[Core]] = {}
        self.written: dict[Tensor, set[int]] = defaultdict(set)
        self._acting = {
            statement
            for plan in plans.values()
            for statement in walk(plan.body)
            if not isinstance(statement, Block)
            or statement.op in HELD
            or statement in plan.released
        }

    def run(self) -> None:
        running = {
            (core, role): self._play(plan.body, plan, role, core, {"x": core[0], "y": core[1]})
            for core in self.cores
            for role, plan in self.plans.items()
        }
        waits: dict[tuple[Core, str], Wait] = {}
        while running:
            awake = [key for key in running if key not in waits or waits[key].is_over()]
            if not awake:
                raise self._stuck(waits)
            for key in awake:
                if wait := next(running[key], None):
                    waits[key] = wait
                else:
                    del running[key]
                    waits.pop(key, None)
        self._finish()

    def _finish(self) -> None:
        for queue, statement in self.last_push.items():
            if self.pushed[queue] != self.popped[queue]:
                raise statement.place.error(f"pushes and pops differ: {self._counts(queue)}")

    def _counts(self, queue: Queue) -> str:
        core, buffer = queue
        pushed, popped = self.pushed[queue], self.popped[queue]
        return f"on core {core}, {buffer} got {pushed} blocks and {popped} were popped"

    def _owner(self, queue: Queue, end: str) -> str | None:
        """The role that pushes or pops."""
        return queue[1].ends.get(end)

    def _stuck(self, waits: Mapping[tuple[Core, str], Wait]) -> Error:
        for (core, _), wait in waits.items():
            other = self._owner(wait.queue, "push" if wait.need is Need.BLOCK else "pop")
            if wait.need in self.NEVER and (core, other) not in waits:
                what = self.NEVER[wait.need]
                return wait.statement.place.error(f"this {what}: {self._counts(wait.queue)}")
        firsts: dict[Statement, str] = {}
        # A send or a receive is likelier to be at fault than what waits behind it.
        for (core, role), wait in sorted(waits.items(), key=lambda w: w[1].need in self.NEVER):
            what = f"{self.titles[role]} of core {core} waits for {wait.need.value} {wait.queue[1]}"
            firsts.setdefault(wait.statement, f"\n  line {wait.statement.place.line}: {what}")
        return next(iter(firsts)).place.error(f"the kernel would hang:{''.join(firsts.values())}")

    def _play(
        self, body: list[Statement], plan: Plan, role: str, core: Core, values: dict[Hashable, int]
    ) -> Iterator[Wait]:
        for statement in body:
            if statement not in self._acting:
                continue
            try:
                if isinstance(statement, Loop):
                    for trip in range(evaluate(statement.trips, values)):
                        values[statement.counter] = trip
                        yield from self._play(statement.inner, plan, role, core, values)
                elif isinstance(statement, Branch):
                    for way in self._ways(statement, values):
                        yield from self._play(way, plan, role, core, values)
                elif isinstance(statement, Require):
                    _require(statement, core, values)
                else:
                    yield from self._act(statement, role, core, values)
            except DependsOnData:
                reason = "only an `if` may depend on the elements of a block"
                raise statement.place.error(reason, UnsupportedError) from None
            for block in plan.released.get(statement, ()):
                if block.op in HELD:
                    self._release(statement, block, role, core)

    def _ways(self, branch: Branch, values: dict[Hashable, int]) -> Iterable[list[Statement]]:
        holds = all(evaluate(test, values) >= 0 for test in branch.tests)
        return [branch.yes if holds else branch.no]

    def _act(
        self, statement: Statement, role: str, core: Core, values: dict[Hashable, int]
    ) -> Iterator[Wait]:
        match statement:
            case Block(op="pop"):
                yield from self._pop(statement, (core, statement.data))
                if statement in self.plans[role].copied:
                    self.popped[core, statement.data] += 1
            case Push():
                yield from self._room(statement, (core, statement.buffer))
                self._push(statement, (core, statement.buffer))
            case Write(region=region):
                self.written[region.tensor].update(region.numbers(evaluate(region.first, values)))
            case Send():
                yield from self._send(statement, role, core, values)
            case Receive():
                yield from self._receive(statement, core, values)

    def _release(self, statement: Statement, block: Block, role: str, core: Core) -> None:
        if block.op == "reserve":
            self._push(statement, (core, block.data))
        elif block not in self.plans[role].copied:
            self.popped[core, block.data] += 1

    def _pop(self, statement: Statement, queue: Queue) -> Iterator[Wait]:
        if self.pushed[queue] == self.popped[queue]:
            yield Wait(
                statement, queue, Need.BLOCK, lambda: self.pushed[queue] > self.popped[queue]
            )

    def _room(self, statement: Statement, queue: Queue, held: int = 0) -> Iterator[Wait]:
        def has_room() -> bool:
            return self.pushed[queue] - self.popped[queue] + held < queue[1].depth

        if not has_room():
            yield Wait(statement, queue, Need.ROOM, has_room)

    def _push(self, statement: Statement, queue: Queue) -> None:
        self.pushed[queue] += 1
        self.last_push[queue] = statement

    def _receive(self, step: Receive, core: Core, values: dict[Hashable, int]) -> Iterator[Wait]:
        x, y = (evaluate(part, values) for part in step.source)
        if (x, y) == core:
            raise step.place.error(f"core {core} cannot receive from itself")
        yield from self._room(step, (core, step.buffer))
        waiting = self.ready[(x, y), step.buffer]
        waiting.add(core)
        yield Wait(step, (core, step.buffer), Need.SENDER, lambda: core not in waiting)
        self._push(step, (core, step.buffer))

    def _send(
        self, step: Send, role: str, core: Core, values: dict[Hashable, int]
    ) -> Iterator[Wait]:
        buffer, (x, y) = step.buffer, (evaluate(part, values) for part in step.first)
        targets = {(x + i, y + j) for i in range(step.size[0]) for j in range(step.size[1])}
        if step.includes_sender not in (None, core in targets):
            raise step.place.error(
                "a send must include the sender on every core or on none: use an if",
                UnsupportedError,
            )
        step.includes_sender, queue = core in targets, (core, buffer)
        # One counter tells a sender that its receivers are ready, so it cannot tell them apart.
        same = self.targets.setdefault(queue, targets) == targets
        if not same or buffer.ends.setdefault("send", role) != role:
            raise step.place.error(
                f"core {core} must send {buffer} to the same cores each time, from one function: "
                "use a CircularBuffer for each destination",
                UnsupportedError,
            )
        if step.includes_sender:
            if buffer.ends.setdefault("push", role) != role:
                raise step.place.error(f"only the {buffer.ends['push']} may push {buffer} here")
            yield from self._room(step, queue)
        waiting, others = self.ready[queue], targets - {core}
        if not others <= waiting:
            yield Wait(step, queue, Need.RECEIVERS, lambda: others <= waiting)
        if len({self.pushed[target, buffer] % buffer.depth for target in targets}) > 1:
            raise step.place.error(
                f"the cores of a multicast must have got equally many blocks of {buffer} before"
            )
        waiting -= others
        if step.includes_sender:
            self._push(step, queue)
