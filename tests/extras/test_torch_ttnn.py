"""What `ttc.nn` and Python kernels do with torch's tensors and modules."""

import pytest
import torch
from lang.operations import mapped
from torch import nn

import ttc
import ttc.nn as ttnn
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
