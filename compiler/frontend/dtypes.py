"""StableHLO's element types, and the graph's type that carries each."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from ttc.runtime.layout import Array as Array


@dataclass(frozen=True)
class DType:
    name: str
    """NumPy's name."""
    kind: str
    """One of bool, int, uint, float, complex and token."""
    bits: int
    storage_type: str

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(getattr(ml_dtypes, self.name, self.name))

    @property
    def parts(self) -> int:
        return {"complex": 2, "token": 0}.get(self.kind, 1)

    @property
    def narrow(self) -> bool:
        """Whether the storage type has values that this type lacks."""
        return self.kind != "complex" and BY_STORAGE_TYPE[self.storage_type] is not self

    @property
    def real(self) -> "DType":
        return BY_STORAGE_TYPE[self.storage_type] if self.kind == "complex" else self

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        least = -(1 << self.bits - 1) if self.kind == "int" else 0
        return least, least + (1 << self.bits) - 1


def _table() -> dict[str, DType]:
    table = {
        "i1": DType("bool", "bool", 1, "i1"),
        "bf16": DType("bfloat16", "float", 16, "bf16"),
        "f16": DType("float16", "float", 16, "f32"),
        "f32": DType("float32", "float", 32, "f32"),
        "f64": DType("float64", "float", 64, "f64"),
        "complex<f32>": DType("complex64", "complex", 64, "f32"),
        "complex<f64>": DType("complex128", "complex", 128, "f64"),
    }
    for bits in (2, 4, 8, 16, 32, 64):
        table[f"i{bits}"] = DType(f"int{bits}", "int", bits, f"i{max(bits, 32)}")
        table[f"ui{bits}"] = DType(f"uint{bits}", "uint", bits, f"ui{max(bits, 32)}")
    small = "4E2M1FN 6E2M3FN 6E3M2FN 8E3M4 8E4M3 8E4M3FN 8E4M3FNUZ 8E4M3B11FNUZ 8E5M2 8E5M2FNUZ"
    for name in (*small.split(), "8E8M0FNU"):
        table[f"f{name}"] = DType(
            f"float{name[0]}_{name[1:].lower()}", "float", int(name[0]), "f32"
        )
    return table


BY_MLIR = _table()
BY_STORAGE_TYPE = {dtype.storage_type: BY_MLIR[dtype.storage_type] for dtype in BY_MLIR.values()}
"""The type that each storage type is."""
NUMPY = {storage_type: dtype.numpy for storage_type, dtype in BY_STORAGE_TYPE.items()}

BOOL, I32, U32, F32 = (BY_MLIR[name] for name in ("i1", "i32", "ui32", "f32"))
TOKEN = DType("token", "token", 0, "i1")
BY_NAME = {dtype.name: dtype for dtype in (*BY_MLIR.values(), TOKEN)}


def unsigned(bits: int) -> DType:
    return BY_MLIR[f"ui{bits}"]


def signed(bits: int) -> DType:
    return BY_MLIR[f"i{bits}"]


def complex_of(part: DType) -> DType:
    return BY_MLIR[f"complex<{part.storage_type}>"]


def widened(dtype: DType) -> DType:
    """The type that sums and long formulas of `dtype` are computed in."""
    if dtype.kind == "complex":
        return dtype
    return F32 if dtype.storage_type == "bf16" else BY_STORAGE_TYPE[dtype.storage_type]
