"""Writes the reader, compute and writer kernels of a dispatch."""
