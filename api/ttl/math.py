"""TT-Lang's `math` namespace."""

from ttc.compiler.lang.ttl.functions import MATH
from ttc.compiler.lang.ttl.shaping import broadcast, fill, reduce_max, reduce_sum
from ttc.compiler.lang.ttl.values import matmul, transpose
from ttc.nn._calls import refusing

__all__ = ["broadcast", "fill", "matmul", "reduce_max", "reduce_sum", "transpose"]
__all__.extend(MATH)
__getattr__ = refusing("ttl.math")
globals().update(MATH)
