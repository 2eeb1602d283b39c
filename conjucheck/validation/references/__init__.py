"""Stored summaries of trusted runs, for models that have no closed form."""

from conjucheck.validation.references.record import Reference

__all__ = ["Reference"]
