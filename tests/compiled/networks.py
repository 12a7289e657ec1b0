"""Whole networks, small enough for ttsim, whose weights are constants."""

import functools

import jax
import numpy as np

from ttc.dialects.program import Caller, Place
from ttc.executable import Executable, compile_model
from ttc.models import ZOO
from ttc.runtime.model import Options

FASTEST = {
    "weight_dtype": "bfp8_b",
    "activation_dtype": "bfp8_b",
    "spatial": True,
    "fidelity": "lofi",
    "precision": "fast",
}


@functools.cache
def _tiny(name):
    return ZOO[name].load_model("tiny")


def resnet(images):
    return _tiny("resnet50").apply(_tiny("resnet50").weights, images)


def bert(tokens, mask):
    return _tiny("minilm").apply(_tiny("minilm").weights, tokens, mask)


def convolve(x, w, stride=1, groups=1):
    form = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(
        x, w, (stride, stride), "SAME", dimension_numbers=form, feature_group_count=groups
    )


def cached_product(target="p150", users=None):
    """Users write a token each, and then one writes a chunk, to a cache in block float."""

    def function(cache, token, chunk, starts, q):
        cache = cache.at[jax.numpy.arange(2) if users is None else users, starts].set(token)
        cache = jax.lax.dynamic_update_slice(cache, chunk, (1, starts[0], 0))
        return cache, q @ cache

    random = np.random.default_rng(0)
    shapes = (2, 96, 64), (2, 64), (1, 40, 64), (2, 32, 96)
    cache, token, chunk, q = (random.integers(-9, 9, s).astype(jax.numpy.bfloat16) for s in shapes)
    # Each row has its own exponents.
    arrays = cache, token * token.dtype.type(8), chunk / token.dtype.type(4), np.int32([21, 70]), q
    lowered = jax.jit(function, donate_argnums=0).lower(*arrays)
    model = compile_model(lowered, Options(target), caller=Caller((Place.BFLOAT8_B,)))
    return Executable(model), arrays, jax.jit(function)(*arrays)
