"""Derivations in symbols. The other packages import this one, and so SymPy, only on demand."""
