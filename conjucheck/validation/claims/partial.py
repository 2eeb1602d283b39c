"""Claims that state less than a distribution: moments, and a Monte Carlo estimate."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions import format_distribution
from conjucheck.analytic.distributions.parametric import set_frozen_attributes
from conjucheck.errors import InputError


@dataclass(frozen=True, eq=False, kw_only=True)
class Moments:
    """Claimed posterior moments of a variable, for the `marginals` argument of `check`.

    Only the moments that are given are tested. A scalar applies to every entry.

    Parameters
    ----------
    mean : array_like, optional
        The mean of each entry.
    sd : array_like, optional
        The standard deviation of each entry, >= 0.
    var : array_like, optional
        The variance of each entry, >= 0.
    cov : array_like of shape (size, size), optional
        The covariance matrix of the flattened entries. At most one of `sd`, `var` and `cov` may
        be given.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.Moments(mean=[0, 1], sd=2))
    Moments(mean [0, 1], sd 2)
    """

    mean: Any = None
    sd: Any = None
    var: Any = None
    cov: Any = None

    def __post_init__(self) -> None:
        names = list(self.get_values())
        if not names:
            raise InputError("Moments requires at least one of `mean`, `sd`, `var` and `cov`.")
        if len({*names} - {"mean"}) > 1:
            raise InputError(f"Moments takes at most one of `sd`, `var` and `cov`; got {names}.")
        for name, value in self.get_values().items():
            validate = inputs.validate_non_negative if name in ("sd", "var") else inputs.finite
            set_frozen_attributes(self, **{name: validate(f"Moments' {name}", value).copy()})

    def get_values(self) -> dict[str, np.ndarray]:
        """Return the moments that were given, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def __str__(self) -> str:
        return format_distribution("Moments", self.get_values())


@dataclass(frozen=True)
class Estimate:
    """A Monte Carlo estimate, for the `log_evidence` argument of `check`.

    Parameters
    ----------
    value : float
        The estimate of the log evidence.
    standard_error : float
        The standard error of `value`, > 0.
    df : float, optional
        The degrees of freedom of `standard_error`, such as n - 1 if it comes from n independent
        runs. By default the standard error is treated as exact.

    Examples
    --------
    >>> import conjucheck as cc
    >>> cc.Estimate(-3.703, standard_error=0.005).value
    -3.703
    """

    value: float
    standard_error: float
    _: KW_ONLY
    df: float | None = None

    def __post_init__(self) -> None:
        set_frozen_attributes(self, value=float(inputs.finite("Estimate's value", self.value, 0)))
        for name in ("standard_error", *["df"] * (self.df is not None)):
            value = inputs.validate_positive(f"Estimate's {name}", getattr(self, name), 0)
            set_frozen_attributes(self, **{name: float(value)})
