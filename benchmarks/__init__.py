"""Measurements of speed, accuracy and load. docs/benchmarks.md has the commands."""
