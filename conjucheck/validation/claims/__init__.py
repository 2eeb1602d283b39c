"""Conversion of a user's claim, in any supported form, to a joint distribution of variables."""
