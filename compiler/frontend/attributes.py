"""Refuses attributes that nothing has read, since any of them might change a result."""

import re
from collections.abc import Container, Iterable, Iterator
from typing import Any

from jaxlib.mlir import ir

from ttc.runtime.errors import UnsupportedError

SETTINGS = ("mhlo.backend_config", "mhlo.attributes", "backend_config")
"""Where JAX, MHLO and XLA keep a custom call's settings."""

# Exporters and compilers keep their notes under these dialects: shardings, layouts and names.
_DIALECTS = (
    "mhlo stablehlo sdy xla xla_cpu xla_gpu xla_framework ifrt jax tf tf_saved_model tfl torch "
    "torch_xla torchax onnx enzyme enzymexla iree hal stream util llvm bufferization ml_program "
    "tt ttc ttcore ttir ttnn"
)
# XLA's conversion of HLO writes the last few without a dialect.
_ANNOTATION = re.compile(
    rf"({'|'.join(_DIALECTS.split())})\..+|_[xX]la.*"
    "|xla_shape|result_layout|source_layout|execution_thread|frontend_attributes|backend_config"
)
_OF_FUNCTIONS = "sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs", "no_inline"


def unknown(op: Any, known: Container[str]) -> Iterator[str]:
    """The attributes of an op, and the entries of its settings, that are not among `known`."""
    for name in op.attributes:
        if name in known:
            continue
        # On any other op, a `backend_config` only tunes XLA's code.
        of_target = (
            name in (*SETTINGS, "called_computations") and op.name == "stablehlo.custom_call"
        )
        if of_target and isinstance(settings := op.attributes[name], ir.DictAttr):
            entries = (entry.name for entry in settings)
            yield from (f"{name}.{key}" for key in entries if setting(key) not in known)
        elif of_target:
            if str(op.attributes[name]) not in ('""', "[]"):
                yield name
        elif not _ANNOTATION.fullmatch(name):
            yield name


def setting(key: str) -> str:
    """What stands for an entry of the settings among the names of attributes."""
    return f"backend_config.{key}"


def unknown_of_function(function: Any) -> Iterator[str]:
    """Those of its arguments and results too."""
    yield from unknown(function, _OF_FUNCTIONS)
    for key, kind in (("arg_attrs", "argument"), ("res_attrs", "result")):
        for position, notes in enumerate(function.attributes.get(key, ())):
            names = (note.name for note in notes if not _ANNOTATION.fullmatch(note.name))
            yield from (f"{name} of {kind} {position}" for name in names)


def refuse(names: Iterable[str]) -> None:
    if names := list(names):
        plural = "s" * (len(names) > 1)
        raise UnsupportedError(f"ttc does not know the attribute{plural} {', '.join(names)}")
