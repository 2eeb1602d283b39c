"""The supports of a `FunctionModel`, and their maps from the unconstrained scale.

Every array has a leading axis over points.
"""

from dataclasses import dataclass
from math import isqrt
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from conjucheck.errors import InputError

_CONSTRAINT_TOLERANCE = 1e-8
# A value this close to a bound, or this large, has lost most of its precision.
_SATURATION_LIMIT = 1e15


def _sum_entries(values: np.ndarray) -> np.ndarray:
    return values.sum(axis=tuple(range(1, values.ndim))) if values.ndim > 1 else values


@dataclass(frozen=True)
class Support:
    """The real numbers, which need no transform. A subclass overrides what differs."""

    description: str = "real"

    def constrain_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Return the constrained values, and the log determinant of the Jacobian at each point."""
        return values, 0.0

    def unconstrain_values(self, values: np.ndarray) -> np.ndarray:
        return values

    def test_entries(self, values: np.ndarray) -> np.ndarray:
        """Return a mask, with the shape of `values`, of the entries in the open support."""
        return np.isfinite(values)

    def transform_gradient(self, values: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Return the gradient, with the Jacobian term, at the unconstrained `values`."""
        return gradient

    def test_saturation(self, values: np.ndarray) -> np.ndarray:
        """Return whether each point is at the limit of float64. `values` are unconstrained."""
        limit = _SATURATION_LIMIT if type(self) is Support else np.log(_SATURATION_LIMIT)
        return _sum_entries(~(np.abs(values) < limit)) > 0


@dataclass(frozen=True, eq=False)
class HalfLine(Support):
    """The values above `bound` if `sign` is 1, and below it if `sign` is -1."""

    bound: Any = 0.0
    sign: float = 1.0

    def constrain_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.bound + self.sign * np.exp(values), _sum_entries(values)

    def unconstrain_values(self, values: np.ndarray) -> np.ndarray:
        return np.log(self.sign * (values - self.bound))

    def test_entries(self, values: np.ndarray) -> np.ndarray:
        return (self.sign * (values - self.bound) > 0) & np.isfinite(values)

    def transform_gradient(self, values: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return self.sign * np.exp(values) * gradient + 1


@dataclass(frozen=True, eq=False)
class Interval(Support):
    lower: Any = 0.0
    upper: Any = 1.0

    def constrain_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        width, fraction = self.upper - self.lower, special.expit(-np.abs(values))
        # Measuring from the nearer bound keeps the precision next to a bound of 0.
        result = np.where(values < 0, self.lower + width * fraction, self.upper - width * fraction)
        return result, _sum_entries(np.log(width * fraction * (1 - fraction)))

    def unconstrain_values(self, values: np.ndarray) -> np.ndarray:
        return np.log(values - self.lower) - np.log(self.upper - values)

    def test_entries(self, values: np.ndarray) -> np.ndarray:
        return (values > self.lower) & (values < self.upper)

    def transform_gradient(self, values: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        fraction, complement = special.expit(values), special.expit(-values)
        return (self.upper - self.lower) * fraction * complement * gradient + complement - fraction


class Simplex(Support):
    """The coordinates are the log ratios to the last entry of the last axis."""

    def constrain_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        padded_values = np.concatenate([values, np.zeros((*values.shape[:-1], 1))], axis=-1)
        log_values = special.log_softmax(padded_values, axis=-1)
        return np.exp(log_values), _sum_entries(log_values)

    def unconstrain_values(self, values: np.ndarray) -> np.ndarray:
        return np.log(values[..., :-1]) - np.log(values[..., -1:])

    def test_entries(self, values: np.ndarray) -> np.ndarray:
        errors = np.abs(values.sum(axis=-1, keepdims=True) - 1)
        return (values > 0) & (errors < _CONSTRAINT_TOLERANCE)

    def transform_gradient(self, values: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        probabilities = self.constrain_values(values)[0]
        terms = probabilities * gradient + 1
        return (terms - probabilities * terms.sum(axis=-1, keepdims=True))[..., :-1]


class PositiveDefinite(Support):
    """The coordinates are the lower Cholesky factor, with logarithms on its diagonal."""

    def _build_factors(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the factors, and the row and the column of each coordinate."""
        size = isqrt(2 * values.shape[-1])
        rows, columns = np.tril_indices(size)
        factors = np.zeros((*values.shape[:-1], size, size))
        factors[..., rows, columns] = np.where(rows == columns, np.exp(values), values)
        return factors, rows, columns

    def constrain_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        factors, rows, columns = self._build_factors(values)
        powers = factors.shape[-1] + 1 - rows
        terms = np.where(rows == columns, np.log(2) + powers * values, 0.0)
        matrices = factors @ factors.mT
        return (matrices + matrices.mT) / 2, _sum_entries(terms)

    def _factor_matrices(self, values: np.ndarray) -> np.ndarray:
        """Return the Cholesky factors, with NaN for a matrix that is not positive definite."""
        factors = np.zeros(values.shape)
        for k in range(values.shape[-1]):
            products = np.einsum("...ij,...j->...i", factors[..., k:, :k], factors[..., k, :k])
            column = values[..., k:, k] - products
            factors[..., k:, k] = column / np.sqrt(column[..., :1])
        return factors

    def unconstrain_values(self, values: np.ndarray) -> np.ndarray:
        rows, columns = np.tril_indices(values.shape[-1])
        entries = self._factor_matrices(values)[..., rows, columns]
        return np.where(rows == columns, np.log(entries), entries)

    def test_entries(self, values: np.ndarray) -> np.ndarray:
        scales = np.sqrt(np.linalg.diagonal(values))
        limits = _CONSTRAINT_TOLERANCE * scales[..., None] * scales[..., None, :]
        return np.isfinite(self._factor_matrices(values)) & (np.abs(values - values.mT) <= limits)

    def transform_gradient(self, values: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        factors, rows, columns = self._build_factors(values)
        entries = ((gradient + gradient.mT) @ factors)[..., rows, columns]
        powers = factors.shape[-1] + 1 - rows
        return np.where(rows == columns, entries * np.exp(values) + powers, entries)


@dataclass(frozen=True)
class IntegerRange(Support):
    """The coordinate is the value itself."""

    values: range = range(2)

    def test_entries(self, values: np.ndarray) -> np.ndarray:
        lowest, highest = sorted((self.values[0], self.values[-1]))
        is_member = (values - self.values.start) % self.values.step == 0
        return (values >= lowest) & (values <= highest) & is_member

    def test_saturation(self, values: np.ndarray) -> np.ndarray:
        return np.zeros(len(values), dtype=bool)


_NAMED_SUPPORTS = {
    support.description: support
    for support in (
        Support(),
        HalfLine("positive"),
        Interval("unit_interval"),
        Simplex("simplex"),
        PositiveDefinite("positive_definite"),
    )
}


def parse_support(name: str, specification: Any, shape: tuple[int, ...]) -> Support:
    """Return the support of the variable `name`, or raise InputError."""
    subject = f"The support of {name!r}"
    if isinstance(specification, range) and specification:
        return IntegerRange(repr(specification), specification)
    if isinstance(specification, tuple | list) and len(specification) == 2:
        return _parse_bounds(subject, specification, shape)
    if not (isinstance(specification, str) and specification in _NAMED_SUPPORTS):
        raise InputError(
            f"{subject} must be one of {', '.join(map(repr, _NAMED_SUPPORTS))}, a pair "
            f"(lower, upper), or a range that is not empty; got {specification!r}."
        )
    support = _NAMED_SUPPORTS[specification]
    if isinstance(support, Simplex) and not (shape and shape[-1] > 1):
        raise InputError(f"{subject} is a simplex, which needs a vector; got shape {shape}.")
    if isinstance(support, PositiveDefinite) and not (len(shape) > 1 and shape[-1] == shape[-2]):
        raise InputError(f"{subject} needs a square matrix; got shape {shape}.")
    return support


def _parse_bounds(subject: str, bounds: Any, shape: tuple[int, ...]) -> Support:
    try:
        lower, upper = (
            np.broadcast_to(np.asarray(default if bound is None else bound, dtype=float), shape)
            for bound, default in zip(bounds, (-np.inf, np.inf), strict=True)
        )
    except TypeError, ValueError:
        raise InputError(
            f"{subject} must have numerical bounds that broadcast to {shape}; got {bounds!r}."
        ) from None
    if not (lower < upper).all():
        raise InputError(f"{subject} must have lower < upper; got {bounds!r}.")
    if any(np.isfinite(bound).any() != np.isfinite(bound).all() for bound in (lower, upper)):
        raise InputError(f"{subject} must have bounds that are finite for all entries or for none.")
    is_scalar = all(bound is None or isinstance(bound, Real) for bound in bounds)
    description = f"({lower.flat[0]:g}, {upper.flat[0]:g})" if is_scalar else "bounded"
    match bool(np.isfinite(lower).all()), bool(np.isfinite(upper).all()):
        case True, True:
            return Interval(description, lower, upper)
        case True, False:
            return HalfLine(description, lower)
        case False, True:
            return HalfLine(description, upper, -1.0)
    return Support()
