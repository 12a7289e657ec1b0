"""TT-NN's `experimental` namespace."""

from ttc.nn import profiler

__all__ = ["profiler"]
