"""TT-NN's `experimental` namespace."""

from ttc.nn import _profiler as profiler
from ttc.nn._calls import refusing
from ttc.nn._decoding import paged_fill_cache, paged_update_cache
from ttc.nn.transformer import rotary_embedding

__all__ = ["paged_fill_cache", "paged_update_cache", "profiler", "rotary_embedding"]
__getattr__ = refusing("ttnn.experimental")
