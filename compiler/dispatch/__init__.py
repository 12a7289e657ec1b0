"""Turns a fused program into ops on tiles, and decides their numerics and units."""
