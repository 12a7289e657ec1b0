"""Rewrites the graph of a whole model, and fuses its ops into programs."""
