"""Translates StableHLO into the graph dialect. `entry.translate` does it all."""

import os

# jax does the same, but too late where jaxlib was loaded first. XLA would then log to the terminal.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
