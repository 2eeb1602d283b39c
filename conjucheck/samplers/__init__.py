"""The `Sampler` protocol, and the built-in samplers."""
