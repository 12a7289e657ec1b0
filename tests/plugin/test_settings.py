"""Warnings about settings that had no effect."""

import re

import jax
import numpy as np
import pytest


def test_a_compiler_option_warns_for_its_function(card):
    square = jax.jit(lambda x: x @ x, compiler_options={"ttc_weight_dtype": "bfp8_b"})
    with pytest.warns(UserWarning, match="ttc_weight_dtype had no effect on .* constant operand"):
        square.lower(np.ones((32, 32), np.float32)).compile()


def test_a_variable_warns_once_and_not_for_helpers(script):
    text = """
        x = jnp.ones((32, 32)) + 1
        x @ x, x @ x[:, :8]
    """
    done = script(text, TTC_WEIGHT_DTYPE="bfp8_b", TTC_FIDELITY="lofi", TTC_PRECISION="fast")
    assert re.findall(r"(TTC_[A-Z_]+) had no effect(?: on jit|: no)", done.stderr) == [
        "TTC_WEIGHT_DTYPE",
        "TTC_PRECISION",
    ]
