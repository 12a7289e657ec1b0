"""`torch.compile(backend="ttc")`. These need the extra: pip install '.[torch]'."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ttc
from ttc.runtime.simulator import Simulator

pytestmark = pytest.mark.usefixtures("fresh_torch")


def compiled(function, **options):
    return torch.compile(function, backend="ttc", options=options)


def test_a_convolutional_net_runs_on_the_card():
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    net, x = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 5)), torch.randn(2, 3, 8, 8)
    net(x)  # The batch norm gets statistics.
    with ttc.profile() as report:
        got = compiled(net.eval(), target="n150")(x)
    torch.testing.assert_close(got, net(x), rtol=0, atol=5e-3)
    assert report.summary()["target"] == "n150"
    assert {"0", "5"} <= {row["name"] for row in report.summary()["modules"]}
    assert not any("_rules" in row["name"] for row in report.summary()["source_lines"])


def test_attention_on_int64_tokens_and_a_changing_length():
    block = nn.TransformerEncoderLayer(32, 2, 64, activation="gelu", batch_first=True)
    net = nn.Sequential(nn.Embedding(50, 32), block).eval()
    fast = compiled(net)
    with torch.no_grad():
        for length in (5, 9):
            tokens = torch.randint(50, (2, length))
            torch.testing.assert_close(fast(tokens), net(tokens), rtol=0, atol=1e-2)


def test_attention_gives_its_logsumexp():
    def attend(x, mask):
        return torch._scaled_dot_product_flash_attention_for_cpu(x, x, x, attn_mask=mask)

    x, mask = torch.randn(1, 2, 8, 16), torch.full((8, 8), -torch.inf).triu()
    torch.testing.assert_close(compiled(attend)(x, mask), attend(x, mask), rtol=0, atol=2e-2)


def test_changed_parameters_are_noticed_and_compile_nothing(compilations):
    net, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval(), torch.randn(3, 4)
    fast = compiled(net)
    with torch.inference_mode():
        fast(x)
        net[0].weight.data.mul_(-2)
        net[1].running_mean.numpy()[1] = 5
        torch.testing.assert_close(fast(x), net(x), rtol=0, atol=1e-2)
    assert len(compilations) == 1


def test_a_changed_mask_is_noticed():
    net, x = nn.Module(), torch.ones(2, 2)
    net.register_buffer("mask", torch.eye(2, dtype=torch.bool))
    fast = compiled(lambda x: x * net.mask)
    for _ in range(3):
        assert fast(x).tolist() == (x * net.mask).tolist()
        net.mask.logical_not_()


def test_parameters_and_a_cache_stay_on_the_card(monkeypatch, compilations):
    net, cache = nn.Linear(64, 64), torch.zeros(128, 64)

    def step(x, position):
        cache.index_copy_(0, position, net(x))
        return cache.sum(0)

    fast, uploaded, upload = compiled(step), [], Simulator.upload
    monkeypatch.setattr(Simulator, "upload", lambda *x: uploaded.append(x[1].nbytes) or upload(*x))
    rows = torch.randn(3, 1, 64)
    with torch.no_grad():
        for position, x in enumerate(rows):
            uploaded.clear()
            total = fast(x, torch.tensor([position]))
        assert 0 < sum(uploaded) < net.weight.nbytes
        torch.testing.assert_close(cache[:3], net(rows[:, 0]), rtol=0, atol=5e-3)
        torch.testing.assert_close(total, cache.sum(0))
        cache.zero_()
        torch.testing.assert_close(fast(x, torch.tensor([9])), cache[9])
    assert len(compilations) == 1


def test_a_result_that_is_an_argument_keeps_its_own_buffers():
    def bump(x):
        x += 1

    x = torch.zeros(40, 40)
    y, z = compiled(lambda x: (x.clone(), x.clone()))(x)
    compiled(bump)(y)
    sums = compiled(lambda *xs: [x.sum() for x in xs])(x, y, z)
    assert sums == [0, 1600, 0]


def test_sizes_and_floats_may_be_symbolic(compilations):
    fast = torch.compile(
        lambda x, eps: F.layer_norm(x, [8], eps=eps)[1:], backend="ttc", dynamic=True
    )
    for rows, eps in [(3, 0.5), (5, 0.5), (3, 2.0), (3, 0.5)]:
        x = torch.randn(rows, 8)
        torch.testing.assert_close(fast(x, eps), F.layer_norm(x, [8], eps=eps)[1:])
    assert len(compilations) == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x * 3,
        lambda x: (x << 15).sum() // 7,
        lambda x: (x * 30000).cumsum(0),
        lambda x: (x.float() * 65536).long(),
        lambda x: x.clamp(max=1 << 40) == (1 << 32) + 3,
        lambda x: x**3 % 1000,
        lambda x: x[:2].new_zeros(2).index_add(0, x % 1, x * 30000),
        lambda x: (x << 30).nanmedian(),
    ],
)
def test_int64_never_wraps(function):
    fast = compiled(function)
    for x in torch.tensor([1, 3, -2]), torch.tensor([65536, 65000, 3]):
        torch.testing.assert_close(fast(x), function(x), rtol=0, atol=0)


def test_small_int64_is_not_scalar_code():
    def positions(mask):
        return (mask.cumsum(1) - 1).masked_fill(mask == 0, 1) * 64 + mask.argmax(1, True)

    mask = torch.randint(2, (4, 50))
    with ttc.profile() as report:
        assert torch.equal(compiled(positions)(mask), positions(mask))
    assert not any(program.scalar for program in report.programs)


def test_a_division_of_integers_by_zero_is_an_error():
    with pytest.raises(ttc.InvalidInputError, match="divided by zero"):
        compiled(torch.remainder)(torch.arange(3), torch.arange(3))


def test_an_index_out_of_bounds_is_an_error():
    table = nn.Embedding(10, 4)
    fast = compiled(lambda ids: table(ids * 2))
    torch.testing.assert_close(fast(torch.tensor([1, 4])), table(torch.tensor([2, 8])))
    with pytest.raises(ttc.InvalidInputError, match=r"embedding: .* out of bounds for size 10"):
        fast(torch.tensor([1, 5]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x.sum(1) > 0].mean(0),
        lambda x: (x > 0).nonzero() * 2,
        lambda x: x.masked_select(x[0] > 0),
        lambda x: torch.unique(x.round(), return_inverse=True, return_counts=True),
        lambda x: x.repeat_interleave((x[0] > 0) + 1, 1),
        lambda x: x.new_ones((x > 0).sum().item()) * x[0, 0],
        lambda x: x.ravel()[torch.masked_select(input=x < 9, mask=x < 9)],
    ],
)
def test_a_shape_may_depend_on_data(function):
    fast = torch.compile(function, backend="ttc", fullgraph=True)
    for x in torch.randn(2, 5, 3):
        torch.testing.assert_close(fast(x), function(x))


@pytest.mark.parametrize(
    "net",
    [
        nn.LSTM(6, 8, num_layers=2, bidirectional=True, proj_size=4, batch_first=True),
        nn.GRU(6, 8),
        nn.RNN(6, 8, bias=False, nonlinearity="relu"),
    ],
)
def test_a_recurrent_layer_is_a_loop_on_the_card(net, compilations):
    x = torch.randn(5, 3, 6)
    with torch.no_grad():
        got = torch.compile(net, backend="ttc", fullgraph=True)(x)
        torch.testing.assert_close(got, net(x), rtol=0, atol=3e-3)
    [model] = compilations
    assert b"while" in model.source


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: (x * 2 + 1, x > 0, x.argmax(1)), torch.tensor([[1, -3], [0, 7]]).bfloat16()),
        (lambda x: (x + 1, x / 2), torch.tensor([1 << 40, 5])),
        (lambda x: (x + 1e-12).T, torch.ones(2, 3, dtype=torch.float64)),
        (lambda x: x * torch.tensor([1.0, 2.0]) + torch.arange(2), torch.tensor(3.0)),
        (lambda x: torch.cond(x.sum() > 0, lambda y: y + 1, lambda y: -y, (x,)), -torch.ones(3)),
        (lambda x: x.index_fill(0, torch.tensor([-1, 0]), 7), torch.arange(4)),
        (lambda x: (x[0].half() * x[1, 0], x[0].half() / x[1, 0]), torch.tensor([[0.5], [2**16]])),
        (lambda x: torch.linalg.eigvalsh(x, "l"), torch.tensor([[1.0, 5], [0, 2]])),
        (lambda x: torch.randint(2**31 - 1, 2**31, (2,)) - x, torch.tensor(1)),
    ],
)
def test_types_and_values_are_pytorchs(function, x):
    torch.testing.assert_close(compiled(function)(x), function(x), rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_an_image_of_bytes_is_resized(mode):
    def resized(x):
        return F.interpolate(x, size=(5, 11), mode=mode, antialias=True).int()

    x = torch.randint(256, (1, 3, 8, 8), dtype=torch.uint8)
    torch.testing.assert_close(compiled(resized)(x), resized(x), rtol=0, atol=1)


def test_a_loop_runs_until_its_condition_fails():
    def doubled(x):
        return torch.while_loop(
            lambda n, y: y.sum() < 20, lambda n, y: (n + 1, y * 2), (x[0].long(), x)
        )

    trips, last = torch.compile(doubled, backend="ttc", fullgraph=True)(torch.tensor([0.0, 3.0]))
    assert (trips, last.tolist()) == (3, [0, 24])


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


def test_one_error_lists_all_that_cannot_be_converted():
    def function(x):
        y = foreign(x) * 2
        return torch.special.airy_ai(y)

    line = function.__code__.co_firstlineno
    message = rf"py:{line + 1}: cannot convert ttc_tests.foreign.*\n.*py:{line + 2}: .*airy_ai"
    with pytest.raises(ttc.UnsupportedError, match=message):
        compiled(function)(torch.ones(4))


def test_a_function_that_dynamo_gives_up_on_is_reported():
    def looping(x):
        for _ in range(2):
            x = x * 2 if x.sum() > 0 else x
        return x

    with pytest.warns(UserWarning, match=r"test_torch.py:\d+: graph break .* on the CPU"):
        assert compiled(looping)(torch.ones(2)).tolist() == [4, 4]


def test_a_recurrent_layer_that_is_left_to_the_cpu_is_reported():
    with torch._dynamo.config.patch(allow_rnn=False), pytest.warns(UserWarning, match="LSTM"):
        compiled(nn.LSTM(2, 2))(torch.ones(1, 2))


def test_a_graph_break_is_reported():
    def branchy(x):
        return x * 2 if x.sum() > 0 else x

    with pytest.warns(UserWarning, match=r"test_torch.py:\d+: graph break"):
        assert compiled(branchy)(torch.ones(2)).tolist() == [2, 2]


@pytest.mark.parametrize("options", [{"target": "n999"}, {"speed": 3}])
def test_wrong_options_are_refused(options):
    with pytest.raises(ttc.InvalidInputError, match=next(iter(options))):
        compiled(torch.neg, **options)(torch.ones(2))
