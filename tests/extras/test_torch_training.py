"""`backward()` through `torch.compile(backend="ttc")`."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ttc

pytestmark = pytest.mark.usefixtures("fresh_torch")


def train(net, forward, batches, kind):
    optimiser, losses = kind(net.parameters(), lr=0.02), []
    for x, y in batches:
        optimiser.zero_grad()
        losses.append(F.cross_entropy(forward(x), y))
        losses[-1].backward()
        optimiser.step()
    return torch.stack(losses).detach()


@pytest.mark.parametrize(("norm", "compiled"), [(nn.BatchNorm2d, 2), (nn.Identity, 3)])
def test_training_follows_eager_and_compiles_only_in_its_first_step(norm, compiled, compilations):
    layers = nn.Conv2d(2, 4, 3, padding=1), norm(4), nn.ReLU(), nn.MaxPool2d(2)
    ours = nn.Sequential(*layers, nn.Flatten(), nn.Linear(36, 3))
    theirs = copy.deepcopy(ours)
    batches = [(torch.randn(4, 2, 6, 6), torch.randint(3, (4,))) for _ in range(4)]
    fast = torch.compile(ours, backend="ttc", fullgraph=True)
    first = train(ours, fast, batches[:1], torch.optim.SGD)
    assert len(compilations) == compiled
    losses = torch.cat([first, train(ours, fast, batches[1:], torch.optim.SGD)])
    assert len(compilations) == compiled
    torch.testing.assert_close(
        losses, train(theirs, theirs, batches, torch.optim.SGD), rtol=5e-3, atol=0
    )
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=2e-3)


def test_dropout_draws_anew_and_its_gradient_has_the_same_mask():
    fast, x = torch.compile(nn.Dropout(0.25), backend="ttc"), torch.ones(40, 50, requires_grad=True)
    torch.manual_seed(1)
    first, second = fast(x), fast(x)
    first.sum().backward()
    assert torch.equal(x.grad, first) and not torch.equal(first, second)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.04)
    torch.manual_seed(1)
    assert torch.equal(fast(x), first)


def test_an_optimiser_may_be_compiled_too():
    ours = nn.Linear(4, 2)
    theirs, x = copy.deepcopy(ours), torch.randn(5, 4)
    for net in ours, theirs:
        optimiser = torch.optim.AdamW(net.parameters(), lr=0.1)
        step = torch.compile(optimiser.step, backend="ttc") if net is ours else optimiser.step
        for _ in range(2):
            net(x).square().sum().backward()
            with ttc.profile() as report:
                step()
            assert bool(report.programs) == (net is ours)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_relu_takes_the_side_that_it_does_in_f32():
    """The two terms differ only past the matrix unit's bits."""
    x = torch.tensor([[1 + 2**-14, -1], [1, -1 - 2**-14]], requires_grad=True)
    torch.compile(lambda x: (x @ torch.ones(2, 64)).relu(), backend="ttc")(x).sum().backward()
    assert x.grad.tolist() == [[64, 64], [0, 0]]


def test_an_argument_may_be_overwritten_before_the_gradient_is_taken():
    x = torch.tensor([-1.0, 2.0], requires_grad=True)
    hidden = x * 1
    hidden += torch.compile(lambda h: h.relu() * -3, backend="ttc")(hidden)
    hidden.sum().backward()
    assert x.grad.tolist() == [1, -2]


def test_weights_are_constants_until_a_gradient_is_taken():
    net, x = nn.Linear(64, 64), torch.randn(8, 64)
    fast = torch.compile(net, backend="ttc", options={"weight_dtype": "bfp4_b"})
    coarse = fast(x)
    coarse.sum().backward()
    torch.testing.assert_close(net.weight.grad, x.sum(0).expand(64, 64), rtol=0, atol=1e-2)
    assert (fast(x) - net(x)).abs().max() < 1e-2 < (coarse - net(x)).abs().max()


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (
            lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True),
            [(1, 4, 5, 8), (1, 2, 5, 8)],
        ),
        (
            lambda x, w: F.conv_transpose2d(x, w, stride=2, groups=2, output_padding=1),
            [(1, 4, 3, 3), (4, 3, 2, 2)],
        ),
        (
            lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            [(1, 2, 6, 7)],
        ),
        (lambda x, grid: F.grid_sample(x, grid, align_corners=False), [(1, 2, 5, 6), (1, 3, 2, 2)]),
        (lambda x: F.interpolate(x, size=(3, 9), mode="bilinear", antialias=True), [(1, 2, 7, 6)]),
        (
            lambda x, h, *weights: torch.gru(x, h, weights, True, 1, 0.0, True, False, False)[0],
            [(3, 2, 4), (1, 2, 2), (6, 4), (6, 2), (6,), (6,)],
        ),
        (lambda x: torch.linalg.slogdet(x)[1], [(2, 3, 3)]),
        (lambda v, g: torch._weight_norm(v, g, 2).sin(), [(3, 4, 5), (1, 1, 5)]),
        (
            lambda table, weights: F.embedding_bag(
                torch.tensor([1, 0, 3, 1]),
                table,
                torch.tensor([0, 3]),
                mode="sum",
                per_sample_weights=weights,
            ),
            [(4, 3), (4,)],
        ),
        (lambda x: x[x[:, 0] > 0] * 2, [(6, 3)]),
    ],
)
def test_gradients_are_pytorchs(function, shapes):
    given, found = [torch.randn(shape, requires_grad=True) for shape in shapes], []
    for each in function, torch.compile(function, backend="ttc", fullgraph=True):
        result = each(*given)
        found.append([result, *torch.autograd.grad(result.square().sum(), given)])
    for want, got in zip(*found, strict=True):
        torch.testing.assert_close(got, want, rtol=0, atol=5e-3 * want.abs().max().item())
