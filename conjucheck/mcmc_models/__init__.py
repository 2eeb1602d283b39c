"""The PyMC models of the catalogue families, written independently of the closed forms."""
