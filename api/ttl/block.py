"""TT-Lang's `block` namespace."""

from ttc.compiler.lang.ttl.functions import SELECTING
from ttc.compiler.lang.ttl.shaping import broadcast, fill, squeeze, unsqueeze
from ttc.compiler.lang.ttl.values import transpose
from ttc.nn._calls import refusing

mask, mask_posinf, where = (SELECTING[name] for name in ("mask", "mask_posinf", "where"))

__all__ = ["broadcast", "fill", "mask", "mask_posinf", "squeeze", "transpose", "unsqueeze", "where"]
__getattr__ = refusing("ttl.block")
