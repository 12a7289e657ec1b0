"""Also follows the state of each held block, and the blocks in each pipe."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ttc.compiler.lang import check
from ttc.compiler.lang.blocks import Block
from ttc.compiler.lang.buffers import Region
from ttc.compiler.lang.check import Core, Queue, Wait
from ttc.compiler.lang.held import Await, Copy, Release, Use
from ttc.compiler.lang.indices import evaluate
from ttc.compiler.lang.plan import Plan
from ttc.compiler.lang.statements import Statement, walk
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

    NEVER: ClassVar = {"block": "wait() never gets a block", "room": "reserve() never has room"}

    def __init__(
        self, grid: Core, plans: Mapping[str, Plan], titles: Mapping[str, str], buffered: bool
    ) -> None:
        super().__init__(grid, plans)
        self.titles, self.buffered = titles, buffered
        self._awaited = set().union(*map(awaited, plans.values()))
        self._states: dict[tuple[Core, Block], State] = {}
        self._holders: dict[tuple[Queue, str], Block] = {}
        self._owners: dict[tuple[Any, str], str] = {}
        self._asking: dict[Leg, dict[Core, tuple[Copy, int]]] = defaultdict(dict)
        """With the receiver's copy, and where in its buffer that goes."""
        self._arrived: dict[Leg, dict[Core, Copy]] = defaultdict(dict)

    def _owner(self, queue: Queue, end: str) -> str | None:
        if (queue, end) in self._owners:
            return self._owners[queue, end]
        op = "reserve" if end == "push" else "pop"
        blocks = ((role, s) for role, plan in self.plans.items() for s in walk(plan.body))
        held = ((role, s) for role, s in blocks if isinstance(s, Block) and s.op == op)
        return next((role for role, block in held if block.data is queue[1]), None)

    def _claim(self, statement: Statement, what: Any, end: str, role: str, name: object) -> None:
        if (owner := self._owners.setdefault((what, end), role)) != role:
            raise statement.place.error(
                f"on a node, only one kernel may {end} {name}, and {self.titles[owner]} does"
            )

    def _finish(self) -> None:
        for (core, block), _ in self._states.items():
            verb = "pushed" if block.op == "reserve" else "popped"
            raise block.place.error(f"this block is never {verb} on node {core}")
        for receivers in self._arrived.values():
            for core, sent in receivers.items():
                raise sent.place.error(f"node {core} never receives this block")

    def _act(self, statement: Statement, role: str, core: Core, values: Values) -> Iterator[Wait]:
        match statement:
            case Block(op="pop" | "reserve"):
                yield from self._acquire(statement, role, core)
            case Release():
                self._release(statement, statement.value, role, core)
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
        if (earlier := self._holders.get((queue, end))) is not None:
            raise block.place.error(
                f"the block of {block.data} from line {earlier.place.line} is still held on "
                f"node {core}: {end} it first"
            )
        if block.op == "reserve":
            yield from self._room(block, queue)
        else:
            yield from super()._act(block, role, core, {})
        if block not in self.plans[role].copied:
            self._holders[queue, end] = block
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

    def _release(self, statement: Statement, block: Block, role: str, core: Core) -> None:
        if (core, block) in self._states or isinstance(statement, Release):
            self._use(statement, block, core, None)
            del self._states[core, block]
        if block not in self.plans[role].copied:
            self._holders.pop(
                ((core, block.data), "push" if block.op == "reserve" else "pop"), None
            )
        super()._release(statement, block, role, core)

    def _copy(self, copy: Copy, role: str, core: Core, values: Values) -> Iterator[Wait]:
        state, other = self._use(copy, copy.value, core, copy.fills), copy.other
        if isinstance(other, Region) and not copy.fills:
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
                buffer = copy.value.data
                self._asking[leg][core] = copy, counts[core, buffer] % buffer.depth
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
            yield Wait(copy, (core, copy.value.data), "receivers", is_ready)
        if len({(each.value.data, slot) for each, slot in asking.values()}) > 1:
            raise copy.place.error("the receivers of a multicast differ in where they want it")
        asking.clear()
        arrived.update(dict.fromkeys(cores, copy))

    def _arrival(self, at: Statement, copy: Copy, core: Core, values: Values) -> Iterator[Wait]:
        for leg in self._legs(copy, core, values) if copy.fills else ():
            arrived = self._arrived[leg]
            if core not in arrived:
                yield Wait(at, (core, copy.value.data), "sender", lambda: core in arrived)  # noqa: B023
            sent = arrived.pop(core)
            if (sent.value.shape, sent.value.data.storage) != (
                copy.value.shape,
                copy.value.data.storage,
            ):
                raise copy.place.error(
                    f"line {sent.place.line} sends a block of {sent.value.data}, whose shape or "
                    f"type is not that of {copy.value.data}"
                )
