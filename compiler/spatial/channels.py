"""What each step of a pipeline must wait for, from the memory that the steps touch."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class ByteRange(NamedTuple):
    """Of a buffer. The tensors in L1 share one."""

    buffer: Hashable
    start: int = 0
    end: int = 1


class Effect(NamedTuple):
    place: ByteRange
    writes: bool
    updates: bool = False
    """Whether a write leaves some of what was there."""


@dataclass
class _History:
    """By stage, how many of its steps have finished once the last has that did so."""

    written: dict[int, int] = field(default_factory=dict)
    touched: dict[int, int] = field(default_factory=dict)


class Channels:
    """A read waits for the steps that made its tensor, and a write for all that used its bytes.

    A producer is thus never further ahead of its consumers than its results have places in L1.
    """

    def __init__(self) -> None:
        self._counts = Counter[int]()
        self._histories = defaultdict[Hashable, dict[ByteRange, _History]](dict)

    def _overlapping(self, place: ByteRange) -> Iterator[_History]:
        for other, history in self._histories[place.buffer].items():
            if other.start < place.end and place.start < other.end:
                yield history

    def add(
        self, stage: int, effects: Sequence[Effect], in_turn: bool = False
    ) -> tuple[tuple[int, int, int], ...]:
        """The waits of the next step, as `pipeline.step` has them.

        If it goes `in_turn`, its last tensor also waits for the step before on its own stage.
        """
        waits = Counter[tuple[int, int]]()
        if in_turn and self._counts[stage]:
            waits[len(effects) - 1, stage] = self._counts[stage]
        for operand, (place, writes, _) in enumerate(effects):
            own = self._histories[place.buffer].setdefault(place, _History())
            for counts in (
                [h.touched for h in self._overlapping(place)] if writes else [own.written]
            ):
                for other, count in counts.items():
                    waits[operand, other] = max(waits[operand, other], count)
        self._counts[stage] += 1
        for place, writes, updates in effects:
            history = self._histories[place.buffer][place]
            history.touched[stage] = self._counts[stage]
            if writes:
                history.written = (history.written if updates else {}) | {
                    stage: self._counts[stage]
                }
        return tuple((*key, count) for key, count in sorted(waits.items()))
