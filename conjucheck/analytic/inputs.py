"""Validators for parameters and data.

Each takes the name and the value of an input. It returns a float64 array, or raises an `InputError`
that identifies the first invalid entry.
"""

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.errors import InputError

# Above this value, float64 cannot represent every integer.
MAX_COUNT = 2.0**53
# Allows for the rounding error of a matrix inversion or of float32 storage.
_SYMMETRY_TOLERANCE = 1e-6


class InvalidEntryError(InputError):
    """The entry at `index` of the input `name` violates `requirement`."""

    def __init__(self, name: str, requirement: str, index: tuple[int, ...], value: float) -> None:
        super().__init__(name, requirement, index, value)
        self.name, self.requirement, self.index, self.value = name, requirement, index, value

    def __str__(self) -> str:
        label = f"{self.name}[{', '.join(map(str, self.index))}]" if self.index else "it"
        return self.format_message(label)

    def format_message(self, entry_label: str) -> str:
        value_text = repr(self.value).removesuffix(".0")
        return f"{self.name} must {self.requirement}, but {entry_label} is {value_text}."


def require_valid_entries(
    name: str, values: ArrayLike, is_valid: ArrayLike, requirement: str
) -> None:
    """Raise an `InputError` for the first entry of `values` where `is_valid` is false.

    `requirement` is a verb phrase that completes the sentence "`name` must ...".
    """
    is_valid = np.asarray(is_valid)
    if is_valid.all():
        return
    index = np.unravel_index(np.argmin(is_valid), is_valid.shape)
    value = float(np.broadcast_to(values, is_valid.shape)[index])
    raise InvalidEntryError(name, requirement, tuple(map(int, index)), value)


def validate_real(name: str, value: ArrayLike, ndim: int | None = None) -> np.ndarray:
    """Validate real numbers, including NaN and infinity, with `ndim` axes unless that is None."""
    try:
        if value is None or np.iscomplexobj(value):
            raise TypeError(f"got {value!r:.60}")
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        message = f"{name} must be real numbers: {error}"
        if getattr(value, "free_symbols", None):
            message += '. To claim a formula, write (cc.Gamma, {"shape": ..., "rate": ...}).'
        raise InputError(message) from None
    if ndim is not None and array.ndim != ndim:
        expected_kind = {0: "a scalar", 1: "a vector", 2: "a matrix"}.get(
            ndim, f"a {ndim}-dimensional array"
        )
        raise InputError(f"{name} must be {expected_kind}, but its shape is {array.shape}.")
    return array


def finite(name: str, value: ArrayLike, ndim: int | None = None) -> np.ndarray:
    """Validate finite real numbers.

    Parameters
    ----------
    name : str
        Name of the input, for the error message.
    value : array_like
        Value of the input.
    ndim : int, optional
        Required number of axes. By default, any number is accepted.

    Returns
    -------
    numpy.ndarray
        `value` as a float64 array.

    Examples
    --------
    >>> from conjucheck.analytic import inputs
    >>> inputs.finite("y", [1, 2])
    array([1., 2.])
    """
    array = validate_real(name, value, ndim)
    require_valid_entries(name, array, np.isfinite(array), "be finite")
    return array


def validate_positive(name: str, value: ArrayLike, ndim: int | None = None) -> np.ndarray:
    array = finite(name, value, ndim)
    require_valid_entries(name, array, array > 0, "be positive")
    return array


def validate_non_negative(name: str, value: ArrayLike, ndim: int | None = None) -> np.ndarray:
    array = finite(name, value, ndim)
    require_valid_entries(name, array, array >= 0, "be non-negative")
    return array


def validate_counts(name: str, value: ArrayLike, ndim: int | None = None) -> np.ndarray:
    """Validate integers from 0 to `MAX_COUNT`."""
    array = validate_non_negative(name, value, ndim)
    require_valid_entries(name, array, array == np.floor(array), "be integer-valued")
    require_valid_entries(name, array, array <= MAX_COUNT, "be at most 2^53")
    return array


def validate_indices(name: str, value: ArrayLike, size: int, ndim: int | None = None) -> np.ndarray:
    """Validate integers from 0 to `size` - 1."""
    array = validate_counts(name, value, ndim)
    require_valid_entries(name, array, array < size, f"be from 0 to {size - 1}")
    return array


def validate_symmetric(name: str, value: ArrayLike, size: int | None = None) -> np.ndarray:
    """Validate a matrix that is symmetric to rounding error, and return its symmetric part."""
    matrix = finite(name, value, 2)
    size = len(matrix) if size is None else size
    validate_shape(name, matrix, (size, size))
    diagonal_root = np.sqrt(np.abs(np.diag(matrix)))
    is_symmetric = np.abs(matrix - matrix.T) <= _SYMMETRY_TOLERANCE * np.outer(
        diagonal_root, diagonal_root
    )
    require_valid_entries(name, matrix, is_symmetric, "be symmetric")
    return (matrix + matrix.T) / 2


def compute_cholesky_factor(name: str, value: ArrayLike, size: int | None = None) -> np.ndarray:
    """Validate a symmetric positive definite matrix, and return its lower Cholesky factor."""
    matrix = validate_symmetric(name, value, size)
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        min_eigenvalue = np.linalg.eigvalsh(matrix)[0]
        raise InputError(
            f"{name} must be positive definite, but its smallest eigenvalue is "
            f"{min_eigenvalue:.3g}."
        ) from None


def validate_shape(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, but its shape is {array.shape}.")
    return array


def broadcast_to_observations(name: str, array: np.ndarray, observation_count: int) -> np.ndarray:
    """Broadcast a scalar or a vector to one value for each observation."""
    if array.ndim and array.shape != (observation_count,):
        raise InputError(
            f"{name} must be a scalar or a vector of values, one for each of the "
            f"{observation_count} observations, but its shape is {array.shape}."
        )
    return np.broadcast_to(array, (observation_count,))


def compute_broadcast_shape(**arrays: np.ndarray) -> tuple[int, ...]:
    """Return the shape that `arrays` broadcast to."""
    try:
        return np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"The parameter shapes must be broadcastable; got {shapes}.") from None
