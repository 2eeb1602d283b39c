"""The base class of closed forms: a prior, sufficient statistics and merging."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions.base import Univariate
from conjucheck.analytic.distributions.formatting import get_parameters
from conjucheck.analytic.distributions.parametric import set_frozen_attributes
from conjucheck.errors import InputError

REFERENCE = "reference"


@dataclass(frozen=True, eq=False, kw_only=True)
class ClosedForm(ABC):
    """An immutable conjugate prior with the sufficient statistics of the observed data.

    `update` and `merge` return new instances. A subclass adds a field for each known constant of
    its likelihood, annotated with its validator.

    Parameters
    ----------
    prior : distribution or "reference"
        An instance of `prior_type`, or "reference" if `has_reference` is true.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> form = cc.analytic.PoissonGamma(prior=cc.Gamma(shape=3, rate=2))
    >>> print(form.update([3, 0]).merge(form.update(7)).posterior)
    Gamma(shape 13, rate 5)
    """

    prior_type: ClassVar[type]
    # Whether `prior="reference"`, an improper prior that does not depend on units, is supported.
    has_reference: ClassVar[bool] = False
    # Whether an observation is a vector. If not, each known constant is a scalar.
    is_multivariate: ClassVar[bool] = False

    prior: Any
    statistics: Any = None

    def __post_init__(self) -> None:
        class_name, expected_type = type(self).__name__, self.prior_type.__name__
        if not (
            isinstance(self.prior, self.prior_type) or (self.has_reference and self.is_improper)
        ):
            expected_type += ' or "reference"' * self.has_reference
            raise InputError(
                f"the prior of {class_name} must be a {expected_type}, but it is {self.prior}"
            )
        if isinstance(self.prior, Univariate) and self.prior.value_shape:
            raise InputError(
                f"the prior of {class_name} must have scalar parameters, but it is {self.prior}"
            )
        for name, validate in self.get_constant_validators().items():
            value = validate(name, getattr(self, name), None if self.is_multivariate else 0)
            set_frozen_attributes(self, **{name: value.copy()})

    @classmethod
    def get_constant_validators(cls) -> dict[str, Callable[..., np.ndarray]]:
        """Return the validator of each known constant of the likelihood, by field name."""
        annotations = {field.name: getattr(field.type, "__metadata__", ()) for field in fields(cls)}
        return {name: validators[0] for name, validators in annotations.items() if validators}

    @property
    def is_improper(self) -> bool:
        """Whether the prior is the improper reference prior."""
        return isinstance(self.prior, str) and self.prior == REFERENCE

    @abstractmethod
    def update(self, y: ArrayLike, *args: Any, **columns: Any) -> Self:
        """Return a copy that includes further observations.

        Parameters
        ----------
        y : array_like
            One observation, or a batch of any size.
        *args, **columns : array_like
            The per-observation inputs of the family, such as `trials`.

        Returns
        -------
        ClosedForm
            The updated closed form.
        """

    @property
    @abstractmethod
    def posterior(self) -> Any:
        """The posterior, a distribution of the same family as the prior."""

    @abstractmethod
    def predictive(self, *args: Any, **options: Any) -> Any:
        """Return the posterior predictive distribution of the next observation."""

    @abstractmethod
    def _compute_log_evidence(self) -> ArrayLike: ...

    @property
    def log_evidence(self) -> float | None:
        """log p(data), including all constants, or None under an improper prior."""
        if self.is_improper:
            return None
        return np.asarray(self._compute_log_evidence(), dtype=float).item()

    def log_predictive(self, y: ArrayLike, *args: Any, **columns: Any) -> float:
        """Return the joint log predictive density of future observations.

        Parameters
        ----------
        y : array_like
            Any number of future observations.
        *args, **columns : array_like
            The per-observation inputs, as for `update`.

        Returns
        -------
        float
            log p(y | observed data).
        """
        restarted_form = replace(self, prior=self.posterior, statistics=type(self.statistics)())
        log_density = restarted_form.update(y, *args, **columns)._compute_log_evidence()
        return np.asarray(log_density, dtype=float).item()

    def merge(self, other: Self) -> Self:
        """Return a copy that includes the data of `other`. The prior is counted once.

        Parameters
        ----------
        other : ClosedForm
            An instance of the same class, with equal prior and known constants.

        Returns
        -------
        ClosedForm
            The closed form of the combined data.
        """
        if type(other) is not type(self):
            raise InputError(f"cannot merge {type(self).__name__} with {type(other).__name__}")
        for name in ("prior", *self.get_constant_validators()):
            first_value, second_value = getattr(self, name), getattr(other, name)
            if not _are_equal(first_value, second_value):
                raise InputError(
                    f"merge requires equal values of {name}; got {first_value} and {second_value}"
                )
        return self._after(other.statistics)

    def _after(self, statistics: Any) -> Self:
        """Return a copy with `statistics` added to the accumulated statistics."""
        return replace(self, statistics=self.statistics + statistics)

    def _require_proper(self, is_proper: bool | np.bool_, requirement: str) -> None:
        if self.is_improper and not is_proper:
            raise InputError(
                f"the posterior would be improper: the reference prior requires {requirement}. "
                "Provide more data or a proper prior."
            )


def _are_equal(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, str | np.ndarray):
        return np.array_equal(first, second)
    first_parameters, second_parameters = get_parameters(first), get_parameters(second)
    return first_parameters.keys() == second_parameters.keys() and all(
        np.array_equal(first_parameters[k], second_parameters[k]) for k in first_parameters
    )


def column(validate: Callable[..., np.ndarray], y: ArrayLike) -> np.ndarray:
    """Return `y` as a vector, validated by `validate`. A scalar is one observation."""
    return inputs.validate_real("y", np.atleast_1d(validate("y", y)), 1)


def validate_rows(
    validate: Callable[..., np.ndarray], y: ArrayLike, column_count: int | None
) -> np.ndarray:
    """Return `y` as a matrix, validated by `validate`. A vector is one observation."""
    matrix = validate("y", y)
    if matrix.shape == (0,):
        return matrix.reshape(0, column_count or 0)
    matrix = inputs.validate_real("y", np.atleast_2d(matrix), 2)
    if column_count is not None and matrix.shape[1] != column_count:
        raise InputError(
            f"each row of y must have {column_count} entries, but y has shape {matrix.shape}"
        )
    return matrix


def validate_size(size: int) -> int:
    """Return `size` as an int, or raise InputError unless it is a positive integer."""
    inputs.validate_positive("size", size, 0)
    return int(inputs.validate_counts("size", size))
