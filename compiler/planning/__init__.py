"""Decides blocks, cores and the places of tensors."""
