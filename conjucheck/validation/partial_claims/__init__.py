"""The checks of claims that do not determine the whole posterior."""
