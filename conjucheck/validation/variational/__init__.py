"""The checks of coordinate-ascent variational inference."""
