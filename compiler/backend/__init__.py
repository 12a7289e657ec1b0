"""Prints kernels as C++, and gathers them into a model."""
