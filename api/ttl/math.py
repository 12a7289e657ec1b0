"""TT-Lang's `math` namespace."""

from ttc.compiler.lang.ttl.functions import MATH
from ttc.compiler.lang.ttl.shaping import reduce_max, reduce_sum
from ttc.compiler.lang.ttl.values import matmul
from ttc.nn._calls import refusing

__all__ = ["matmul", "reduce_max", "reduce_sum"]
__all__.extend(MATH)
__getattr__ = refusing("ttl.math")
globals().update(MATH)
