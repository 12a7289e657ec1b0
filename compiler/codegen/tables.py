"""The numbers that differ from step to step of a stage, and the arguments that hold them."""

from collections.abc import Hashable, Mapping

from xdsl.dialects.builtin import i32
from xdsl.ir import BlockArgument, SSAValue

from ttc.compiler.codegen.code import Code
from ttc.dialects import calls
from ttc.dialects.index import Expr, var

Word = int | SSAValue
"""A number, or the address of one of the pipeline's tensors."""
_LARGE = 1 << 16


class Table:
    """The common arguments of a pipeline, from number `first` on."""

    def __init__(self, first: int) -> None:
        self.first = first
        self.words: list[int] = []
        self.relocations: list[int] = []

    def add(self, word: Word) -> int:
        """Return the number of its argument."""
        if isinstance(word, BlockArgument):
            self.relocations.append(len(self.words))
            word = word.index
        assert isinstance(word, int)
        self.words.append(word)
        return self.first + len(self.words) - 1


class Columns:
    """A column has a word for each step of one program. Only irregular ones take room."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._starts: dict[Hashable, int] = {}

    def address(self, code: Code, step: Expr, tensors: Mapping[int, SSAValue]) -> Expr:
        return self._read(code, step, tensors)

    def number(self, code: Code, step: Expr, numbers: Mapping[int, int]) -> Expr:
        """Most are on a line, which may be cut off at zero."""
        (before, low), (last, high) = ([*numbers.items()] * 2)[-2:]
        slope = (high - low) // (last - before) if last > before else 0
        line = {at: max(0, high + slope * (at - last)) for at in numbers}
        if line == numbers and max(numbers.values()) < _LARGE:
            return ((step - last) * slope + high).clamp(0, _LARGE)
        return self._read(code, step, numbers)

    def _read(self, code: Code, step: Expr, words: Mapping[int, Word]) -> Expr:
        first, *_ = steps = list(words)
        if len(set(words.values())) == 1:
            return _argument(code, Expr(self._start((words[first],))))
        apart = steps[1] - first
        if steps == list(range(first, steps[-1] + 1, apart)):
            run = (step - first).clamp(0, _LARGE) // apart
        else:
            counts = (sum(each < at for each in steps) for at in range(first, steps[-1] + 1))
            run = _argument(code, step - first + self._start(tuple(counts)))
        return _argument(code, run + self._start(tuple(words.values())))

    def _start(self, words: tuple[Word, ...]) -> int:
        if words not in self._starts:
            self._starts[words], *_ = map(self._table.add, words)
        return self._starts[words]


def _argument(code: Code, number: Expr) -> Expr:
    return var(code.pure(calls.op_class("get_common_arg_val"), [number], i32, "word"))
