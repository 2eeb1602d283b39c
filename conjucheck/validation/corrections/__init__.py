"""The distribution that a model implies, and the likely error in a claim that differs from it."""
