"""Captures the launches of a TT-NN script, and runs them again on the simulator."""
