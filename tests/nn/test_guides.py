"""The forms that introductions to TT-NN use. Those that need torch are skipped without it."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from nn import cases
from nn.kit import normal
from nn.test_tensors import ROWS, TILE, put

import ttc.nn as ttnn


@pytest.mark.parametrize("name", ["float32", "bfloat16", "int32"])
@pytest.mark.extras
def test_torch_round_trip(device, name):
    torch = pytest.importorskip("torch")
    given = (100 * torch.randn(1, 3, 40, requires_grad=True)).to(getattr(torch, name))
    tensor = ttnn.from_torch(given, layout=TILE, device=device)
    assert tensor.dtype is getattr(ttnn, name) and tensor.shape == given.shape
    torch.testing.assert_close(ttnn.to_torch(-tensor, torch_rank=2), -given[0], rtol=0, atol=0)
    torch.testing.assert_close(ttnn.Tensor(given).to_torch(), given, rtol=0, atol=0)


def test_conv2d_takes_its_sizes_from_the_image_and_gives_back_its_weights(device):
    image, weight, bias = normal(2, 3, 9, 8), normal(16, 3, 3, 3), normal(16)
    config = ttnn.Conv2dConfig(activation=ttnn.UnaryWithParam(ttnn.UnaryOpType.RELU))
    options = {"in_channels": 3, "out_channels": 16, "kernel_size": (3, 3), "stride": (2, 1)}
    options |= {"padding": (1, 1), "conv_config": config}
    options["input_tensor"] = ttnn.permute(put(image, device), (0, 2, 3, 1))
    first, size, (kept, kept_bias) = ttnn.conv2d(
        weight_tensor=put(weight, device, layout=ROWS),
        bias_tensor=put(bias, None, layout=ROWS),
        return_output_dim=True,
        return_weights_and_bias=True,
        **options,
    )
    again = ttnn.conv2d(weight_tensor=kept, bias_tensor=kept_bias, **options)
    windows = cases.windows(image.transpose(0, 2, 3, 1), 3, 1, (1, 1))[:, ::2]
    expected = np.maximum(np.einsum("nyxihw,oihw->nyxo", windows, weight) + bias, 0)
    assert size == (5, 8)
    for result in (first, again):
        np.testing.assert_allclose(result.to_numpy(), cases.flat(expected), atol=0.1)


def test_the_tours_vector_addition_with_only_its_import_changed(device, tmp_path):
    guide = Path(__file__).parents[3] / "shared/guides/software-stack-tour.txt"
    if not guide.exists():
        pytest.skip("needs ../shared")
    text = guide.read_text(encoding="utf-8")
    source = text[text.index("from ttlang import") : text.index("Three functions, three")]
    (tmp_path / "tour.py").write_text(source.replace("from ttlang", "from ttc.lang"), "utf-8")
    a, b = normal(2, 64, 96)
    tensors = [put(array, device, ttnn.float32) for array in (a, b, 0 * a)]
    vector_add = runpy.run_path(str(tmp_path / "tour.py"))["vector_add"]
    vector_add(*(tensor.buffer_address() for tensor in tensors), 6)
    np.testing.assert_array_equal(tensors[2].to_numpy(), a + b)


def test_the_profiler_names_each_op(device):
    x = put(normal(64, 64), device)
    ttnn.experimental.profiler.start(device)
    ttnn.relu(ttnn.matmul(x, x))
    ttnn.experimental.profiler.stop(device)
    ttnn.exp(x)
    report = ttnn.experimental.profiler.get_report(device)
    assert [op["name"] for op in report] == ["matmul", "relu"]
    assert all(op["duration_us"] > 0 for op in report)
