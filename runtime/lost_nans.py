"""Warns when a model's results would be different had the card not lost a NaN.

The engine notes every NaN that a unit loses, but most are in padding. So such a launch is run again
on units that keep NaN, and a tensor whose real elements then differ gets a shadow. Launches that
read it are run on the shadow too. The warning comes if one reaches a result, a branch or the host.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from types import FrameType

import numpy as np

from ttc.runtime import _engine, blocks, layout
from ttc.runtime.errors import DeviceFaultError
from ttc.runtime.launcher import Call, HostFunction, L1Part, Launcher, LaunchFunction
from ttc.runtime.layout import Array
from ttc.runtime.model import Launch, Model, Tensor
from ttc.runtime.program import Buffer, Pages, Program
from ttc.runtime.simulator import L1Buffer, Losses, Simulator

_PRODUCTS = ("stablehlo.dot", "stablehlo.convolution")
_MOST_NAMED = 4
_LIBRARIES = ("ttc", "jax", "jaxlib", "torch", "contextlib")

_Key = tuple[int, bool, int]


@dataclass(frozen=True)
class _Culprit:
    sources: tuple[str, ...]
    is_product: bool


@dataclass(frozen=True)
class _Shadow:
    """What a buffer would hold if no NaN had been lost."""

    pages: Pages
    culprits: tuple[_Culprit, ...]


@dataclass
class _Run:
    shadows: dict[_Key, _Shadow] = field(default_factory=dict)
    is_watched: bool = True


_run = ContextVar[_Run | None]("run", default=None)


@contextmanager
def watching() -> Iterator[None]:
    """One run, on however many chips."""
    token = _run.set(_Run())
    try:
        yield
    finally:
        _run.reset(token)


def _storage(tensor: Tensor, buffer: Buffer) -> Buffer:
    """As the simulator can read and write it."""
    if not isinstance(buffer, L1Part):
        return buffer
    assert isinstance(buffer.whole, L1Buffer)
    return buffer.whole.part(buffer.offset, layout.l1_bytes(tensor))


def _elements(tensor: Tensor, pages: Pages) -> Array:
    """The bits of the real elements, with all NaNs alike."""
    values = blocks.from_pages(tensor, layout.from_buffer(tensor, pages))
    bits = values.view(f"u{values.itemsize}")
    is_nan = bits & 0x7FFF > 0x7F80 if tensor.dtype == "bf16" else values != values
    return np.where(is_nan, np.iinfo(bits.dtype).max, bits)


def _differ(tensor: Tensor, ours: Pages, theirs: Pages) -> bool:
    if np.array_equal(ours, theirs):
        return False
    return not np.array_equal(_elements(tensor, ours), _elements(tensor, theirs))


def _is_new(patterns: Mapping[int, int], harmless: Mapping[int, int]) -> bool:
    return any(tiles > harmless.get(pattern, 0) for pattern, tiles in patterns.items())


def _culprit(program: Program, in_product: bool) -> _Culprit:
    products = tuple(source for source in program.sources if source.startswith(_PRODUCTS))
    if in_product and products:
        return _Culprit(products, True)
    return _Culprit(program.sources or (program.name,), in_product)


def warn(message: str) -> None:
    """From the line of the user's own code that has led here."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def pass_on(
    tensor: Tensor,
    ends: Sequence[tuple["WatchfulLauncher", Buffer, Buffer]],
    move: Callable[[], object],
) -> None:
    """Give a collective's results their shadows. `move` runs it, between each chip's `ends`."""
    run = _run.get() or _Run()
    for part, _, output in ends:
        part._forget(output)
    given = [(part, x, s) for part, x, _ in ends if (s := run.shadows.get(part._key(x)))]
    if not given:
        return
    with ExitStack() as restoring:
        for part, source, shadow in given:
            restoring.callback(part.device.write, source, part.device.download(source))
            part.device.write(source, shadow.pages)
        move()
        kept = [part.device.download(output) for part, _, output in ends]
    move()
    culprits = tuple(dict.fromkeys(each for *_, shadow in given for each in shadow.culprits))
    for (part, _, output), pages in zip(ends, kept, strict=True):
        if _differ(tensor, part.device.download(output), pages):
            run.shadows[part._key(output)] = _Shadow(pages, culprits)


def watch(
    step: Launch,
    calls: Sequence[tuple["WatchfulLauncher", Call]],
    start: Callable[[], object],
    start_keeping_nans: Callable[[], object],
) -> None:
    """Make a launch, on one chip or on several together, and give its outputs their shadows."""
    run, (first, call) = _run.get(), calls[0]
    if run is None or not run.is_watched or any(part._has_warned for part, _ in calls):
        start()
        return
    overwrites = step.in_place > 0 or len({*map(first._key, call.operands)}) < len(call.operands)
    with ExitStack() as stack:
        for part, _ in calls:
            # A later step of a pipeline may reuse any part of the L1 of an operand.
            stack.enter_context(part.device.reserved(overwrites or bool(call.program.stages)))
        start()
        losses = [found for part, _ in calls if (found := part.device.losses()) is not None]
        if not losses:
            # Without their math, tensors hold garbage from here on.
            run.is_watched = False
            run.shadows.clear()
        elif run.shadows or any(map(any, losses)):
            ended = [_Ended(run, step, *own, lost) for own, lost in zip(calls, losses, strict=True)]
            _follow(ended, start_keeping_nans)


class _Ended:
    """One chip's part of the launch that has just ended."""

    def __init__(
        self, run: _Run, step: Launch, part: "WatchfulLauncher", call: Call, losses: Losses
    ) -> None:
        self.part, self._run, self._losses, count = part, run, losses, len(step.inputs)
        names = (*step.inputs, *step.outputs[step.in_place :])
        self._tensors = [part.model.tensors[name] for name in names]
        self._stored = list(map(_storage, self._tensors, call.operands))
        self._keys = list(map(part._key, call.operands))
        self._shadowed = {n: s for n in range(count) if (s := run.shadows.get(self._keys[n]))}
        self._written = [*range(step.in_place), *range(count, len(names))]
        self._real: dict[int, Pages] = {}
        for n in self._written:
            run.shadows.pop(self._keys[n], None)
        self._harmless = part._harmless.setdefault(step.program, Losses({}, {}))
        in_products, elsewhere = map(_is_new, losses, self._harmless)
        self.inherited = [each for s in self._shadowed.values() for each in s.culprits]
        self.own = [_culprit(call.program, in_products)] if in_products or elsewhere else []

    def rewind(self, restoring: ExitStack) -> None:
        """To before the launch, with the shadows for its inputs."""
        device = self.part.device
        for n in {*self._written, *self._shadowed}:
            self._real[n] = device.download(self._stored[n])
            restoring.callback(device.write, self._stored[n], self._real[n])
        device.undo()
        for n, shadow in self._shadowed.items():
            device.write(self._stored[n], shadow.pages)

    def keep_shadows(self, culprits: tuple[_Culprit, ...]) -> bool:
        """After the second run. Return whether an output differs."""
        kept = {n: self.part.device.download(self._stored[n]) for n in self._written}
        changed = [n for n in kept if _differ(self._tensors[n], self._real[n], kept[n])]
        self._run.shadows.update((self._keys[n], _Shadow(kept[n], culprits)) for n in changed)
        return bool(changed)

    def note_harmless(self) -> None:
        for patterns, known in zip(self._losses, self._harmless, strict=True):
            for pattern in patterns.keys() - {_engine.IRREGULAR}:
                known[pattern] = max(known.get(pattern, 0), patterns[pattern])


def _follow(chips: Sequence[_Ended], start_keeping_nans: Callable[[], object]) -> None:
    inherited = [culprit for chip in chips for culprit in chip.inherited]
    culprits = tuple(dict.fromkeys(inherited or (each for chip in chips for each in chip.own)))
    if not culprits:
        return
    with ExitStack() as restoring:
        for chip in chips:
            chip.rewind(restoring)
        try:
            start_keeping_nans()
        except DeviceFaultError:
            # A NaN has led a hand-written kernel astray, so it did make a difference.
            chips[0].part._warn(culprits)
            return
        changed = [chip.keep_shadows(culprits) for chip in chips]
    if not (any(changed) or inherited):
        for chip in chips:
            chip.note_harmless()


class WatchfulLauncher(Launcher):
    """A model on the simulator. It warns once, and from then on costs nothing."""

    device: Simulator

    def __init__(
        self, model: Model, device: Simulator, host: Mapping[str, HostFunction] | None = None
    ) -> None:
        super().__init__(model, device, host)
        self._has_warned = False
        self._harmless: dict[int, Losses] = {}
        """What each program has been seen to lose, in the shape of padding, to no effect."""

    def advice(self) -> str:
        if self.model.options.precision == "highest":
            return 'Even precision="highest" cannot keep it there'
        return 'Compile with precision="highest" to keep it'

    def execute(self, buffers: list[Buffer], launch: LaunchFunction | None = None) -> list[Buffer]:
        with watching():
            results = super().execute(buffers, launch)
            self.expose(results)
        return results

    def _key(self, buffer: Buffer) -> _Key:
        return id(self.device), isinstance(buffer, L1Part | L1Buffer), buffer.buffer_address()

    def _forget(self, buffer: Buffer) -> None:
        """It is new, and no launch of this chip has written it."""
        if run := _run.get():
            run.shadows.pop(self._key(buffer), None)

    def download(self, name: int, buffer: Buffer) -> Array:
        self.expose([buffer])
        return super().download(name, buffer)

    def scalar(self, buffers: list[Buffer]) -> int:
        self.expose(buffers)
        return super().scalar(buffers)

    def upload(self, name: int, array: Array) -> Buffer:
        buffer = super().upload(name, array)
        self._forget(buffer)
        return buffer

    def _start(self, step: Launch, call: Call, launch: LaunchFunction | None) -> None:
        again = partial(self.device.launch_keeping_nans, call.program, call.buffers, call.args)
        watch(step, [(self, call)], partial(super()._start, step, call, launch), again)

    def expose(self, buffers: Sequence[Buffer]) -> None:
        """These leave the card, or decide what it does next."""
        if (run := _run.get()) and run.shadows:
            found = (run.shadows.get(self._key(buffer)) for buffer in buffers)
            if culprits := [each for shadow in found if shadow for each in shadow.culprits]:
                self._warn(culprits)

    def _warn(self, culprits: Sequence[_Culprit]) -> None:
        if self._has_warned:
            return
        sources = list(dict.fromkeys(source for each in culprits for source in each.sources))
        named = ("one of " if len(sources) > 1 else "") + ", ".join(sources[:_MOST_NAMED])
        if len(sources) > _MOST_NAMED:
            named += f" and {len(sources) - _MOST_NAMED} more"
        if all(each.is_product for each in culprits):
            why = "the matrix unit has no NaN"
        else:
            why = "the matrix unit and 16-bit arithmetic have no NaN"
        warn(f"{self.model.name}: a NaN was lost in {named}, because {why}. {self.advice()}")
        self._has_warned = True
