"""Notes which arguments, results and weights have few enough bits to be stored narrow."""

from ttc.compiler.frontend.entry import Imported
from ttc.dialects import graph
from ttc.dialects.layout import Narrow, Ports
from ttc.runtime import specs

_TYPES = {"bool": Narrow.UINT8, "int16": Narrow.INT16, "uint16": Narrow.UINT16}
_TYPES |= {f"{u}int{bits}": Narrow(f"{u}int8") for u in ("", "u") for bits in (2, 4, 8)}


def mark(imported: Imported, stays_on_card: bool) -> None:
    """A caller whose arrays stay on the card needs them to be alike in every model."""
    ports = (*imported.arguments, *imported.results)
    types = [_TYPES.get(p.dtype, Narrow.NONE) for p in ports for _ in specs.storage_types(p.dtype)]
    if not stays_on_card and set(types) - {Narrow.NONE}:
        Ports(tuple(types)).mark(imported.module)
    for op in imported.module.walk():
        if isinstance(op, graph.WeightOp) and graph.dtype_of(op.result) in ("i32", "ui32"):
            data = imported.weights[op.key.data]
            low, high = (int(data.min(initial=0)), int(data.max(initial=0)))
            fitting = (n for n in Narrow if n.least <= low and high < n.least + n.values)
            op.set(narrow=next((n for n in fitting if n is not Narrow.NONE), None))
