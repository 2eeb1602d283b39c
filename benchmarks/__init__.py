"""Measurements of speed, growth and error rates. `python -m benchmarks --help` lists them."""
