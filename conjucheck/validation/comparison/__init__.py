"""Comparison of draws with a `ReferenceDistribution`: diagnostics, tests, retries and tables."""
