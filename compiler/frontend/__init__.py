"""Translates StableHLO into the graph dialect."""

from ttc.compiler.frontend.entry import Imported, translate

__all__ = ["Imported", "translate"]
