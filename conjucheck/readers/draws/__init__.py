"""Readers of draws from arrays, ArviZ objects, samplers' result objects, tables and files."""
