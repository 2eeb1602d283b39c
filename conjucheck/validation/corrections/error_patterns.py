"""The likely causes of an error, from patterns in the claimed and the implied parameters."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from conjucheck.analytic.distributions import Univariate, get_parameters
from conjucheck.validation.corrections.families.parameter_patterns import is_close
from conjucheck.validation.corrections.families.protocol import ExponentialFamily
from conjucheck.validation.corrections.input_patterns import match_rounding

type _Parameters = Mapping[str, np.ndarray]

# For each additive parameter that is often confused with its inverse, the names of both.
_INVERSE_PAIRS = {
    "precision": "precision and variance",
    "rate": "rate and scale",
    "scale": "rate and scale",
}


def match_error_patterns(
    family: ExponentialFamily, claimed_member: Any, implied_member: Any, prior: Any = None
) -> tuple[str, ...]:
    """Return the likely causes of the difference between the distributions.

    `implied_member` belongs to `family`, and `prior` is the model's prior if that does too.
    """
    with np.errstate(all="ignore"):
        if type(claimed_member) is not type(implied_member):
            return tuple(_match_family_errors(family, claimed_member, implied_member))
        actual, expected = _get_common_parameters(claimed_member, implied_member)
        names = [name for name in expected if not is_close(actual[name], expected[name])]
        causes = list(_match_swapped_parameters(family, names, actual, expected)) or [
            cause
            for name in names
            for cause in _match_parameter_errors(family, name, actual[name], expected[name])
        ]
        if type(prior) is type(implied_member):
            causes = [*_match_prior_errors(family, claimed_member, implied_member, prior), *causes]
        causes += family.match_joint_errors(claimed_member, implied_member)
        rounding = match_rounding({name: actual[name] for name in names}, expected)
        return tuple(dict.fromkeys(causes or rounding))


def _get_common_parameters(first: Any, second: Any) -> tuple[_Parameters, _Parameters]:
    """Return the parameters of two members of a family, with any default that only one has."""
    first_values, second_values = get_parameters(first), get_parameters(second)
    return (
        {name: getattr(first, name) for name in second_values if name not in first_values}
        | first_values,
        {name: getattr(second, name) for name in first_values if name not in second_values}
        | second_values,
    )


def _match_family_errors(
    family: ExponentialFamily, claimed_member: Any, implied_member: Any
) -> Iterator[str]:
    actual, expected = (
        get_parameters(claimed_member).values(),
        get_parameters(implied_member).values(),
    )
    if len(actual) == len(expected) and all(
        is_close(value, expected_value) or is_close(1 / value, expected_value)
        for value, expected_value in zip(actual, expected, strict=True)
    ):
        yield (
            f"the parameter values are correct, but {type(claimed_member).__name__} "
            f"was written for {type(implied_member).__name__}"
        )
    else:
        yield from family.match_family_errors(claimed_member)


def _match_parameter_errors(
    family: ExponentialFamily, name: str, actual: np.ndarray, expected: np.ndarray
) -> Iterator[str]:
    if np.shape(actual) != np.shape(expected):
        return
    for match_pattern in family.error_patterns.get(name, ()):
        yield from match_pattern(name, actual, expected)
    if name in family.additive_parameter_names:
        for offset, offset_text in ((1, "one"), (0.5, "a half")):
            for sign, direction in ((1, "large"), (-1, "small")):
                if np.abs(actual - expected - sign * offset).max() < 1e-6:
                    yield f"{name} is too {direction} by {offset_text}"
                    return
    for ratio, offset_text in ((2, "twice"), (0.5, "half")):
        if is_close(actual, ratio * expected):
            yield f"{name} is {offset_text} the correct value"
    if is_close(actual, -expected):
        yield f"{name} has the wrong sign"
    if expected.ndim == 1 and is_close(np.sort(actual), np.sort(expected)):
        yield f"the entries of {name} are in the wrong order"


def _match_swapped_parameters(
    family: ExponentialFamily, names: Sequence[str], actual: _Parameters, expected: _Parameters
) -> Iterator[str]:
    for first, second in combinations(names, 2):
        if np.shape(expected[first]) != np.shape(expected[second]):
            continue
        if is_close(actual[first], expected[second]) and is_close(actual[second], expected[first]):
            yield f"{first} and {second} are swapped"
        elif {first, second} <= {*family.additive_parameter_names} and is_close(
            actual[first] - expected[first], expected[second] - actual[second]
        ):
            yield (
                f"the terms added to {first} and to {second} are swapped, such as a count and a sum"
            )


def _match_prior_errors(
    family: ExponentialFamily, claimed_member: Any, implied_member: Any, prior: Any
) -> Iterator[str]:
    actual, expected, prior_terms = map(
        family.get_additive_parameters, (claimed_member, implied_member, prior)
    )
    if not expected or any(np.shape(actual[name]) != np.shape(expected[name]) for name in expected):
        return

    def has_prior_term(name: str, term: np.ndarray | float) -> bool:
        """Return whether the claim equals the data's term plus `term`."""
        claimed_term = actual[name] - expected[name] + prior_terms[name]
        return bool(np.abs(claimed_term - term).max() <= 1e-4 * np.abs(prior_terms[name]).max())

    if all(has_prior_term(name, 0) for name in expected):
        yield "the prior was dropped"
    elif all(has_prior_term(name, 2 * prior_terms[name]) for name in expected):
        yield "the prior was counted twice"
    for name in expected.keys() & _INVERSE_PAIRS.keys():
        term = prior_terms[name]
        is_matrix = not isinstance(implied_member, Univariate) and term.ndim == 2
        inverse = np.linalg.pinv(term) if is_matrix else 1 / term
        if has_prior_term(name, inverse) and not has_prior_term(name, term):
            yield f"the prior's {_INVERSE_PAIRS[name]} were confused"
