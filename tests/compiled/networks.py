"""Whole networks, small enough for ttsim, whose weights are constants."""

import functools

import jax

from ttc.models import ZOO

FASTEST = {
    "weight_dtype": "bfp8_b",
    "activation_dtype": "bfp8_b",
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
