"""Spatial dataflow: which launches become one pipeline, and where each of them runs."""
