"""The `Model` protocol, and its implementation for each modelling library."""
