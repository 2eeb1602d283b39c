"""The `Model` protocol for PyMC, evaluated in NumPy without a compiler."""
