"""The natural parameters of a trace term, as coefficients of a matrix's lower triangle."""

import numpy as np


def pack_quadratic_form(matrix: np.ndarray) -> np.ndarray:
    """Return the coefficients of the lower triangle of a symmetric S in -trace(matrix S) / 2."""
    return (np.diag(np.diag(matrix)) / 2 - matrix)[np.tril_indices(len(matrix))]


def unpack_quadratic_form(coefficients: np.ndarray, size: int) -> np.ndarray:
    """Invert `pack_quadratic_form`."""
    triangle = np.zeros((size, size))
    triangle[np.tril_indices(size)] = -coefficients
    return triangle + triangle.T
