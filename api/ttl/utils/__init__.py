"""TT-Lang's `utils` package."""

from ttc.nn._calls import refusing
from ttc.ttl.utils.block_allocation import (
    get_large_matmul_params,
    get_number_of_nodes_from_ranges,
    split_work_to_nodes,
)
from ttc.ttl.utils.correctness import assert_allclose, assert_pcc, assert_with_ulp

__all__ = [
    "assert_allclose",
    "assert_pcc",
    "assert_with_ulp",
    "get_large_matmul_params",
    "get_number_of_nodes_from_ranges",
    "split_work_to_nodes",
]
__getattr__ = refusing("ttl.utils")
