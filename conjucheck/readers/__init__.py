"""Draws and tables, from files and from other libraries' objects."""
