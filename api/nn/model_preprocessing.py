"""TT-NN's `model_preprocessing` namespace: from a torch module to a tree of tensors."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax

from ttc.nn._calls import checked, refusing, require
from ttc.nn._conversion import from_torch, to_device
from ttc.nn._device import Device
from ttc.nn._formats import DataType, Layout
from ttc.nn._tensor import Tensor

__all__ = [
    "ParameterDict",
    "ParameterList",
    "fold_batch_norm2d_into_conv2d",
    "make_parameter_dict",
    "move_to_device",
    "preprocess_embedding_weight",
    "preprocess_layernorm_parameter",
    "preprocess_linear_bias",
    "preprocess_linear_weight",
    "preprocess_model_parameters",
]
__getattr__ = refusing("ttnn.model_preprocessing")


class ParameterList(list[Any]):
    def __contains__(self, index: object) -> bool:
        return index in range(len(self))


class ParameterDict(dict[Any, Any]):
    """Its entries are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no parameter {name}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        del self[name]


jax.tree_util.register_pytree_node(
    ParameterDict,
    lambda tree: (list(tree.values()), tuple(tree)),
    lambda keys, values: ParameterDict(zip(keys, values, strict=True)),
)
jax.tree_util.register_pytree_node(
    ParameterList, lambda tree: (list(tree), None), lambda _, values: ParameterList(values)
)


def make_parameter_dict(dictionary: Mapping[Any, Any]) -> ParameterDict:
    return ParameterDict(
        (key, make_parameter_dict(value) if isinstance(value, dict) else value)
        for key, value in dictionary.items()
    )


@checked()
def preprocess_linear_weight(
    weight: Any, *, dtype: DataType, layout: Layout = Layout.TILE, weights_mesh_mapper: Any = None
) -> Tensor:
    return from_torch(weight.T, dtype, layout=layout, mesh_mapper=weights_mesh_mapper)


@checked()
def preprocess_linear_bias(
    bias: Any, *, dtype: DataType, layout: Layout = Layout.TILE, weights_mesh_mapper: Any = None
) -> Tensor:
    return from_torch(bias.reshape(1, -1), dtype, layout=layout, mesh_mapper=weights_mesh_mapper)


@checked()
def preprocess_layernorm_parameter(
    parameter: Any, *, dtype: DataType, layout: Layout = Layout.TILE
) -> Tensor:
    return preprocess_linear_bias(parameter, dtype=dtype, layout=layout)


@checked()
def preprocess_embedding_weight(weight: Any, *, dtype: DataType) -> Tensor:
    return from_torch(weight, dtype)


@checked()
def fold_batch_norm2d_into_conv2d(conv: Any, bn: Any) -> tuple[Any, Any]:
    """The torch weight and bias of one convolution that does the work of both."""
    from torch.nn.utils import fuse_conv_bn_weights

    require(bn.track_running_stats, "the batch norm has no running statistics")
    statistics = bn.running_mean, bn.running_var, bn.eps
    weight, bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics, bn.weight, bn.bias)
    return weight, bias


def move_to_device(parameters: Any, device: Device) -> Any:
    return jax.tree.map(lambda x: to_device(x, device) if isinstance(x, Tensor) else x, parameters)


def _converted(module: Any, name: str, parameter: Any) -> Tensor:
    from torch import nn

    if isinstance(module, nn.Linear) and name == "weight":
        return preprocess_linear_weight(parameter, dtype=DataType.BFLOAT16)
    if isinstance(module, nn.Linear | nn.LayerNorm):
        return preprocess_linear_bias(parameter, dtype=DataType.BFLOAT16)
    return from_torch(parameter, DataType.BFLOAT16 if parameter.is_floating_point() else None)


@checked("model_name", "version")
def preprocess_model_parameters(
    *,
    initialize_model: Callable[[], Any],
    convert_to_ttnn: Callable[[Any, str], bool] | None = None,
    custom_preprocessor: Callable[..., Any] | None = None,
    device: Device | None = None,
    prefix: str = "",
) -> Any:
    """Nothing is kept on disk, so the model is made at each call."""
    from torch import nn

    converts = convert_to_ttnn or (lambda *_: True)
    extras = {"ttnn_module_args": None, "convert_to_ttnn": converts}
    asked = inspect.signature(custom_preprocessor).parameters if custom_preprocessor else ()
    extras = {key: value for key, value in extras.items() if key in asked}

    def tree_of(module: Any, path: str) -> Any:
        def children() -> dict[Any, Any]:
            return {
                int(name) if name.isdigit() else name: tree_of(child, f"{path}.{name}".lstrip("."))
                for name, child in module.named_children()
            }

        if isinstance(module, nn.ModuleList):
            return ParameterList(children().values())
        if custom_preprocessor and (own := custom_preprocessor(module, path, **extras)):
            return make_parameter_dict(own)
        own = dict(module.named_parameters(recurse=False))
        if converts(module, path):
            own = {name: _converted(module, name, value) for name, value in own.items()}
        elif isinstance(module, nn.Linear):
            own["weight"] = module.weight.T.contiguous()
        return ParameterDict(own | {name: tree for name, tree in children().items() if tree})

    parameters = tree_of(initialize_model().eval(), prefix or "")
    return parameters if device is None else move_to_device(parameters, device)
