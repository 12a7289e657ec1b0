"""Also follows the state of each held block, and the blocks in each pipe."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ttc.compiler.lang import check
from ttc.compiler.lang.blocks import Block
from ttc.compiler.lang.buffers import Region
from ttc.compiler.lang.check import Core, Need, Queue, Wait
from ttc.compiler.lang.held import Await, Copy, Release, Use
from ttc.compiler.lang.indices import DependsOnData, evaluate
from ttc.compiler.lang.plan import HELD, Plan
from ttc.compiler.lang.printing import Show
from ttc.compiler.lang.scalars import Load, Put
from ttc.compiler.lang.statements import Branch, Statement, walk
from ttc.compiler.lang.ttl.pipes import End, Leg
from ttc.runtime.errors import UnsupportedError

Values = dict[Hashable, int]


@dataclass
class State:
    is_written: bool
    copies: list[Copy] = field(default_factory=list)
    """Those that have not been waited for."""


def awaited(plan: Plan) -> set[Copy]:
    """A send is over when it returns."""
    waits = (statement for statement in walk(plan.body) if isinstance(statement, Await))
    copies = {each for wait in waits for each in wait.copies}
    return {each for each in copies if each.fills or not isinstance(each.other, End)}


class Check(check.Check):
    """A pipe's sender waits until its receivers have asked for the block.

    If pipes are `buffered`, each has room for one block at each receiver, and asks by itself.
    """

    NEVER: ClassVar = {
        Need.BLOCK: "wait() never gets a block",
        Need.ROOM: "reserve() never has room",
    }

    def __init__(
        self, grid: Core, plans: Mapping[str, Plan], titles: Mapping[str, str], buffered: bool
    ) -> None:
        super().__init__(grid, plans)
        self.titles, self.buffered = titles, buffered
        self._awaited = set().union(*map(awaited, plans.values()))
        self._states: dict[tuple[Core, Block], State] = {}
        self._holders: dict[tuple[Queue, str], list[Block]] = defaultdict(list)
        self._uncertain: set[Statement] = set()
        """Those that run or not as the data decides."""
        self._owners: dict[tuple[Any, str], tuple[str, Statement]] = {}
        self._asking: dict[Leg, dict[Core, tuple[Copy, int]]] = defaultdict(dict)
        """With the receiver's copy, and where in its buffer that goes."""
        self._arrived: dict[Leg, dict[Core, Copy]] = defaultdict(dict)

    def _owner(self, queue: Queue, end: str) -> str | None:
        if (queue, end) in self._owners:
            return self._owners[queue, end][0]
        op = "reserve" if end == "push" else "pop"
        blocks = ((role, s) for role, plan in self.plans.items() for s in walk(plan.body))
        held = ((role, s) for role, s in blocks if isinstance(s, Block) and s.op == op)
        return next((role for role, block in held if block.data is queue[1]), None)

    def _claim(self, statement: Statement, what: Any, end: str, role: str, name: object) -> None:
        owner, first = self._owners.setdefault((what, end), (role, statement))
        if owner != role:
            raise statement.place.error(
                f"on a node, only one kernel may {end} {name}, and {self.titles[owner]} does in "
                f"line {first.place.line}"
            )

    def _finish(self) -> None:
        for core, block in self._states:
            verb = "pushed" if block.op == "reserve" else "popped"
            raise block.place.error(f"this block is never {verb} on node {core}")
        for receivers in self._arrived.values():
            for core, sent in receivers.items():
                raise sent.place.error(f"node {core} never receives this block")

    def _ways(self, branch: Branch, values: Values) -> Iterable[list[Statement]]:
        """One that the data decides must not make anything wait, and both its ways are played."""
        try:
            return super()._ways(branch, values)
        except DependsOnData:
            inside = () if branch in self._uncertain else list(walk([branch]))
        for each in inside:
            is_held = isinstance(each, Block) and each.op in HELD
            if is_held or isinstance(each, Release) or isinstance(getattr(each, "other", 0), End):
                raise each.place.error(
                    f"the `if` of line {branch.place.line} depends on the elements of a block, so "
                    "it cannot take, push or pop a block, nor use a pipe",
                    UnsupportedError,
                )
        self._uncertain.update(inside)
        return branch.bodies

    def _act(self, statement: Statement, role: str, core: Core, values: Values) -> Iterator[Wait]:
        match statement:
            case Block(op="pop" | "reserve"):
                yield from self._acquire(statement, role, core)
            case Release():
                self._end(statement, statement.value, core)
                if statement.value not in self.plans[role].copied:
                    self._release(statement, statement.value, role, core)
            case Load() | Put() | Show() if statement.value.op in HELD:
                self._use(statement, statement.value, core, isinstance(statement, Put))
            case Use():
                self._use(statement, statement.value, core, statement.writes)
            case Copy():
                yield from self._copy(statement, role, core, values)
            case Await():
                for each in statement.copies:
                    state = self._states.get((core, each.value))
                    if state and each in state.copies:
                        state.copies[:] = [other for other in state.copies if other is not each]
                        yield from self._arrival(statement, each, core, values)
                    elif isinstance(each.other, End) and each.fills:
                        raise statement.place.error("this transfer has been waited for already")
            case _:
                yield from super()._act(statement, role, core, values)

    def _acquire(self, block: Block, role: str, core: Core) -> Iterator[Wait]:
        queue, end = (core, block.data), "push" if block.op == "reserve" else "pop"
        self._claim(block, queue, end, role, block.data)
        holders, is_copied = self._holders[queue, end], block in self.plans[role].copied
        if holders and not (is_copied and end == "push"):
            raise block.place.error(
                f"the block of {block.data} from line {holders[0].place.line} is still held on "
                f"node {core}: {end} it first, or take both in the same loop or branch"
            )
        if end == "push":
            yield from self._room(block, queue, len(holders))
        else:
            yield from super()._act(block, role, core, {})
        if end == "push" or not is_copied:
            holders.append(block)
        self._states[core, block] = State(block.op == "pop")

    def _use(self, statement: Statement, block: Block, core: Core, writes: bool | None) -> State:
        """`writes` is None for its release."""
        state, problem = self._states.get((core, block)), ""
        if state is None:
            problem = f"has been {'pushed' if block.op == 'reserve' else 'popped'}"
        elif busy := [each for each in state.copies if each.fills or writes is not False]:
            problem = f"is in the copy of line {busy[0].place.line}, which needs a wait() first"
        elif not (writes or state.is_written):
            problem = "has not been written"
        if problem or state is None:
            raise statement.place.error(
                f"the block of {block.data} from line {block.place.line} {problem} (on node {core})"
            )
        state.is_written = True
        return state

    def _end(self, statement: Statement, block: Block, core: Core) -> None:
        self._use(statement, block, core, None)
        del self._states[core, block]

    def _release(self, statement: Statement, block: Block, role: str, core: Core) -> None:
        if (core, block) in self._states:
            self._end(statement, block, core)
        holders = self._holders[(core, block.data), "push" if block.op == "reserve" else "pop"]
        holders[:] = [other for other in holders if other is not block]
        super()._release(statement, block, role, core)

    def _copy(self, copy: Copy, role: str, core: Core, values: Values) -> Iterator[Wait]:
        state, other = self._use(copy, copy.value, core, copy.fills), copy.other
        if isinstance(other, Region) and not copy.fills and copy not in self._uncertain:
            self.written[other.tensor].update(other.numbers(evaluate(other.first, values)))
        for leg in self._legs(copy, core, values):
            end = "receive from" if copy.fills else "send to"
            self._claim(copy, (core, other.routes if self.buffered else leg), end, role, leg.pipe)
            if not copy.fills:
                yield from self._deliver(copy, leg, core)
            elif not self.buffered:
                if core in self._asking[leg] or core in self._arrived[leg]:
                    raise copy.place.error("a pipe takes one copy at a time", UnsupportedError)
                counts = self.pushed if copy.value.op == "reserve" else self.popped
                buffer, is_copied = copy.value.data, copy.value in self.plans[role].copied
                slot = id(copy.value) if is_copied else counts[core, buffer] % buffer.depth
                self._asking[leg][core] = copy, slot
        if copy in self._awaited:
            state.copies.append(copy)
        else:
            yield from self._arrival(copy, copy, core, values)

    def _legs(self, copy: Copy, core: Core, values: Values) -> list[Leg]:
        end = copy.other
        return end.legs[*core, evaluate(end.trip, values)] if isinstance(end, End) else []

    def _deliver(self, copy: Copy, leg: Leg, core: Core) -> Iterator[Wait]:
        asking, arrived, cores = self._asking[leg], self._arrived[leg], leg.cores

        def is_ready() -> bool:
            return not arrived if self.buffered else len(asking) == len(cores)

        if not is_ready():
            yield Wait(copy, (core, copy.value.data), Need.RECEIVERS, is_ready)
        if len({(each.value.data, slot) for each, slot in asking.values()}) > 1:
            raise copy.place.error("the receivers of a multicast differ in where they want it")
        asking.clear()
        arrived.update(dict.fromkeys(cores, copy))

    def _arrival(self, at: Statement, copy: Copy, core: Core, values: Values) -> Iterator[Wait]:
        for leg in self._legs(copy, core, values) if copy.fills else ():
            arrived = self._arrived[leg]
            if core not in arrived:
                yield Wait(at, (core, copy.value.data), Need.SENDER, lambda: core in arrived)  # noqa: B023
            sent = arrived.pop(core)
            if (sent.value.shape, sent.value.data.storage) != (
                copy.value.shape,
                copy.value.data.storage,
            ):
                raise copy.place.error(
                    f"line {sent.place.line} sends a block of {sent.value.data}, whose shape or "
                    f"type is not that of {copy.value.data}"
                )
