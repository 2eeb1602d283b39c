"""A posterior that is claimed only as a log density, and therefore cannot be sampled."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from conjucheck.arguments import BoundFunction, bind_function, list_aliases
from conjucheck.backends.density import Points
from conjucheck.backends.points import count_points, format_point
from conjucheck.errors import InputError
from conjucheck.validation.claims.factors import is_function
from conjucheck.validation.claims.scipy_adapter import convert_distribution


@dataclass(frozen=True)
class LogDensity:
    """A claimed posterior, given as a log density function.

    `check` treats a function that is not wrapped in this class as an unnormalised log density.

    Parameters
    ----------
    function : callable
        Takes the model's variables as arguments of the same names, and returns the log density
        at that point. If it returns an array, the entries are summed.
    normalised : bool, default False
        Whether the density is also claimed to integrate to 1.

    Examples
    --------
    >>> import conjucheck as cc
    >>> import numpy as np
    >>> claim = cc.LogDensity(lambda rate: np.log(2) - 2 * rate, normalised=True)
    >>> round(float(claim.function(rate=1.0)), 3)
    -1.307
    """

    function: Callable[..., Any]
    normalised: bool = False


@dataclass(frozen=True)
class LogDensityClaim:
    """A `LogDensity`, bound to the variables that it takes."""

    function: BoundFunction
    density: LogDensity

    point_cost: ClassVar[int] = 10_000

    @property
    def names(self) -> Sequence[str]:
        return self.function.names

    def logpdf(self, points: Points, *, is_tolerant: bool = False) -> np.ndarray:
        """Return the log density; if `is_tolerant`, -inf where the user's function raises."""
        values = np.full(count_points(points), np.nan)
        for index in range(len(values)):
            try:
                with np.errstate(all="ignore"):
                    log_density = self.function(
                        {name: points[name][index].copy() for name in self.names}
                    )
            except Exception as error:
                if is_tolerant:
                    continue
                raise InputError(
                    f"The log density of {', '.join(self.names)!r} raised {type(error).__name__}: "
                    f"{error} (at {format_point(points, index)})"
                ) from error
            if convert_distribution(log_density) is not None:
                raise InputError(
                    f"The factorisation is circular: the function for {', '.join(self.names)!r} "
                    "takes that variable as an argument and returns a distribution."
                )
            values[index] = np.sum(log_density)
        return np.where(np.isnan(values), -np.inf, values)


def parse_log_density_claim(posterior: Any, variables: Sequence[str]) -> LogDensityClaim | None:
    """Return `posterior` as a log density claim, or None if it has another form.

    A function is a log density if it is the entire claim, or if it takes its key as an argument.
    """
    if isinstance(posterior, Mapping):
        if len(posterior) != 1:
            return None
        ((key, posterior),) = posterior.items()
        key_names = set(key) if isinstance(key, tuple) else {key}
        aliases = {alias for name in key_names for alias in list_aliases(str(name))}
        takes_key = is_function(posterior) and (key_names | aliases) & set(
            inspect.signature(posterior).parameters
        )
        if not (takes_key or isinstance(posterior, LogDensity)):
            return None
    if is_function(posterior):
        posterior = LogDensity(posterior)
    if not isinstance(posterior, LogDensity):
        return None
    return LogDensityClaim(
        bind_function(posterior.function, variables, "The log density"), posterior
    )
