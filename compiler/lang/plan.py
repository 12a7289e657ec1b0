"""Decides which blocks reach L1, and when each is let go.

A block stays in DST if one statement uses it, once for each of its tiles. Otherwise it is stored
where it is defined, and released after the last statement of that body that needs it, unless the
kernel releases it itself.
"""

from collections import defaultdict
from collections.abc import Iterator

from ttc.compiler.lang.blocks import NAMES, Advance, Assign, Block, computed_as
from ttc.compiler.lang.buffers import CircularBuffer, Declared
from ttc.compiler.lang.held import Await, Copy, Release, Store, Use
from ttc.compiler.lang.printing import Show
from ttc.compiler.lang.scalars import Load, Put
from ttc.compiler.lang.statements import Loop, Recording, Shape, Statement, walk

_FREE = ("constant", "scalar", "origin", "transpose", "view", "tiles", "lanes")
"""As cheap to make again as to read."""
HELD = ("pop", "reserve")
_STORED = (*HELD, "variable", "matmul", "reduce", "operand")
_READS_L1 = ("transpose", "view", "repeat", "reduce", "show")
_NOT_MATH = Use | Release | Copy | Await | Load | Put | Show


def resolve_types(recording: Recording, declared: Declared) -> None:
    """Give each circular buffer the type of the tensors that its tiles come from or go to."""
    buffers = [buffer for buffer in declared.buffers if buffer.shape]
    while True:
        for _ in declared.copies:
            for source, target, _place in declared.copies:
                source.storage = source.storage or target.storage
                target.storage = target.storage or source.storage
        if (buffer := next((b for b in buffers if b.storage is None), None)) is None:
            break
        buffer.storage = buffer.kind or "f32"
    for source, target, place in declared.copies:
        if source.storage != target.storage:
            raise place.error(
                f"{source.name} holds {NAMES[str(source.storage)]} and {target.name} "
                f"{NAMES[str(target.storage)]}. Only compute converts, and a circular buffer has "
                "one type: use a CircularBuffer for each"
            )
    for block in walk(recording.kernels.get("compute", [])):
        if not isinstance(block, Block) or block.op != "pop":
            continue
        if computed_as(block.data.storage) != block.kind:
            raise block.place.error(f"give {block.data} its dtype, which is not known here")


def _is_pop(statement: Statement, buffer: CircularBuffer) -> bool:
    return isinstance(statement, Block) and statement.op == "pop" and statement.data is buffer


class Plan:
    def __init__(self, body: list[Statement]) -> None:
        self.body = body
        self.users: dict[Block, list[Statement]] = defaultdict(list)
        self.stored: set[Block] = set()
        self.exact: set[CircularBuffer] = set()
        """The buffers whose tiles reach DST whole, and so cannot go to the matrix unit."""
        self.copied: set[Block] = set()
        """Those in a buffer of their own: popped blocks that are still needed when their buffer is
        popped again, and reserved blocks that must wait for an earlier one to be pushed."""
        self.sums: dict[Statement, Block] = {}
        """The variable that a matmul is added to in L1, by that matmul and by the loop."""
        self.released: dict[Statement, list[Block]] = defaultdict(list)
        self._parents = {
            id(inner): statement for statement in walk(body) for inner in statement.bodies
        }
        self._choose_stores()
        self._find_users()
        self._prune(body)
        self._order = {statement: n for n, statement in enumerate(walk(body))}
        self._find_sums()
        self._ends: dict[Block, int] = {}
        self._place_blocks()
        self._order_pushes()

    def _choose_stores(self) -> None:
        """A block that compute reads back before it pushes it gets only its last value."""
        statements = list(walk(self.body))
        stores = [s for s in statements if isinstance(s, Store)]
        read = {s.value for s in statements if isinstance(s, Use) and not s.writes}
        late = read.intersection(store.target for store in stores if store.is_last)
        for store in stores:
            if store.is_last != (store.target in late):
                store.body[:] = [statement for statement in store.body if statement is not store]

    def _find_users(self) -> None:
        assignments = defaultdict(list)
        todo = []
        for statement in walk(self.body):
            if isinstance(statement, Assign):
                assignments[statement.variable].append(statement)
            elif not isinstance(statement, Block):
                todo.append(statement)
        while todo:
            user = todo.pop()
            for block in user.operands:
                if block not in self.users:
                    todo += [block, *assignments[block]]
                self.users[block].append(user)

    def _prune(self, body: list[Statement]) -> None:
        def is_live(statement: Statement) -> bool:
            if isinstance(statement, Assign | Advance):
                return statement.variable in self.users
            is_math = isinstance(statement, Block) and statement.op not in HELD
            return not is_math or statement in self.users

        body[:] = filter(is_live, body)
        for statement in body:
            for inner in statement.bodies:
                self._prune(inner)

    def _find_sums(self) -> None:
        """`total += a @ b`, where nothing else in the loop reads the total."""
        for loop in [loop for loop in walk(self.body) if isinstance(loop, Loop)]:
            inside = set(walk(loop.inner))
            for step in [step for step in loop.inner if isinstance(step, Assign)]:
                total, added = step.variable, step.value
                products = [arg for arg in added.args if arg is not total]
                if added.op != "add" or len(products) != 1 or products[0].op != "matmul":
                    continue
                [product] = products
                readers = sum(user in inside for user in self.users[total])
                alone = len(self.users[added]) == len(self.users[product]) == readers == 1
                if alone and product.shape == total.shape and product.body is loop.inner:
                    self.sums[product] = total
                    self.users[total] = [loop if u is added else u for u in self.users[total]]
                    del self.users[added], self.users[product]
                    loop.inner[:] = [
                        s
                        for s in loop.inner
                        if s is not added and getattr(s, "variable", None) is not total
                    ]

    def summed_in(self, loop: Loop) -> list[Block]:
        return [total for product, total in self.sums.items() if product.body is loop.inner]

    def _place_blocks(self) -> None:
        blocks = [s for s in walk(self.body) if isinstance(s, Block)]
        for block in blocks:
            readers = (u for u in self.users[block] if not isinstance(u, _NOT_MATH))
            only_multiplied = all(getattr(user, "op", "") == "operand" for user in readers)
            if block.op == "pop" and block.data.storage == "f32" and not only_multiplied:
                self.exact.add(block.data)
        stages: dict[Block, list[Statement]] = {}
        for block in reversed(blocks):
            if block in self.sums:
                continue
            stages[block] = list(dict.fromkeys(self._stages(block, stages)))
            if self._needs_l1(block, stages[block]):
                self.stored.add(block)
                self._release(block, stages[block])

    def _stages(self, block: Block, known: dict[Block, list[Statement]]) -> Iterator[Statement]:
        """The statements whose code reads `block`."""
        for user in self.users[block]:
            inline = isinstance(user, Block) and user not in self.stored and user not in self.sums
            yield from known[user] if inline and isinstance(user, Block) else [user]

    def _needs_l1(self, block: Block, stages: list[Statement]) -> bool:
        if self._outlives(block, stages):
            return True
        if block.op == "matmul" and len(stages) == 1 and isinstance(store := stages[0], Store):
            is_direct = store.value is block and store.body is block.body
            return not (is_direct and store.target.kind == "f32")
        if block.op == "operand":
            source = block.args[0]
            return source.op != "pop" or source.data in self.exact
        if block.op in _STORED or any(getattr(u, "op", "") in _READS_L1 for u in self.users[block]):
            return True
        if block.op in _FREE:
            return False
        if block.op == "copy" and block.args[0].op == "tiles":
            return True
        return (
            len(stages) > 1
            or (stages[0].body is not block.body)
            or _tiles(stages[0]) != block.tiles
        )

    def _outlives(self, block: Block, stages: list[Statement]) -> bool:
        """Whether the kernel pops what `block` is made of before those stages read it."""
        sources = [arg.args[0] if arg.op == "operand" else arg for arg in block.args]
        ends = (u for s in sources for u in self.users[s] if isinstance(u, Release))
        last = max((self._order[stage] for stage in stages), default=0)
        return any(self._order[block] < self._order[end] < last for end in ends)

    def _release(self, block: Block, stages: list[Statement]) -> None:
        positions = {statement: n for n, statement in enumerate(block.body)}
        if block.op == "variable":
            writers = (s for s in walk(block.body) if getattr(s, "variable", None) is block)
            stages = [*stages, *writers]
        first = last = positions[block]
        for stage in stages:
            while stage not in positions:
                stage = self._parents[id(stage.body)]
            last = max(last, positions[stage])
        between = walk(block.body[first + 1 : last + 1])
        if block.op == "pop" and any(_is_pop(statement, block.data) for statement in between):
            self.copied.add(block)
        if block in self.copied or not any(isinstance(stage, Release) for stage in stages):
            self.released[block.body[last]].append(block)
        self._ends[block] = last

    def _order_pushes(self) -> None:
        """The blocks that one body reserves of a buffer are pushed in that order."""
        ends: dict[tuple[int, CircularBuffer], int] = {}
        for block in reversed([block for block in self._ends if block.op == "reserve"]):
            body, end = block.body, self._ends[block]
            earlier = ends.get((id(body), block.data), -1)
            if any(statement is block for statement in body[: earlier + 1]):
                self.copied.add(block)
                own = self.released[body[end]]
                own[:] = [other for other in own if other is not block]
                self.released[body[end := max(end, earlier)]].append(block)
            ends[id(body), block.data] = end


def _tiles(stage: Statement) -> Shape:
    if isinstance(stage, Assign):
        return stage.variable.tiles
    return stage.tiles if isinstance(stage, Block) else stage.operands[0].tiles
