import os
import subprocess
import sys
import textwrap

import jax
import pytest


@pytest.fixture
def card():
    """The backend's device, as the default for the test."""
    device = jax.devices("ttc")[0]
    with jax.default_device(device):
        yield device


@pytest.fixture
def script(tmp_path):
    """Runs Python in a process of its own, which must end with `code`."""

    def run(text, code=0, **variables):
        path = tmp_path / "script.py"
        path.write_text("import jax, jax.numpy as jnp, numpy as np\n" + textwrap.dedent(text))
        environment = os.environ | {"JAX_PLATFORMS": "ttc"} | variables
        done = subprocess.run(
            [sys.executable, path], env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == code, done.stderr
        return done

    return run
