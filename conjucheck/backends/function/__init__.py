"""The backend for a model that is a Python function."""
