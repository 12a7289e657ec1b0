"""A wrong kernel is refused with its file and line."""

import runpy
import textwrap

import numpy as np
import pytest

import ttc

TEMPLATE = """
from ttc.lang import *

@kernel(grid={grid})
def wrong(x, half, out):
    column, row = core()
    extra = CircularBuffer(depth={depth})

    @reader
    def read():
{reader}

    @compute
    def work():
{compute}

    @writer
    def write():
{writer}
"""
RIGHT = {"reader": "push(x[0])", "compute": "push(pop())", "writer": "out[0] = pop()"}
INVALID, UNSUPPORTED = ttc.InvalidInputError, ttc.UnsupportedError


def run(tmp_path, grid=(2, 1), depth=2, **bodies):
    bodies = {
        k: textwrap.indent(v.replace("; ", "\n"), " " * 8) for k, v in (RIGHT | bodies).items()
    }
    path = tmp_path / "wrong.py"
    path.write_text(TEMPLATE.format(grid=grid, depth=depth, **bodies))
    x = np.ones((64, 64), np.float32)
    return runpy.run_path(str(path))["wrong"](x, x.astype("bfloat16"), 0 * x)


def test_the_template_is_right(tmp_path):
    assert run(tmp_path, grid=(1, 1)).sum() == 32 * 32


# The line that must be named ends in #.
@pytest.mark.parametrize(
    ("kind", "message", "bodies"),
    [
        (UNSUPPORTED, "cannot use `while`", {"compute": "while column: #;   pass"}),
        (UNSUPPORTED, "unrolled more than", {"compute": "while True: #;   pass"}),
        (UNSUPPORTED, "cannot use `break`", {"compute": "for i in range(2):;   break #"}),
        (UNSUPPORTED, "cannot use `try`", {"compute": "try: #;   pass; finally:;   pass"}),
        (UNSUPPORTED, "argument color is not", {"compute": "print(pop(), color=1) #"}),
        (UNSUPPORTED, "cannot return", {"compute": "for i in range(2):;   return #"}),
        (UNSUPPORTED, "choose with where", {"compute": "if pop() > 0: #;   pass"}),
        (UNSUPPORTED, "only as the kernel runs", {"reader": "push([x[1], x[0]][column]) #"}),
        (UNSUPPORTED, "k changes in place", {"compute": "k = [1]; if column: #;   k.append(2)"}),
        (UNSUPPORTED, "k changes in", {"compute": "k = [[]]; if column: #;   k[0].append(2)"}),
        (
            UNSUPPORTED,
            "k changes in place",
            {"compute": "k = iter([1, 2]); for i in range(2): #;   push(pop() * next(k))"},
        ),
        (INVALID, "from 0 to 31, not 33", {"compute": "push(pop().astype('int32') >> 33) #"}),
        (INVALID, "from 0 to 4294967295", {"compute": "push(pop().astype('uint32') > -1) #"}),
        (UNSUPPORTED, "keeps its own", {"compute": "push(pop().sum(0, keepdims=False)) #"}),
        (UNSUPPORTED, "divisor", {"reader": "push(x[2 // column]) #"}),
        (UNSUPPORTED, "n changes in the loop", {"reader": "n = 1; for i in range(2):;   n *= 2 #"}),
        (
            UNSUPPORTED,
            "no value after it",
            {"compute": "for i in range(2):;   a = pop(); push(a) #"},
        ),
        (UNSUPPORTED, "no one type or shape", {"compute": "if column:;   a = pop(); push(a) #"}),
        (UNSUPPORTED, "assign to names", {"compute": "a = [0]; for i in range(2):;   a[0] = 1 #"}),
        (INVALID, "name 'exq' is not defined", {"compute": "push(exq(pop())) #"}),
        (INVALID, "belongs in a @compute", {"reader": "push(x[0] + 1) #"}),
        (INVALID, "belongs in a @reader or @writer", {"compute": "push(x[0]) #"}),
        (INVALID, "too wide", {"reader": "assert column < 1, 'too wide' #; push(x[0])"}),
        (INVALID, r"from 0 to 3, not 4 \(on core \(1, 0\)", {"reader": "push(x[column + 3]) #"}),
        (
            INVALID,
            "from 0 to 1, not 1 to 2",
            {"reader": "push(x[0, 1:3]) #", "writer": "out[0, :] = pop()"},
        ),
        (INVALID, "give one index, or 2", {"reader": "push(x[0, 0, 0]) #"}),
        (INVALID, "the shapes differ", {"compute": "push(zeros((64, 32)) + pop()) #"}),
        (INVALID, "cannot multiply", {"compute": "push(pop() @ zeros((64, 32))) #"}),
        (INVALID, "multiple of 32", {"compute": "push(zeros((3, 32))) #"}),
        (INVALID, "cannot write a block of 32 x 32", {"writer": "out[0, :] = pop() #"}),
        (INVALID, "for each shape", {"reader": "push(x[0]); push(x[:, 0]) #"}),
        (INVALID, "half holds bfloat16", {"reader": "push(x[0]); push(half[0]) #"}),
        (
            INVALID,
            "got 2 blocks and 1 were popped",
            {"reader": "for i in range(2):;   push(x[i]) #"},
        ),
        (INVALID, "push never has room", {"reader": "for i in range(4):;   push(x[i]) #"}),
        (INVALID, "pop never gets a block", {"compute": "a = pop(); b = pop() #; push(a + b)"}),
        (
            INVALID,
            r"never gets a block: on core \(0, 0\)",
            {"reader": "if column:;   push(x[0])", "compute": "push(pop()) #"},
        ),
        (INVALID, "nothing has been pushed to extra", {"compute": "extra.pop() #"}),
        (
            INVALID,
            "only one function may push",
            {"reader": "extra.push(x[0])", "compute": "extra.push(1) #"},
        ),
        (
            INVALID,
            "would hang",
            {"reader": "if column:;   extra.send(x[0], to=(0, 0)) #; push(x[0])"},
        ),
        (
            INVALID,
            "a core's x must be from 0 to 1",
            {"reader": "extra.receive(source=(2, 0)) #; push(x[0])"},
        ),
        (
            INVALID,
            "cannot receive from itself",
            {"reader": "extra.receive(source=(column, 0)) #; push(x[0])"},
        ),
    ],
)
def test_the_error_names_the_line(tmp_path, kind, message, bodies):
    with pytest.raises(kind, match=message) as raised:
        run(tmp_path, **bodies)
    lines = (tmp_path / "wrong.py").read_text().splitlines()
    [line] = [number for number, text in enumerate(lines, 1) if text.endswith("#")]
    assert str(raised.value).startswith(f"{tmp_path / 'wrong.py'}:{line}: ")


def test_a_kernel_that_the_card_is_too_small_for(tmp_path):
    with pytest.raises(UNSUPPORTED, match=r"wrong.py:5: it needs 12 x 1 cores"):
        run(tmp_path, grid=(12, 1))
    with pytest.raises(UNSUPPORTED, match=r"wrong.py:5: it needs [\d,]+ bytes of L1"):
        run(tmp_path, depth=400, reader="extra.push(x[0])", compute="push(extra.pop())")
