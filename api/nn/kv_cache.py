"""TT-NN's `kv_cache` namespace."""

from ttc.nn._caches import fill_cache, fill_cache_for_user_, update_cache, update_cache_for_token_
from ttc.nn._calls import refusing

__all__ = ["fill_cache", "fill_cache_for_user_", "update_cache", "update_cache_for_token_"]
__getattr__ = refusing("ttnn.kv_cache")
