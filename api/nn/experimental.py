"""TT-NN's `experimental` namespace."""

from ttc.nn import _profiler as profiler
from ttc.nn._calls import refusing
from ttc.nn.transformer import rotary_embedding

__all__ = ["profiler", "rotary_embedding"]
__getattr__ = refusing("ttnn.experimental")
