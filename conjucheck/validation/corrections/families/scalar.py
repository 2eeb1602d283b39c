"""Families of independent scalar entries, declared in a form that is also valid symbolically.

The conversions are plain arithmetic and calls of `functions`, which is `NUMERIC_FUNCTIONS` for
arrays, or the `sympy` module for expressions.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from scipy import special

from conjucheck.analytic.distributions import Univariate
from conjucheck.validation.corrections.families.protocol import Domain, StatisticFamily

# Each has the name and the signature of its SymPy equivalent.
NUMERIC_FUNCTIONS = SimpleNamespace(
    pi=np.pi,
    log=np.log,
    exp=np.exp,
    sqrt=np.sqrt,
    cos=np.cos,
    sin=np.sin,
    atan2=np.atan2,
    loggamma=special.gammaln,
    besseli=special.iv,
    besselk=special.kv,
)

type Parameters = Mapping[str, Any]


class Statistic(Enum):
    """A sufficient statistic of a scalar x."""

    X = auto()
    SQUARE = auto()
    LOG = auto()
    LOG_COMPLEMENT = auto()
    LOG_SQUARE = auto()
    RECIPROCAL = auto()
    INVERSE_SQUARE = auto()
    COS = auto()
    SIN = auto()

    def evaluate(self, x: Any, functions: Any = NUMERIC_FUNCTIONS) -> Any:
        return _FORMULAS[self](x, functions)


_FORMULAS = {
    Statistic.X: lambda x, functions: x,
    Statistic.SQUARE: lambda x, functions: x**2,
    Statistic.LOG: lambda x, functions: functions.log(x),
    Statistic.LOG_COMPLEMENT: lambda x, functions: functions.log(1 - x),
    Statistic.LOG_SQUARE: lambda x, functions: functions.log(x) ** 2,
    Statistic.RECIPROCAL: lambda x, functions: 1 / x,
    Statistic.INVERSE_SQUARE: lambda x, functions: 1 / x**2,
    Statistic.COS: lambda x, functions: functions.cos(x),
    Statistic.SIN: lambda x, functions: functions.sin(x),
}


class Support(Enum):
    REAL = auto()
    POSITIVE = auto()
    UNIT_INTERVAL = auto()
    CIRCLE = auto()
    BINARY = auto()
    TRUNCATED = auto()  # an interval whose bounds are parameters


@dataclass(frozen=True, eq=False)
class ScalarFamily(StatisticFamily):
    """log p(x) = sum(eta[k] statistics[k](x)) + base measure - log normaliser, for each entry.

    Columns of statistics, and natural parameters, are ordered by statistic and then by entry.
    `bounds` are the lower and upper bounds of a truncated support, which no fit of eta determines.
    """

    bounds: tuple[np.ndarray, np.ndarray] | None = None

    domain = Domain.ELEMENTWISE
    statistics: ClassVar[tuple[Statistic, ...]]
    # The log base measure, as fixed coefficients of further statistics.
    base_measure: ClassVar[Mapping[Statistic, float]] = {}
    support: ClassVar[Support]
    # The parameters that are the lower and the upper bound of a truncated support.
    bound_names: ClassVar[tuple[str | None, str | None]] = (None, None)

    @staticmethod
    @abstractmethod
    def convert_to_named(eta: Sequence[Any], functions: Any = NUMERIC_FUNCTIONS) -> Parameters:
        """Return the keyword arguments of `distribution_type`, except the bounds."""

    @staticmethod
    @abstractmethod
    def convert_to_natural(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> tuple:
        """Invert `convert_to_named`."""

    @staticmethod
    @abstractmethod
    def compute_log_normaliser(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> Any:
        """Return the log normaliser, or None if it is not written in closed form."""

    @property
    def statistic_count(self) -> int:
        return len(self.statistics) * self.entry_count

    def compute_statistics(self, x: np.ndarray) -> np.ndarray:
        return np.hstack([statistic.evaluate(x) for statistic in self.statistics])

    def compute_log_base_measure(self, x: np.ndarray) -> np.ndarray:
        """Return the log base measure of each entry."""
        terms = (weight * statistic.evaluate(x) for statistic, weight in self.base_measure.items())
        return sum(terms, np.zeros_like(x))

    def create_distribution(self, natural_parameters: np.ndarray) -> Univariate:
        parameters = self._compute_named_parameters(natural_parameters)
        for name, bound in zip(self.bound_names, self.bounds or (), strict=False):
            parameters |= {name: bound.reshape(self.variable_shape)} if name else {}
        return self.distribution_type(**parameters)

    def _compute_named_parameters(self, natural_parameters: np.ndarray) -> dict[str, Any]:
        eta = natural_parameters.reshape(len(self.statistics), *self.variable_shape)
        return dict(self.convert_to_named(list(eta)))

    def compute_natural_parameters(self, distribution: Univariate) -> np.ndarray:
        return self.stack_parameters(*self.convert_to_natural(vars(distribution)))

    def compute_expected_statistics(self, distribution: Any) -> np.ndarray:
        """Return the expectation of `compute_statistics` under a continuous member."""
        if self.support is not Support.TRUNCATED and (
            expectations := self._compute_exact_expectations(distribution)
        ):
            return self.stack_parameters(*expectations)
        nodes, weights = distribution.build_quadrature_rule()
        return weights @ self.compute_statistics(nodes.reshape(len(nodes), -1))

    def _compute_exact_expectations(self, distribution: Any) -> tuple[np.ndarray, ...]:
        """Return the expectation of each statistic, or () to use quadrature."""
        return ()

    def stack_parameters(self, *parts: np.ndarray) -> np.ndarray:
        """Return one vector from an array for each statistic."""
        return np.ravel([np.broadcast_to(np.ravel(part), self.entry_count) for part in parts])


class TruncatedFamily(ScalarFamily):
    """A base class that restricts the family that follows it in the bases to an interval."""

    support = Support.TRUNCATED
    bound_names = ("lower", "upper")

    @staticmethod
    def compute_log_normaliser(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> Any:
        return None
