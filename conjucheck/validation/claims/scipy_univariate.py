"""Adapters for SciPy's scalar distributions that have no counterpart in `analytic`."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjucheck.analytic.distributions import Univariate, format_distribution
from conjucheck.analytic.distributions.base import Seed
from conjucheck.errors import InputError


class SciPyUnivariate(Univariate):
    """A discrete distribution is supported on `_offset` plus integers."""

    def __init__(self, shape: tuple[int, ...], offset: ArrayLike, may_have_gaps: bool) -> None:
        self._shape, self._offset, self.may_have_gaps = shape, np.asarray(offset), may_have_gaps
        if np.isnan(self.support()).any():
            raise InputError(f"{self} has parameters that SciPy does not allow")

    @abstractmethod
    def _call_method(self, method: str, *arguments: np.ndarray) -> Any:
        """Call the SciPy method that a frozen continuous distribution names `method`."""

    def _evaluate_method(self, method: str, x: ArrayLike) -> np.ndarray:
        x = np.asarray(x, dtype=float)
        with np.errstate(all="ignore"):
            if self.discrete and not self._shape and x.size > 1:
                # Counts repeat, and many of SciPy's CDFs sum the pmf for each value.
                unique_values, inverse = np.unique(x, return_inverse=True)
                return np.asarray(self._call_method(method, unique_values), dtype=float)[inverse]
            if self.discrete and method == "cdf" and x.ndim == len(self._shape) + 1 and x.size:
                lower = x.min(axis=0)
                if (span := (x.max(axis=0) - lower).max()) < len(x) / 2:
                    counts = np.add.outer(np.arange(span + 1), np.broadcast_to(lower, self._shape))
                    table = np.asarray(self._call_method(method, counts), dtype=float)
                    return np.take_along_axis(table, (x - lower).astype(int), axis=0)
            return self._call_or_return_nan(method, x)

    def _call_or_return_nan(self, method: str, x: np.ndarray) -> np.ndarray:
        """Call `method`, with NaN at the values where it overflows.

        SciPy's beta density raises for the entire array if it overflows at one value.
        """
        try:
            return np.asarray(self._call_method(method, x), dtype=float)
        except OverflowError:
            if x.ndim <= len(self._shape) or len(x) == 1:
                return np.full(np.broadcast_shapes(x.shape, self._shape), np.nan)
            halves = np.array_split(x, 2)
            return np.concatenate([self._call_or_return_nan(method, half) for half in halves])

    def _remove_offset(self, x: ArrayLike) -> np.ndarray:
        """Return x - offset, as an integer where it is one up to rounding error."""
        if not self._offset.any():
            return np.asarray(x, dtype=float)
        with np.errstate(invalid="ignore"):
            count = x - self._offset
            tolerance = 4 * np.spacing(np.abs(count) + np.abs(self._offset))
            return np.where(np.abs(count - np.rint(count)) <= tolerance, np.rint(count), count)

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self._shape

    @cached_property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return self._compute_moment("mean") + self._offset

    @cached_property
    def var(self) -> np.ndarray:  # type: ignore[override]
        return self._compute_moment("var")

    def _compute_moment(self, method: str) -> np.ndarray:
        # SciPy's quadrature can overflow, or give a complex number that it then cannot add.
        with np.errstate(all="ignore"), suppress(OverflowError, TypeError):
            return np.full(self._shape, self._call_method(method), float)
        return np.full(self._shape, np.nan)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        bounds = self._call_method("support")
        lower, upper = (np.full(self._shape, bound + self._offset, float) for bound in bounds)
        return lower, upper

    def get_previous_value(self, x: ArrayLike) -> np.ndarray:
        return super().get_previous_value(self._remove_offset(x)) + self._offset

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        return self._evaluate_method("logpdf", self._remove_offset(x))

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return self._evaluate_method(
            "cdf", np.floor(self._remove_offset(x)) if self.discrete else x
        )

    def sf(self, x: ArrayLike) -> np.ndarray:
        return self._evaluate_method("sf", np.floor(self._remove_offset(x)) if self.discrete else x)

    def ppf(self, p: ArrayLike) -> np.ndarray:
        return self._evaluate_method("ppf", p) + self._offset

    def isf(self, p: ArrayLike) -> np.ndarray:
        return self._evaluate_method("isf", p) + self._offset


class FrozenUnivariate(SciPyUnivariate):
    """An `rv_continuous` or `rv_discrete` family with its `parameters`."""

    def __init__(self, family: Any, parameters: Mapping[str, np.ndarray]) -> None:
        self.family, self.parameters = family, parameters
        self.discrete = hasattr(family, "pmf")
        is_builtin = type(family).__module__.startswith("scipy.")
        self._builtin_name = family.name if is_builtin else None
        self._arguments = dict(parameters)
        # SciPy truncates the draws of a discrete distribution with a fractional `loc`.
        offset = self._arguments.pop("loc", 0.0) if self.discrete else 0.0
        # The last axis of poisson_binom's `p` runs over trials.
        shapes = [
            value.shape[:-1]
            if (self._builtin_name, name) == ("poisson_binom", "p")
            else value.shape
            for name, value in parameters.items()
        ]
        may_have_gaps = not is_builtin or type(family).__name__ == "rv_histogram"
        super().__init__(np.broadcast_shapes(*shapes), offset, may_have_gaps)

    def __str__(self) -> str:
        return format_distribution(self.family.name, self.parameters)

    def _call_method(self, method: str, *arguments: np.ndarray) -> Any:
        if self._builtin_name == "zipf" and method in ("cdf", "sf"):
            # SciPy sums the pmf up to each value, and this heavy tail makes that exhaust memory.
            exponent = self._arguments["a"]
            tail = special.zeta(exponent, np.maximum(arguments[0], 0) + 1)
            tail = tail / special.zeta(exponent, 1)
            return tail if method == "sf" else 1 - tail
        method = "logpmf" if self.discrete and method == "logpdf" else method
        return getattr(self.family, method)(*arguments, **self._arguments)

    def take(self, indices: ArrayLike) -> Univariate:
        if self._builtin_name == "poisson_binom" or self.dimension == 1:
            return super().take(indices)
        parameters = {
            name: np.asarray(np.broadcast_to(value, self._shape).flat[np.asarray(indices)])
            for name, value in ({"loc": np.zeros(())} | dict(self.parameters)).items()
        }
        return FrozenUnivariate(self.family, parameters)

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        rng = np.random.default_rng(seed)
        # Some of NumPy's discrete generators accept only integer dtypes for their counts.
        arguments = {
            name: value.astype(int) if self.discrete and _is_integer(value) else value
            for name, value in self._arguments.items()
        }
        draws = self.family.rvs(**arguments, size=(size, *self._shape), random_state=rng)
        return np.asarray(draws, dtype=float) + self._offset


def _is_integer(values: np.ndarray) -> bool:
    return bool(((values == np.rint(values)) & (np.abs(values) < 2**53)).all())


class RandomVariable(SciPyUnivariate):
    """An instance of SciPy's newer interface, such as `stats.Uniform` or `stats.Mixture`."""

    def __init__(self, variable: Any) -> None:
        self._variable = variable
        self.discrete = any(
            base.__name__ == "DiscreteDistribution" for base in type(variable).__mro__
        )
        self._is_mixture = type(variable).__name__ == "Mixture"
        super().__init__(np.shape(variable.support()[0]), 0.0, may_have_gaps=self._is_mixture)

    def __str__(self) -> str:
        return " ".join(str(self._variable).split())

    def _call_method(self, method: str, *arguments: np.ndarray) -> Any:
        names = {"sf": "ccdf", "ppf": "icdf", "isf": "iccdf", "var": "variance"}
        names["logpdf"] = "logpmf" if self.discrete else "logpdf"
        if self._is_mixture and method in ("ppf", "isf"):
            return self._invert_mixture("cdf" if method == "ppf" else "ccdf", *arguments)
        return getattr(self._variable, names.get(method, method))(*arguments)

    def _invert_mixture(self, method: str, probabilities: np.ndarray) -> np.ndarray:
        """Return quantiles, bracketed by those of the components: SciPy's search takes minutes."""
        from scipy.optimize.elementwise import find_root

        mixture = self._variable
        quantiles = [
            getattr(component, f"i{method}")(probabilities) for component in mixture.components
        ]
        lower, upper = np.nanmin(quantiles, axis=0), np.nanmax(quantiles, axis=0)
        root = find_root(
            lambda x, p: getattr(mixture, method)(x) / p - 1,
            (lower, upper),
            args=(probabilities,),
            tolerances={"fatol": 1e-11},
            maxiter=80,
        )
        return np.where(
            np.isnan(root.x),
            np.where(root.f_bracket[0] ** 2 < root.f_bracket[1] ** 2, lower, upper),
            root.x,
        )

    def sample(self, size: int, seed: Seed = None) -> np.ndarray:
        return np.asarray(self._variable.sample(size, rng=np.random.default_rng(seed)), dtype=float)
