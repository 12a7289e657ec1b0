"""TT-NN's `experimental` namespace."""

from ttc.nn import profiler
from ttc.nn.missing import refusing
from ttc.nn.transformer import rotary_embedding

__all__ = ["profiler", "rotary_embedding"]
__getattr__ = refusing("ttnn.experimental")
