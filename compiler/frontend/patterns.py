"""Gives single weights the format or the fidelity that a pattern on their names asks for.

`*` stands for any text, dots included. A pattern may match a whole name, or what follows any dot.
The last one that matches wins.
"""

import warnings
from collections.abc import Mapping
from fnmatch import fnmatchcase

from ttc.dialects import graph
from ttc.dialects.layout import DataFormat
from ttc.runtime.model import Options
from ttc.runtime.naming import listed


def matches(pattern: str, name: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"*.{pattern}")


def mark(names: Mapping[graph.WeightOp, str], options: Options) -> None:
    """A weight that has no name, as a constant of the module has not, matches nothing."""
    matrices = {op: name for op, name in names.items() if len(graph.shape_of(op.result)) > 1}
    for op, name in matrices.items():
        op.set(label=name or None)
    if any(option == "fidelity" for option, _, _ in options.patterns):
        for op in matrices:
            op.set(fidelity=graph.Fidelity(options.fidelity or "hifi4"))
    for option, pattern, value in options.patterns:
        found = [op for op, name in matrices.items() if matches(pattern, name)]
        if not found:
            known = listed([name for name in matrices.values() if name])
            cause = f"the matrices are {known}" if known else "only bound weights have names"
            warnings.warn(f"{option}: {pattern!r} matches no weight; {cause}", stacklevel=2)
        for op in found:
            if option == "fidelity":
                op.set(fidelity=graph.Fidelity(value))
            else:
                op.set(wanted=DataFormat.of_option(value))
