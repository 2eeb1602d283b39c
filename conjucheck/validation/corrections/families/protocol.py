"""The interface of an exponential family.

Its log density is a linear function of sufficient statistics, plus a constant. The family's
`domain` selects the variables that it applies to, and the method that fits it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from conjucheck.analytic.distributions import Distribution, get_parameters
from conjucheck.backends.points import Shapes

# Takes a parameter's name, claimed value and implied value, and yields the matching causes.
type ErrorPattern = Callable[[str, np.ndarray, np.ndarray], Iterator[str]]


class Domain(Enum):
    """The kind of value that a family describes."""

    ELEMENTWISE = auto()  # one continuous variable with independent entries
    FINITE = auto()  # one discrete variable with independent entries
    VECTOR = auto()  # the dependent entries of one or more variables
    VECTOR_AND_SCALE = auto()  # the same, followed by a scalar variable that scales them
    VECTOR_AND_MATRIX = auto()  # the same, followed by a covariance or precision matrix
    SIMPLEX = auto()
    SYMMETRIC_MATRIX = auto()


@dataclass(frozen=True, eq=False)
class ExponentialFamily(ABC):
    """A family of distributions of the variables in `shapes`."""

    shapes: Shapes

    distribution_type: ClassVar[type]
    display_name: ClassVar[str]
    domain: ClassVar[Domain]
    # The parameters whose posterior value is the prior's value plus a term from the data.
    additive_parameter_names: ClassVar[tuple[str, ...]] = ()
    # By parameter name, in addition to the patterns that apply to every parameter.
    error_patterns: ClassVar[Mapping[str, Sequence[ErrorPattern]]] = {}

    @property
    def entry_count(self) -> int:
        return sum(map(prod, self.shapes.values()))

    @property
    def variable_shape(self) -> tuple[int, ...]:
        """The shape of the first variable."""
        return next(iter(self.shapes.values()))

    @property
    def required_point_count(self) -> int:
        """The number of points from which a fit starts."""
        return 12

    @property
    def is_applicable(self) -> bool:
        """Whether the family has members for `shapes`, given that they are in its domain."""
        return True

    def get_additive_parameters(self, distribution: Any) -> dict[str, np.ndarray]:
        """Return the values to which the prior and the data each contribute a term."""
        parameters = get_parameters(distribution)
        return {name: parameters[name] for name in self.additive_parameter_names}

    def match_joint_errors(self, claimed_member: Any, implied_member: Any) -> Iterator[str]:
        """Yield the likely causes that no single parameter of the two members shows."""
        yield from ()

    def match_family_errors(self, claimed_member: Any) -> Iterator[str]:
        """Yield the likely causes for claiming a distribution of another family."""
        yield from ()


class StatisticFamily(ExponentialFamily):
    """A family whose statistics are few enough to evaluate, and to fit by least squares.

    An argument `x` has one row for each point, with the variables' entries concatenated.
    """

    @property
    @abstractmethod
    def statistic_count(self) -> int:
        """The number of sufficient statistics."""

    @abstractmethod
    def compute_statistics(self, x: np.ndarray) -> np.ndarray:
        """Return the sufficient statistics, with shape (len(x), statistic_count)."""

    @abstractmethod
    def create_distribution(self, natural_parameters: np.ndarray) -> Distribution:
        """Return the member with `natural_parameters`; raise InputError or LinAlgError if none."""

    @abstractmethod
    def compute_natural_parameters(self, distribution: Any) -> np.ndarray:
        """Return the natural parameters of a member: the inverse of `create_distribution`."""

    def standardise_statistics(self, x: np.ndarray) -> Self:
        """Return the same family, in a basis of statistics that is well conditioned at `x`."""
        return self

    @property
    def required_point_count(self) -> int:
        if self.domain in (Domain.ELEMENTWISE, Domain.FINITE):  # each entry has its own fit
            return super().required_point_count
        return self.statistic_count + self.statistic_count // 4 + 10
