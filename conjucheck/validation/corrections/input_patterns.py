"""Likely causes that lie in how a claim was written: rounded numbers and misplaced arguments."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from conjucheck.analytic.distributions import Univariate
from conjucheck.validation.claims.scipy_univariate import FrozenUnivariate

_MAX_ROUNDING_ERROR = 0.02  # relative; a coarser agreement is likely to be a coincidence
_MAX_DIGIT_COUNT = 7
# The forms in which a parameter may have been typed, as SciPy's scale is 1 / rate.
_REPRESENTATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "{}": lambda value: value,
    "1 / {}": lambda value: 1 / value,
    "{}^2": lambda value: value**2,
    "1 / {}^2": lambda value: value**-2.0,
    "sqrt({})": np.sqrt,
    "exp({})": np.exp,
    "the inverse of {}": lambda value: np.linalg.pinv(value) if value.ndim == 2 else value,
}


def match_rounding(
    actual: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]
) -> Iterator[str]:
    """Yield a cause if every parameter in `actual` is its `expected` value, rounded."""
    clauses = [
        next(_describe_rounding(name, np.asarray(value, float), expected[name]), None)
        for name, value in actual.items()
    ]
    if clauses and all(clauses):
        yield (
            f"the claim agrees with the model to the digits given, but "
            f"{' and '.join(map(str, clauses))} (pass unrounded values)"
        )


def _describe_rounding(name: str, actual: np.ndarray, expected: np.ndarray) -> Iterator[str]:
    if actual.shape != np.shape(expected):
        return
    for label, convert in _REPRESENTATIONS.items():
        typed_value, exact_value = convert(actual), convert(np.asarray(expected, float))
        magnitude = np.abs(exact_value).max()
        if not np.abs(typed_value - exact_value).max() <= _MAX_ROUNDING_ERROR * magnitude < np.inf:
            continue
        exponents = np.floor(np.log10(np.where(exact_value == 0, 1, np.abs(exact_value))))
        decimal_limit = _MAX_DIGIT_COUNT - int(np.floor(np.log10(magnitude)))
        units = {f"{k} decimal{'s' * (k > 1)}": 10.0**-k for k in range(1, decimal_limit)}
        units |= {
            f"{k} significant digits": 10 ** (exponents + 1 - k)
            for k in range(2, _MAX_DIGIT_COUNT + 1)
        }
        for precision, unit in units.items():
            rounded_value = np.round(exact_value / unit) * unit
            if np.allclose(typed_value, rounded_value, rtol=1e-10, atol=1e-10 * magnitude):
                yield f"{label.format(name)} was rounded to {precision}"


def match_scipy_location(claimed_member: Any, implied_member: Any) -> Iterator[str]:
    """Yield a cause if the `loc` of a SciPy distribution shifts it off the implied support."""
    if not (
        isinstance(claimed_member, FrozenUnivariate) and isinstance(implied_member, Univariate)
    ):
        return
    family, parameters = claimed_member.family, dict(claimed_member.parameters)
    location = parameters.pop("loc", np.zeros(()))
    lower = claimed_member.support()[0]
    is_shifted = not np.allclose(lower, implied_member.support()[0], rtol=1e-9, atol=0)
    if claimed_member.discrete or "scale" in parameters or not (location.all() and is_shifted):
        return
    ordinal = ("first", "second", "third", "fourth", "last")[min(family.numargs, 4)]
    cause = (
        f"the {ordinal} positional argument of SciPy's {family.name} is `loc`, which shifts the "
        "support, and not a scale or a rate"
    )
    x = implied_member.ppf(np.multiply.outer([0.1, 0.5, 0.9], np.ones(implied_member.value_shape)))
    for text, scale in (("scale=", location), ("scale=1 / ", 1 / location)):
        with np.errstate(all="ignore"):
            log_density = family.logpdf(x, **parameters, scale=scale)
        if np.allclose(log_density, implied_member.logpdf(x), rtol=1e-6, atol=1e-6):
            value_text = "..." if location.ndim else f"{location:.6g}"
            yield f"{cause}; with {text}{value_text}, the claim agrees with the model"
            return
    yield f"{cause} (pass scale= by keyword)"
