"""A seeded generator of PyMC models with correct and mutated claims, labelled by a SciPy oracle.

Start at `pairs.generate_pair`. `outcomes.evaluate_pair` compares `cc.check` with the label.
"""
