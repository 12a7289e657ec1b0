"""TT-Lang's `utils` package, of which ttc has the comparisons."""

from ttc.nn._calls import refusing
from ttc.ttl.utils.correctness import assert_allclose, assert_pcc, assert_with_ulp

__all__ = ["assert_allclose", "assert_pcc", "assert_with_ulp"]
__getattr__ = refusing("ttl.utils")
