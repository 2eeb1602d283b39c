"""Predictions at new inputs: their closed form, their labels, their band and their draws."""
