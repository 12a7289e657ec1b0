import contextlib
import random
from unittest import mock

from ttc.compiler.graph import copies, elimination, propagate_layouts


@contextlib.contextmanager
def any_layout(seed):
    """Give each op any of its layouts, and take some operands the long way round."""
    chooser, choose = random.Random(seed), propagate_layouts.LayoutChoice.choose

    def at_random(counts, _):
        return [chooser.randrange(count) for count in counts]

    def with_detours(self):
        choose(self)
        for use, edge in self.edges.items():
            if chooser.random() < 0.2:
                detour = chooser.choice([(), *copies._detours(edge.read, *edge.layouts)])
                self.paths[use] = copies.Path(0, copies=detour, gathers=chooser.random() < 0.3)

    with (
        mock.patch.object(elimination, "minimise", at_random),
        mock.patch.object(propagate_layouts.LayoutChoice, "choose", with_detours),
    ):
        yield


@contextlib.contextmanager
def through_rows(seed):
    """Take each operand that can be by way of a row-major copy."""
    chooser, choose = random.Random(seed), propagate_layouts.LayoutChoice.choose

    def with_rows(self):
        choose(self)
        for use, edge in self.edges.items():
            if ways := list(copies._in_rows(edge.read, edge.layouts[0])):
                self.paths[use] = copies.Path(0, copies=(chooser.choice(ways),))

    with mock.patch.object(propagate_layouts.LayoutChoice, "choose", with_rows):
        yield
