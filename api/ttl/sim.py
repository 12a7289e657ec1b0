"""What scripts for TT-Lang's simulator import: `from ttl.sim import ttl, ttnn`."""

from ttc import nn as ttnn
from ttc import ttl
from ttc.nn._calls import refusing

__all__ = ["ttl", "ttnn"]
__getattr__ = refusing("ttl.sim")
