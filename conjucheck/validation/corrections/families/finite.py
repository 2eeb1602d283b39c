"""Families of independent discrete entries with a finite support.

The sufficient statistics are the indicators of the values, so the natural parameters are a table
of log masses. The named families are subfamilies of the categorical one.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from conjucheck.analytic.distributions import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    Categorical,
    Univariate,
)
from conjucheck.errors import InputError
from conjucheck.validation.corrections.families.parameter_patterns import (
    is_close,
)
from conjucheck.validation.corrections.families.protocol import Domain, ExponentialFamily
from conjucheck.validation.corrections.families.scalar import (
    NUMERIC_FUNCTIONS,
    Parameters,
    ScalarFamily,
    Statistic,
    Support,
)

_LOG_MASS_TOLERANCE = 1e-7
# Fewer values than this fit a binomial or a beta-binomial by coincidence.
_MIN_COUNT_VALUES = 5


@dataclass(frozen=True)
class MassTable:
    """Normalised log masses, with axes (entry, value). The values are start, start + 1, ..."""

    log_masses: np.ndarray
    start: int


class FiniteFamily(ExponentialFamily):
    domain = Domain.FINITE

    @abstractmethod
    def match_table(self, table: MassTable) -> Univariate | None:
        """Return the member that has the masses in `table`, or None."""

    def is_informative(self, table: MassTable) -> bool:
        """Return whether a match says more about `table` than its probabilities do."""
        return True


class CategoricalFamily(FiniteFamily):
    distribution_type = Categorical
    display_name = "categorical"

    def match_table(self, table: MassTable) -> Univariate | None:
        # A label that is impossible keeps its position in p.
        padding = table.start if 0 < table.start < table.log_masses.shape[1] else 0
        p = np.pad(np.exp(table.log_masses), ((0, 0), (padding, 0)))
        return Categorical(p=p.reshape(*self.variable_shape, -1), shift=table.start - padding)


class BernoulliFamily(FiniteFamily, ScalarFamily):
    distribution_type: ClassVar[type] = Bernoulli
    display_name = "Bernoulli"
    statistics = (Statistic.X,)
    support = Support.BINARY

    @staticmethod
    def convert_to_named(eta: Sequence[Any], functions: Any = NUMERIC_FUNCTIONS) -> Parameters:
        return {"p": 1 / (1 + functions.exp(-eta[0]))}

    @staticmethod
    def convert_to_natural(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> tuple:
        return (functions.log(parameters["p"] / (1 - parameters["p"])),)

    @staticmethod
    def compute_log_normaliser(parameters: Parameters, functions: Any = NUMERIC_FUNCTIONS) -> Any:
        return -functions.log(1 - parameters["p"])

    def match_table(self, table: MassTable) -> Univariate | None:
        values = table.start + np.arange(table.log_masses.shape[1])
        if values[0] < 0 or values[-1] > 1:
            return None
        p = np.minimum(np.exp(table.log_masses) @ values, 1)
        return Bernoulli(p=p.reshape(self.variable_shape))

    def match_joint_errors(self, claimed_member: Any, implied_member: Any) -> Iterator[str]:
        if is_close(claimed_member.p, 1 - implied_member.p):
            yield "p is the probability of 0, and not of 1"


class _CountFamily(FiniteFamily):
    """A family of shift + k successes, whose parameters follow from ratios of adjacent masses."""

    @abstractmethod
    def _solve_parameters(
        self, odds: np.ndarray, successes: np.ndarray, failures: np.ndarray
    ) -> dict[str, float]:
        """Return the parameters, given the `odds` of a success after these previous trials."""

    def is_informative(self, table: MassTable) -> bool:
        is_finite = np.isfinite(table.log_masses)
        has_enough_values = is_finite.sum(axis=1).max() >= _MIN_COUNT_VALUES
        return has_enough_values and np.ptp(table.log_masses[is_finite]) > _LOG_MASS_TOLERANCE

    def match_table(self, table: MassTable) -> Univariate | None:
        rows = []
        for log_masses in table.log_masses:
            first, last = np.flatnonzero(np.isfinite(log_masses))[[0, -1]]
            trials, k = last - first, np.arange(last - first)
            odds = np.exp(np.diff(log_masses[first : last + 1])) * (k + 1) / (trials - k)
            if not (trials and np.isfinite(odds).all()):
                return None
            parameters = self._solve_parameters(odds, k, trials - k - 1)
            rows.append(parameters | {"trials": trials, "shift": table.start + first})
        try:
            member = self.distribution_type(
                **{
                    name: np.reshape([row[name] for row in rows], self.variable_shape)
                    for name in rows[0]
                }
            )
        except InputError:
            return None
        values = table.start + np.arange(table.log_masses.shape[1])
        log_masses = member.logpdf(values.reshape(-1, *[1] * len(self.variable_shape)))
        tolerance = _LOG_MASS_TOLERANCE
        is_equal = np.allclose(
            log_masses.reshape(len(values), -1).T, table.log_masses, tolerance, tolerance
        )
        return member if is_equal else None


class BinomialFamily(_CountFamily):
    distribution_type = Binomial
    display_name = "binomial"

    def _solve_parameters(
        self, odds: np.ndarray, successes: np.ndarray, failures: np.ndarray
    ) -> dict[str, float]:
        return {"p": np.median(odds / (1 + odds))}


class BetaBinomialFamily(_CountFamily):
    distribution_type = BetaBinomial
    display_name = "beta-binomial"
    additive_parameter_names = ("alpha", "beta")

    def _solve_parameters(
        self, odds: np.ndarray, successes: np.ndarray, failures: np.ndarray
    ) -> dict[str, float]:
        # odds = (alpha + successes) / (beta + failures), with equal relative errors.
        weights = 1 / (1 + successes)
        design = np.column_stack([weights, -weights * odds])
        alpha, beta = np.linalg.lstsq(design, weights * (odds * failures - successes))[0]
        return {"alpha": alpha, "beta": beta}
