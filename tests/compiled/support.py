import contextlib
import math
import random
from dataclasses import replace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import ttc
from ttc.compiler.graph import split_batch
from ttc.compiler.planning import prefetch, search
from ttc.compiler.spatial import form_pipelines, partition, steps
from ttc.dialects.block import Side
from ttc.executable import compile_model
from ttc.runtime.model import Options

bf16 = jnp.bfloat16


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def compiled(function, *arrays, spatial=False, **options):
    """Without pipelines unless a test asks, since they would hide what each program is and does."""
    lowered = jax.jit(function, keep_unused=True).lower(*arrays)
    return ttc.compile(lowered, spatial=spatial, **options)


def explained(function, *arrays, spatial=False, **options):
    """The model, and the reasons that `--explain` gives for it."""
    reasons = []
    lowered = jax.jit(function).lower(*arrays)
    model = compile_model(lowered, Options(spatial=spatial, **options), explain=reasons.append)
    return model, "".join(reasons)


@contextlib.contextmanager
def any_plan(seed):
    """Split each program in any way that fits, so that small shapes get loops, spills and tails."""
    ranked, chooser = search.Search.ranked, random.Random(seed)

    def at_random(*args):
        return [chooser.choice(ranked(*args))]

    with (
        mock.patch.object(search.Search, "ranked", at_random),
        mock.patch.object(search, "_MARGIN", math.inf),
    ):
        yield


def any_blocks(seed):
    """Like `any_plan`, but among all plans, and not only those that the search meets."""
    ranked, chooser = search.Search.ranked, random.Random(seed)

    def size(space, axis, count):
        if axis in space.sizes and (axis in space.reduced or axis in space.dispatch.whole_axes):
            return chooser.choice(space.sizes[axis])
        return chooser.choice([count, chooser.randint(1, count), chooser.randint(1, min(count, 3))])

    def at_random(self, shards, l1_bytes):
        space = chooser.choice(self.spaces)
        for _ in range(20 * (space.dispatch.unit.data == "tile")):
            blocks = {axis: size(space, axis, n) for axis, n in space.tile_counts.items()}
            boundary, outer, inner = chooser.choice(list(space._divisions()))
            division = boundary, chooser.choice([outer, min(outer, 3)]), inner
            plan = space._plan(blocks, division)
            turns = tuple(side for side in Side if chooser.random() < 0.3)
            option = space._option(replace(plan, rotating=turns), division, shards, l1_bytes)
            if option.score.is_sound:
                return [option]
        return ranked(self, shards, l1_bytes)

    def near(self, plan, shards, l1_bytes, widely):
        return at_random(self, shards, l1_bytes)[0]

    return mock.patch.multiple(search.Search, ranked=at_random, near=near)


@contextlib.contextmanager
def as_if_large():
    """Cut the batch and fetch weights early wherever that is right, though it pays only later."""
    delay = prefetch.delay
    with (
        mock.patch.multiple(split_batch, TILE=1, FACE=1, _room=lambda card: 0),
        mock.patch.object(split_batch.Launches, "spilled", lambda self, n, parts: 1e12 / parts),
        mock.patch.object(prefetch, "delay", lambda *given: delay(*given) - 1e6),
    ):
        yield


@contextlib.contextmanager
def any_pipeline(seed):
    """Join launches at random, on any stage that has room, whatever it costs."""
    offers, add = partition.Timetable._offers, partition.Timetable.add
    chooser = random.Random(seed)

    def in_any_order(self, step):
        return [(chooser.random(), *offer[1:]) for offer in offers(self, step)]

    def at_any_cost(self, step):
        if is_added := add(self, step):
            self.cycles[-1] = chooser.random() * (1 + len(self.cycles) * (seed % 2))
        return is_added

    with (
        mock.patch.multiple(partition.Timetable, _offers=in_any_order, add=at_any_cost),
        mock.patch.object(
            form_pipelines, "_SLACKS", chooser.choice([(), ((1, 1),), ((12, 2), (3, 0))])
        ),
        mock.patch.multiple(steps, LONGEST_NS=1e9, _BRIEF_NS=0, _SEARCHED_RUNS=math.inf),
    ):
        yield


@contextlib.contextmanager
def on_separate_stages():
    """Deal the steps of a pipeline out to three stages in turn, as if more stages cost nothing."""
    offers = partition.Timetable._offers

    def in_turns(self, step):
        return [offer for offer in offers(self, step) if offer[2] == len(self.placed) % 3]

    with (
        mock.patch.object(partition.Timetable, "_offers", in_turns),
        mock.patch.object(partition, "dispatch_ns", lambda *_, **__: 1000),
    ):
        yield


def rotating_senders():
    """Give each core one tile of a product, and have the cores take turns to send the operands."""

    def in_turns(self, shards, l1_bytes):
        [space], division = self.spaces, (1, 8, 8)
        plan = replace(
            space._plan(dict.fromkeys(space.tile_counts, 1), division), rotating=(*Side,)
        )
        return [space._option(plan, division, shards, l1_bytes)]

    return mock.patch.object(search.Search, "ranked", in_turns)


def online_softmax():
    """Take the online variant wherever there is one, though the other may be faster."""
    ranked = search.Search.ranked

    def last_variant(self, *args):
        with (
            mock.patch.object(self, "spaces", self.spaces[-1:]),
            mock.patch.object(self, "_shortlist", []),
        ):
            return ranked(self, *args)

    return mock.patch.object(search.Search, "ranked", last_variant)


def check(function, *arrays, tolerance, **options):
    """Compare with XLA, within `tolerance` of each result's largest element. Return the report."""
    report = compiled(function, *arrays, **options).profile(*arrays)
    for got, want in zip(report.outputs, jax.tree.leaves(jax.jit(function)(*arrays)), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        got, want = got.astype(np.float64), np.asarray(want, np.float64)
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * largest)
    return report


def mlp(x, up, bias, down):
    return jax.nn.gelu(x @ up * x.shape[-1] ** -0.5 + bias) @ down


def layer_norm(x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain + bias


def attention(q, k, v):
    scores = jnp.einsum("hqd,hkd->hqk", q, k, preferred_element_type=np.float32)
    return jax.nn.softmax(scores * q.shape[-1] ** -0.5).astype(v.dtype) @ v


def convolution(x, w, strides=(1, 1)):
    numbers = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, w, strides, "SAME", dimension_numbers=numbers)
