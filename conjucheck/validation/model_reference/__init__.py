"""The strongest reference for the posterior of a model that comes with no claim."""

from conjucheck.validation.model_reference.selection import ModelReference, find_model_reference

__all__ = ["ModelReference", "find_model_reference"]
