"""Exact checks of a claim against its model: the density identity and corrections."""
