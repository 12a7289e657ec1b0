"""What `ttc.nn` and Python kernels do with torch's tensors and modules."""

import pytest
import torch
from lang.operations import mapped
from torch import nn

import ttc
import ttc.nn as ttnn
from ttc import ttl
from ttc.compiler.lang.ttl.functions import MATH
from ttc.nn.model_preprocessing import fold_batch_norm2d_into_conv2d, preprocess_model_parameters

pytestmark = pytest.mark.usefixtures("fresh_torch")


def square_less(a, b):
    return a * a - b


def test_an_operation_is_part_of_a_compiled_graph():
    def model(x, y):
        out = torch.empty_like(x)
        mapped(x + 1, y, out, square_less)
        return out.relu()

    compiled = torch.compile(model, backend="ttc", fullgraph=True)
    for rows in (32, 64):
        x, y = torch.randn(2, rows, 64)
        with ttc.profile() as report:
            result = compiled(x, y)
        torch.testing.assert_close(result, square_less(x + 1, y).relu())
        assert any(row["lines"] for row in report.summary()["programs"])
    torch.testing.assert_close(model(x, y), result)


def test_a_module_becomes_a_tree_of_tensors():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            layer = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.LayerNorm(64))
            self.layers, self.own = nn.ModuleList([layer]), nn.Linear(2, 3)

    model, device, x = Model(), ttnn.open_device(), torch.randn(32, 32)
    parameters = preprocess_model_parameters(
        initialize_model=lambda: model,
        custom_preprocessor=lambda _, name: {"name": name} if name == "own" else {},
        device=device,
    )
    assert parameters.own == {"name": "own"}

    @ttnn.jit
    def forward(x, layer):
        y = ttnn.linear(x, layer[0].weight, bias=layer[0].bias, activation="relu")
        return ttnn.layer_norm(y, epsilon=1e-5, **layer[2])

    tiles = ttnn.from_torch(x, ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=device)
    result = ttnn.to_torch(forward(tiles, parameters.layers[0]), torch.float32)
    torch.testing.assert_close(result, model.layers[0](x), rtol=0, atol=0.05)


def test_a_batch_norm_folds():
    conv, norm, x = nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3), torch.randn(4, 2, 3, 3)
    norm(conv(x))
    folded = nn.functional.conv2d(x, *fold_batch_norm2d_into_conv2d(conv, norm))
    torch.testing.assert_close(folded, norm.eval()(conv(x)))


def test_golden_and_fallback_functions():
    x = torch.randn(4, 6)
    torch.testing.assert_close(ttnn.get_golden_function(ttnn.softmax)(x, dim=0), x.softmax(0))
    result = ttnn.get_fallback_function(ttnn.neg)(ttnn.from_torch(x))
    assert result.device() is None
    torch.testing.assert_close(ttnn.to_torch(result), -x)


F = nn.functional
_NAMES = {"logp1": "log1p", "recip": "reciprocal", "max": "maximum", "min": "minimum"}
_WITH_NUMBERS = {
    "pow": ((3,), lambda x: x**3),
    "rsub": ((2,), lambda x: 2 - x),
    "relu_max": ((0.5,), lambda x: x.clamp(0, 0.5)),
    "relu_min": ((0.5,), lambda x: x.clamp(0.5)),
    "leaky_relu": ((0.1,), lambda x: F.leaky_relu(x, 0.1)),
    "prelu": ((0.1,), lambda x: F.leaky_relu(x, 0.1)),
    "elu": ((2.0,), lambda x: F.elu(x, 2)),
    "celu": ((2.0, 0.5), lambda x: F.celu(x, 2)),
    "softplus": ((2.0, 0.5, 1.0), lambda x: F.softplus(x, 2, 1)),
    "hardtanh": ((-0.5, 0.25), lambda x: x.clamp(-0.5, 0.25)),
    "clamp": ((-0.5, 0.25), lambda x: x.clamp(-0.5, 0.25)),
    "threshold": ((0.5, 7.0), lambda x: x.masked_fill(x > 0.5, 7)),
    "round": ((1,), lambda x: x.round(decimals=1)),
    "typecast": ((torch.bfloat16,), lambda x: x.bfloat16()),
}


@pytest.mark.parametrize("name", MATH)
def test_a_function_of_ttl_math(name):
    x, y = torch.rand(2, 32, 32, generator=torch.Generator().manual_seed(0)) * 1.9 - 0.95
    x, y[0] = x + 2 * (name in ("log", "sqrt", "rsqrt", "acosh")), x[0]
    own = _NAMES.get(name, name)
    numbers, reference = _WITH_NUMBERS.get(name) or ((), getattr(torch, own, 0) or getattr(F, own))
    count = 1 + (name in ("add", "sub", "mul", "div", "max", "min", "gt", "lt", "eq", "ne"))
    function = getattr(ttl.math, name)
    result = mapped(x, y, 0 * x, lambda a, b: function(*(a, b)[:count], *numbers))
    torch.testing.assert_close(result, reference(*(x, y)[:count]).float(), rtol=1e-4, atol=1e-5)
