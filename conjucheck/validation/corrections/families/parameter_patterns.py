"""Error patterns for a single parameter, which several families list in `error_patterns`."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

PRECISION_AS_VARIANCE = "a precision was used as a variance"
_CAUSES_BY_SD_EXPONENT = {
    -1.0: PRECISION_AS_VARIANCE,
    2.0: "a variance was used as a standard deviation (SciPy's scale is the standard deviation)",
    -2.0: "a precision was used as a standard deviation",
    0.5: "a square root was taken twice",
}


def is_close(actual: ArrayLike, expected: ArrayLike) -> bool:
    """Return whether the arrays differ by at most 1e-7 times the largest expected magnitude."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return False
    magnitude = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, rtol=0, atol=1e-7 * magnitude)


def match_sd_errors(
    name: str, claimed_value: np.ndarray, implied_value: np.ndarray
) -> Iterator[str]:
    for exponent, cause in _CAUSES_BY_SD_EXPONENT.items():
        if is_close(claimed_value, implied_value**exponent):
            yield cause


def match_rate_errors(
    name: str, claimed_value: np.ndarray, implied_value: np.ndarray
) -> Iterator[str]:
    if is_close(claimed_value, 1 / implied_value):
        yield "a rate was used as a scale, or a scale as a rate (SciPy takes scale = 1 / rate)"


def match_scale_errors(
    name: str, claimed_value: np.ndarray, implied_value: np.ndarray
) -> Iterator[str]:
    if _is_symmetric_matrix(implied_value):
        yield from _match_matrix_errors(name, claimed_value, implied_value)
    elif is_close(claimed_value, 1 / implied_value):
        yield "a scale was used as a rate, or a rate as a scale"


def match_covariance_errors(
    name: str, claimed_value: np.ndarray, implied_value: np.ndarray
) -> Iterator[str]:
    if _is_symmetric_matrix(implied_value):
        yield from _match_matrix_errors(name, claimed_value, implied_value)
    elif is_close(claimed_value, 1 / implied_value):
        yield PRECISION_AS_VARIANCE


def _is_symmetric_matrix(values: np.ndarray) -> bool:
    return values.ndim == 2 and is_close(values, values.T)


def _match_matrix_errors(
    name: str, claimed_value: np.ndarray, implied_value: np.ndarray
) -> Iterator[str]:
    inverse = np.linalg.pinv(implied_value)
    diagonals = np.diag(implied_value), 1 / np.diag(inverse)
    if is_close(claimed_value, inverse):
        yield f"{name} is the inverse of the correct matrix"
    elif any(is_close(claimed_value, np.diag(diagonal)) for diagonal in diagonals):
        yield f"the off-diagonal entries of {name} were dropped"
