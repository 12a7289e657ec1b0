"""The ops of benchmarks/compare.py."""
