"""TT-NN on the simulated card: `import ttc.nn as ttnn`. docs/nn.md is the manual."""

import typing as _typing

from ttc.nn import (
    _algebra,
    _backward,
    _calls,
    _complex,
    _convolution,
    _debugging,
    _indexing,
    _moreh,
    _movement,
    _norms,
    _optimisers,
    _pointwise,
    _pooling,
    _random,
    _refusals,
    _resampling,
    _sharding,
    core,
    device,
    distributed,
    experimental,
    graph,
    kv_cache,
    model_preprocessing,
    tracer,
    transformer,
    types,
)
from ttc.nn._caches import fill_cache, update_cache
from ttc.nn._collectives import (
    all_broadcast,
    all_gather,
    all_reduce,
    broadcast,
    mesh_partition,
    point_to_point,
    reduce_scatter,
)
from ttc.nn._conversion import (
    assign,
    clone,
    copy,
    copy_device_to_host_tensor,
    copy_host_to_device_tensor,
    deallocate,
    from_device,
    from_numpy,
    from_torch,
    move,
    reallocate,
    tilize,
    tilize_with_val_padding,
    tilize_with_zero_padding,
    to_device,
    to_dtype,
    to_layout,
    to_memory_config,
    to_numpy,
    to_torch,
    typecast,
    untilize,
    untilize_with_unpadding,
)
from ttc.nn._convolution import (
    get_conv_output_dim,
    prepare_conv_bias,
    prepare_conv_transpose2d_weights,
    prepare_conv_weights,
)
from ttc.nn._creation import (
    allocate_tensor_on_device,
    allocate_tensor_on_host,
    arange,
    empty,
    empty_like,
    from_buffer,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from ttc.nn._debugging import (
    CONFIG,
    get_fallback_function,
    get_golden_function,
    manage_config,
    pearson_correlation_coefficient,
    register_post_operation_hook,
    register_pre_operation_hook,
)
from ttc.nn._device import event_synchronize, record_event, wait_for_event
from ttc.nn._files import as_tensor, dump_tensor, load_tensor
from ttc.nn._formats import element_size, tile_size
from ttc.nn._jit import jit
from ttc.nn._launching import generic_op
from ttc.nn._norms import (
    create_group_norm_input_mask,
    create_group_norm_weight_bias_rm,
    determine_expected_group_norm_sharded_config_and_grid_size,
)
from ttc.nn._pooling import MaxPool2d
from ttc.nn._resampling import prepare_grid_sample_grid
from ttc.nn._traces import begin_trace_capture, end_trace_capture, execute_trace, release_trace
from ttc.nn.core import *  # noqa: F403
from ttc.nn.device import *  # noqa: F403
from ttc.nn.distributed import *  # noqa: F403
from ttc.nn.types import *  # noqa: F403

prepare_conv_transpose2d_bias = prepare_conv_bias

__all__ = [
    "CONFIG",
    "MaxPool2d",
    "all_broadcast",
    "all_gather",
    "all_reduce",
    "allocate_tensor_on_device",
    "allocate_tensor_on_host",
    "arange",
    "as_tensor",
    "assign",
    "begin_trace_capture",
    "broadcast",
    "clone",
    "copy",
    "copy_device_to_host_tensor",
    "copy_host_to_device_tensor",
    "core",
    "create_group_norm_input_mask",
    "create_group_norm_weight_bias_rm",
    "deallocate",
    "determine_expected_group_norm_sharded_config_and_grid_size",
    "device",
    "distributed",
    "dump_tensor",
    "element_size",
    "empty",
    "empty_like",
    "end_trace_capture",
    "event_synchronize",
    "execute_trace",
    "experimental",
    "fill_cache",
    "from_buffer",
    "from_device",
    "from_numpy",
    "from_torch",
    "full",
    "full_like",
    "generic_op",
    "get_conv_output_dim",
    "get_fallback_function",
    "get_golden_function",
    "graph",
    "jit",
    "kv_cache",
    "load_tensor",
    "manage_config",
    "mesh_partition",
    "model_preprocessing",
    "move",
    "ones",
    "ones_like",
    "pearson_correlation_coefficient",
    "point_to_point",
    "prepare_conv_bias",
    "prepare_conv_transpose2d_bias",
    "prepare_conv_transpose2d_weights",
    "prepare_conv_weights",
    "prepare_grid_sample_grid",
    "reallocate",
    "record_event",
    "reduce_scatter",
    "register_post_operation_hook",
    "register_pre_operation_hook",
    "release_trace",
    "tile_size",
    "tilize",
    "tilize_with_val_padding",
    "tilize_with_zero_padding",
    "to_device",
    "to_dtype",
    "to_layout",
    "to_memory_config",
    "to_numpy",
    "to_torch",
    "tracer",
    "transformer",
    "typecast",
    "types",
    "untilize",
    "untilize_with_unpadding",
    "update_cache",
    "wait_for_event",
    "zeros",
    "zeros_like",
]
__all__ += core.__all__
__all__ += device.__all__
__all__ += distributed.__all__
__all__ += types.__all__

# The regular ops come from tables.
_OPS = {
    name: op
    for module in (
        *(_algebra, _backward, _complex, _convolution, _indexing, _moreh, _movement),
        *(_norms, _optimisers, _pointwise, _pooling, _random, _resampling, _sharding),
    )
    for name, op in module.OPS.items()
}
_getitem = _OPS.pop("getitem")
__all__.extend(_OPS)
globals().update(_OPS)

_watcher = _debugging.Watcher()
_calls.BEFORE += _refusals.check, _watcher.before
_calls.AFTER.append(_watcher.after)


def __getattr__(name: str) -> _typing.Any:
    _calls.refusing("ttnn")(name)
