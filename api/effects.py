"""Finds the compile options that were set, and yet changed nothing in a model."""

import re
import warnings
from collections.abc import Callable, Iterator

from ttc.options import values
from ttc.runtime.model import Model, Options

_RELAXED = re.compile(
    r"(exp|tanh|sigmoid|silu|gelu|gelu_tanh|recip|reduce)_tile|(add|sub|mul)_tiles\w*"
)
"""The calls that have a coarser routine, that go unguarded, or that take fewer bits."""
_NARROW_FLOAT = r"[<x](bf16|f16|f[468]E\w+)>"
_PRODUCT = r"(?m)^.*(?:stablehlo\.(?:dot|convolution|dynamic_conv|\w*einsum)|chlo\.ragged_dot).*$"


def chosen(options: Options) -> list[str]:
    """Those that are not at their default. Every model is shaped by its card and opt level."""
    return [name for name in _CAUSES if values(options, name) - {getattr(Options, name), "none"}]


def cause(model: Model, name: str) -> str | None:
    """Why a chosen option had no effect, or None if it had one."""
    return _CAUSES[name](model)


def warn(model: Model, spelled: Callable[[str], str] = str) -> None:
    """`spelled` gives an option's name as the user wrote it."""
    for name in chosen(model.options):
        if why := cause(model, name):
            warnings.warn(f"{spelled(name)} had no effect: {why}", stacklevel=3)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def multiplies(model: Model) -> bool:
    """Whether it has a product on the matrix unit."""
    return any(call.startswith("matmul_") for call in _calls(model))


def _calls(model: Model) -> Iterator[str]:
    for program in model.programs:
        for kernel in (placed.kernel for placed in program.kernels):
            if kernel.role == "compute":
                yield from re.findall(
                    r"(?m)^\s*(\w+?)(?:_pack)?[<(]", kernel.source.replace("_packthread", "")
                )


def _of_weight_dtype(model: Model) -> str | None:
    if any(model.tensors[name].block_format for name in model.constant_names):
        return None
    if not multiplies(model):
        return _of_fidelity(model)
    if model.options.weight_dtype is None:
        return "its patterns give a format to no matrix that a product takes"
    return (
        "no matrix product has a constant operand of at least 32 x 32; "
        "weights that are passed as arguments are not constants"
    )


def _of_activation_dtype(model: Model) -> str | None:
    made = (name for step in model.main.walk() for name in step.outputs)
    if any(model.tensors[name].block_format for name in made):
        return None
    return "no bf16 matrix passes from one program to another in whole tiles"


def _of_fidelity(model: Model) -> str | None:
    return None if multiplies(model) else "no product runs on the matrix unit"


def _of_precision(model: Model) -> str | None:
    if model.options.precision == "fast":
        relaxes = any(map(_RELAXED.fullmatch, _calls(model)))
        if not relaxes and multiplies(model):
            kernels = (placed for program in model.programs for placed in program.kernels)
            # The scale of a product that is then reduced may have moved to its operand.
            relaxes = "sfpu_reduce" in _calls(model) or not all(k.config.dst32 for k in kernels)
        return None if relaxes else "nothing in the model has a coarser form"
    if any(tensor.dtype == "bf16" for tensor in model.tensors):
        return None
    from ttc.compiler.frontend import mlir, reader

    with mlir.new_context():
        text = reader.parse(reader.Input(model.source)).operation.get_asm(large_elements_limit=1)
    products = (op for op in re.findall(_PRODUCT, text) if re.search("[<x]f32>(?!>)", op))
    if re.search(_NARROW_FLOAT, text) or any("HIGH" not in op for op in products):
        return None
    return "the model has that accuracy anyway"


def _of_data_parallel(model: Model) -> str | None:
    if model.mesh is None:
        return f"{model.options.target} has one chip"
    return None if model.mesh.is_data_parallel else "the module has shardings of its own"


_CAUSES = {
    "data_parallel": _of_data_parallel,
    "precision": _of_precision,
    "fidelity": _of_fidelity,
    "weight_dtype": _of_weight_dtype,
    "activation_dtype": _of_activation_dtype,
}
