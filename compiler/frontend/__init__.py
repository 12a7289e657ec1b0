"""Translates StableHLO into the graph dialect. `entry.translate` does it all."""
