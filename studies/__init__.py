"""Experiments and speed benchmarks."""
