"""Rewrite the table in docs/ops.md from what the compiler does with each op and type."""

from pathlib import Path

from frontend import examples

from ttc.compiler import pipeline
from ttc.compiler.frontend.entry import translate
from ttc.dialects.program import KernelsOp
from ttc.runtime.errors import UnsupportedError
from ttc.runtime.model import Options

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
START, END = "<!-- Written by tests/op_table.py -->\n", "<!-- End of the table -->\n"
COLUMNS = {
    "bool": "i1",
    "i8": "i8",
    "i32": "i32",
    "u32": "ui32",
    "i64": "i64",
    "bf16": "bf16",
    "f16": "f16",
    "f32": "f32",
    "f64": "f64",
    "c64": "complex<f32>",
}


def unit(name, element):
    text = examples.module(name, element)
    try:
        module = text and translate(text).module
    except UnsupportedError:
        return ""
    if not module:
        return ""
    lowering = pipeline.Lowering(module, Options())
    lowering.plan()
    module = lowering.generate(lambda kernels: kernels)
    # Scalar code is a reader kernel alone, also where it only copies.
    scalar = any(list(op.kernels) == ["reader"] for op in module.ops if isinstance(op, KernelsOp))
    return "scalar" if scalar else "tile"


def row(name):
    return tuple(unit(name, element) for element in COLUMNS.values())


def table():
    """Ops that are alike share a line."""
    groups = {}
    for name in sorted(examples.EXAMPLES):
        groups.setdefault(row(name), []).append(f"`{name}`")
    lines = [["Ops", *COLUMNS], ["---"] * (1 + len(COLUMNS))]
    lines += [[", ".join(names), *cells] for cells, names in groups.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def documented(name):
    text = PAGE.read_text().partition(START)[2].partition(END)[0]
    [line] = (line for line in text.splitlines() if f"`{name}`" in line)
    return tuple(cell.strip() for cell in line.split("|")[2:-1])


if __name__ == "__main__":
    before, _, rest = PAGE.read_text().partition(START)
    PAGE.write_text(before + START + table() + END + rest.partition(END)[2])
