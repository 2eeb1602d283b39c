"""The base class of scalar distributions: parameter validation and support boundary handling."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import fields, replace
from functools import cached_property
from types import EllipsisType
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions.base import Univariate
from conjucheck.parallel import map_chunks

# Field types. The constructor accepts an array-like, validates it and stores a float64 array.
Real = Annotated[Any, inputs.finite]
Positive = Annotated[Any, inputs.validate_positive]
NonNegative = Annotated[Any, inputs.validate_non_negative]
Count = Annotated[Any, inputs.validate_counts]


def validate_fields(instance: Any) -> dict[str, np.ndarray]:
    """Return a copy of each dataclass field, converted by the validator in its annotation."""
    class_name = type(instance).__name__
    validators = {field.name: field.type.__metadata__[0] for field in fields(instance)}  # type: ignore[union-attr]
    return {
        name: validator(f"{class_name}'s {name}", getattr(instance, name)).copy()
        for name, validator in validators.items()
    }


def set_frozen_attributes(instance: Any, **values: Any) -> None:
    """Set attributes of a frozen dataclass during its initialization."""
    vars(instance).update(values)


def cache_moment(formula: Callable[[Any], Any]) -> Any:
    """Return `formula` as a cached property that suppresses floating-point warnings.

    The formula of a moment may divide by zero where the moment is undefined.
    """
    return cached_property(np.errstate(all="ignore")(formula))


class Parametric(Univariate):
    """The base class of scalar distributions with broadcast parameters.

    A subclass is a frozen dataclass whose field annotations specify the validator of each
    parameter. It defines `mean`, `var`, `_logpdf`, `_cdf`, `_sf`, `_ppf` and `_isf`, which need
    only be valid inside the support. It overrides `_ends` unless the support is the positive
    real line.

    Examples
    --------
    >>> import conjucheck as cc
    >>> from conjucheck.analytic.distributions.parametric import Parametric
    >>> isinstance(cc.Gamma(shape=6, rate=21), Parametric)
    True
    """

    _shape: tuple[int, ...]

    def __post_init__(self) -> None:
        values = validate_fields(self)
        shape = inputs.compute_broadcast_shape(**values)
        if shape:
            values = {name: np.broadcast_to(value, shape) for name, value in values.items()}
        set_frozen_attributes(self, _shape=shape, **values)

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self._shape

    def take(self, indices: ArrayLike) -> Univariate:
        instance: Any = self
        parameters = {
            field.name: getattr(self, field.name).flat[indices] for field in fields(instance)
        }
        return replace(instance, **parameters)

    def _evaluate_where(self, method_name: str, x: np.ndarray, mask: np.ndarray) -> np.ndarray:
        if not mask.any():
            return np.empty(0)
        if not self.value_shape:
            return getattr(self, method_name)(x[mask])
        entries = np.broadcast_to(np.arange(self.dimension).reshape(self.value_shape), x.shape)
        return getattr(self.take(entries[mask]), method_name)(x[mask])

    def _ends(self) -> tuple[ArrayLike, ArrayLike]:
        """Return the lower and upper bound of the support."""
        return 0.0, np.inf

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self._ends()
        return np.full(self.value_shape, low), np.full(self.value_shape, high)

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        x, (low, high) = self._broadcast_values(x), self.support()
        is_outside = (x < low) | (x > high) | np.isinf(x)
        if self.discrete:
            is_outside |= x > np.floor(x)
        with np.errstate(all="ignore"):
            return np.where(is_outside, -np.inf, self._logpdf(np.clip(x, low, high)))

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return self._evaluate_tail(self._cdf, x, 0.0)

    def sf(self, x: ArrayLike) -> np.ndarray:
        return self._evaluate_tail(self._sf, x, 1.0)

    def ppf(self, p: ArrayLike) -> np.ndarray:
        return self._evaluate_quantile(self._ppf, p, *self.support())

    def isf(self, p: ArrayLike) -> np.ndarray:
        return self._evaluate_quantile(self._isf, p, *self.support()[::-1])

    def _evaluate_tail(
        self, formula: Callable, x: ArrayLike, value_below_support: float
    ) -> np.ndarray:
        values, (low, high) = self._broadcast_values(x), self.support()

        def evaluate_rows(rows: slice | EllipsisType) -> np.ndarray:
            x = np.floor(values[rows]) if self.discrete else values[rows]
            with np.errstate(all="ignore"):
                probability = np.clip(formula(np.clip(x, low, high)), 0, 1)
            is_below_support = x < low if self.discrete else x <= low
            return np.where(
                is_below_support,
                value_below_support,
                np.where(x >= high, 1 - value_below_support, probability),
            )

        # Use threads, because incomplete gamma and beta functions dominate the comparison time.
        has_leading_axes = values.ndim > len(self.value_shape)
        return (
            np.concatenate(map_chunks(evaluate_rows, values))
            if has_leading_axes
            else evaluate_rows(...)
        )

    def _evaluate_quantile(
        self, formula: Callable, p: ArrayLike, value_at_zero: np.ndarray, value_at_one: np.ndarray
    ) -> np.ndarray:
        p = self._broadcast_values(p)
        is_interior = (p > 0) & (p < 1)
        with np.errstate(all="ignore"):
            quantiles = formula(np.where(is_interior, p, 0.5))
        return np.select(
            [is_interior, p == 0, p == 1], [quantiles, value_at_zero, value_at_one], np.nan
        )

    @abstractmethod
    def _logpdf(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _cdf(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _sf(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _ppf(self, p: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _isf(self, p: np.ndarray) -> np.ndarray: ...
