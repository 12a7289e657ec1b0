"""From an operation's function and its arguments to the text of a `program.kernels` op."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from ttc.compiler.lang import buffers, lower
from ttc.compiler.lang.check import Core
from ttc.compiler.lang.held import Copy, Elements
from ttc.compiler.lang.interpreter import Function
from ttc.compiler.lang.lower import Lowered, Plans
from ttc.compiler.lang.statements import ROLES, Recording, current
from ttc.compiler.lang.ttl.check import Check
from ttc.compiler.lang.ttl.dataflow import Dataflow, Pipes
from ttc.compiler.lang.ttl.pipes import End, Grid
from ttc.runtime.errors import Error, InvalidInputError, UnsupportedError

_DECORATORS = dict.fromkeys(buffers.MOVERS, "ttl.datamovement()") | {"compute": "ttl.compute()"}
_KERNELS = "an operation defines one @ttl.compute() and two @ttl.datamovement() functions"


def _register(*roles: str) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        free = [role for role in roles if role not in current().functions]
        if not free or current().role is not None:
            raise InvalidInputError(f"{_KERNELS}, in its own body")
        return buffers.register(free[0], function)

    return decorate


def compute() -> Callable[[Any], Any]:
    return _register("compute")


def datamovement() -> Callable[[Any], Any]:
    """The first runs on the reader's processor, and the second on the writer's."""
    return _register(*buffers.MOVERS)


@contextmanager
def signpost(name: str) -> Iterator[None]:
    """The profile gives the cycles of what is inside."""
    if not isinstance(name, str):
        raise InvalidInputError("a signpost's name is a string that is known when it is compiled")
    recording = current()
    outside, recording.signposts = recording.signposts, (*recording.signposts, name)
    yield
    recording.signposts = outside


def _checked(grid: Grid, plans: Plans, titles: Mapping[str, str], ends: list[End]) -> Check:
    """In the first way that works. Pipes cost a copy if buffered, but then a send can come first.

    TT-Lang's simulator leaves out the nodes that no pipe touches, and some scripts rely on that.
    """
    active = sorted({core for end in ends for core in end.routes.cores(True, False)})

    def play(cores: list[Core] | None, buffered: bool) -> Check:
        check = Check(grid, plans, titles, buffered)
        check.cores = cores or check.cores
        check.run()
        return check

    def play_either_way(cores: list[Core] | None) -> Check:
        try:
            return play(cores, buffered=False)
        except Error:
            if not ends:
                raise
        return play(cores, buffered=True)

    try:
        return play_either_way(None)
    except Error as error:
        if not 0 < len(active) < grid[0] * grid[1]:
            raise
        try:
            check = play_either_way(active)
        except Error:
            raise error from None
        warnings.warn(
            f"{error}\nSo only the nodes of its pipes run, as in TT-Lang's simulator. "
            "On a card all would: guard the kernels with is_active()",
            stacklevel=1,
        )
        return check


def lower_operation(
    function: Function, grid: Grid, arguments: Mapping[str, Any], **properties: Any
) -> Lowered:
    recording = Recording(grid, function.place, decorators=_DECORATORS)
    plans = lower.record(function, recording, arguments)
    if len(recording.functions) < len(ROLES):
        raise function.place.error(f"{_KERNELS}, and this has {len(recording.functions)} in all")
    copies = [s for s in lower.statements(plans) if isinstance(s, Copy)]
    parts = [copy for copy in copies if isinstance(copy.other, Elements)]
    read = {copy.other.tensor for copy in parts if copy.fills}
    for copy in (copy for copy in parts if not copy.fills and copy.other.tensor in read):
        raise copy.place.error("a row-major tensor is either read or written", UnsupportedError)
    piped = [copy for copy in copies if isinstance(copy.other, End)]
    titles = {role: own.node.name for role, own in recording.functions.items()}
    check = _checked(grid, plans, titles, [copy.other for copy in piped])
    pipes = Pipes(piped, check.buffered)
    dataflow = partial(Dataflow, pipes=pipes)
    return lower.emit(function, grid, arguments, check, dataflow, pipes.semaphores, **properties)
