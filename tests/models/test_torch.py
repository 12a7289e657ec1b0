"""`torch.compile(backend="ttc")`. These need the extra: pip install '.[torch]'."""

from importlib.util import find_spec

import pytest

import ttc

if find_spec("torchax") is None:
    pytest.skip("needs the torch extra", allow_module_level=True)

import torch
from torch import nn


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, backend="ttc", options=options)


def test_a_convolutional_net_runs_on_the_card_and_refuses_gradients():
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    net, x = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 5)), torch.randn(2, 3, 8, 8)
    net(x)  # The batch norm gets statistics.
    with ttc.profile() as report:
        got = compiled(net.eval(), target="n150")(x)
    torch.testing.assert_close(got, net(x), rtol=0, atol=5e-3)
    assert report.summary()["target"] == "n150"
    with pytest.raises(ttc.UnsupportedError, match="inference only"):
        got.sum().backward()


def test_attention_on_int64_tokens_and_a_changing_length():
    block = nn.TransformerEncoderLayer(32, 2, 64, activation="gelu", batch_first=True)
    net = nn.Sequential(nn.Embedding(50, 32), block).eval()
    fast = compiled(net)
    with torch.no_grad():
        for length in (5, 9):
            tokens = torch.randint(50, (2, length))
            torch.testing.assert_close(fast(tokens), net(tokens), rtol=0, atol=1e-2)


def test_changed_parameters_are_noticed():
    net, x = nn.Linear(4, 4), torch.randn(3, 4)
    fast = compiled(net)
    with torch.inference_mode():
        fast(x)
        net.weight.data.mul_(-2)
        torch.testing.assert_close(fast(x), net(x), rtol=0, atol=1e-2)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: (x * 2 + 1, x > 0, x.argmax(1)), torch.tensor([[1, -3], [0, 7]]).bfloat16()),
        (lambda x: (x + 1, x / 2), torch.tensor([1 << 40, 5])),
        (lambda x: (x + 1e-12).T, torch.ones(2, 3, dtype=torch.float64)),
        (lambda x: x * torch.tensor([1.0, 2.0]) + torch.arange(2), torch.tensor(3.0)),
        (lambda x: torch.cond(x.sum() > 0, lambda y: y + 1, lambda y: -y, (x,)), -torch.ones(3)),
    ],
)
def test_types_and_values_are_pytorchs(function, x):
    torch.testing.assert_close(compiled(function)(x), function(x), rtol=0, atol=0)


def test_writes_to_arguments_reach_the_caller():
    def bump(x):
        x[1:] += 1
        return x * 2

    x = torch.zeros(3)
    assert compiled(bump)(x).tolist() == [0, 2, 2]
    assert x.tolist() == [0, 1, 1]


@torch.library.custom_op("ttc_tests::foreign", mutates_args=())
def foreign(x: torch.Tensor) -> torch.Tensor:
    return x + 1


foreign.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: foreign(x) * 2, r"test_torch.py:\d+: cannot convert ttc_tests.foreign"),
        (lambda x: nn.functional.dropout(x, training=True), "random numbers"),
        (lambda x: (x + 1).nonzero() * 2, "depends on data"),
        (lambda x: x.nonzero() * 2, "depends on data"),
    ],
)
def test_what_cannot_be_converted_is_an_error(function, message):
    with pytest.raises(ttc.UnsupportedError, match=message):
        compiled(function)(torch.ones(4))


def test_a_graph_break_is_reported():
    def branchy(x):
        return x * 2 if x.sum() > 0 else x

    with pytest.warns(UserWarning, match=r"test_torch.py:\d+: graph break"):
        assert compiled(branchy)(torch.ones(2)).tolist() == [2, 2]


@pytest.mark.parametrize("options", [{"target": "n999"}, {"speed": 3}])
def test_wrong_options_are_refused(options):
    with pytest.raises(ttc.InvalidInputError, match=next(iter(options))):
        compiled(torch.neg, **options)(torch.ones(2))
