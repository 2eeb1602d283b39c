"""The draws of the claimed variables, from a user's objects, files and functions."""
