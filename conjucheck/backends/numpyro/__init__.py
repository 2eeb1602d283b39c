"""The backend for a NumPyro model. Only `model.py` can be imported without NumPyro."""
