"""Complex tensors, which in TT-NN are pairs of real ones."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from ttc.nn._calls import checked, require
from ttc.nn._defining import Function, define
from ttc.nn._tensor import Tensor


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ComplexTensor:
    real: Any
    imag: Any

    def deallocate(self) -> None:
        self.real.deallocate()
        self.imag.deallocate()


@checked()
def complex_tensor(real: Tensor, imag: Tensor) -> ComplexTensor:
    require(real.shape == imag.shape, "the two parts differ in shape")
    return ComplexTensor(real, imag)


def _of_parts(function: Function) -> Function:
    def op(x: ComplexTensor) -> Any:
        require(isinstance(x, ComplexTensor), "expected what complex_tensor gives")
        return function(x.real, x.imag)

    return op


OF_COMPLEX = {
    "real": _of_parts(lambda real, _: real),
    "imag": _of_parts(lambda _, imag: imag),
    "angle": _of_parts(lambda real, imag: jnp.atan2(imag, real)),
    "conj": _of_parts(lambda real, imag: ComplexTensor(real, -imag)),
    "polar": _of_parts(lambda r, angle: ComplexTensor(r * jnp.cos(angle), r * jnp.sin(angle))),
    "is_real": _of_parts(lambda _, imag: imag == 0),
    "is_imag": _of_parts(lambda real, _: real == 0),
}
OPS = {name: define(name, function) for name, function in OF_COMPLEX.items()}
OPS["complex_tensor"] = complex_tensor
