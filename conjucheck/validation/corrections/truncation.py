"""Explanations for a claim that fails because PyMC truncated a number to an integer.

PyMC casts the number while it builds the model, so only the claim shows the fraction.
"""

from collections.abc import Sequence
from dataclasses import is_dataclass, replace

import numpy as np

from conjucheck.analytic.distributions import get_parameters
from conjucheck.backends.density import JointDensity
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.corrections.diagnosis import ClaimDiagnosis

_COUNT_PARAMETERS = ("shape", "alpha", "beta")


def explain_truncation(
    density: JointDensity, blocks: Sequence[BoundDistribution], diagnoses: Sequence[ClaimDiagnosis]
) -> list[ClaimDiagnosis]:
    """Return `diagnoses`, with the truncation named wherever it would explain one."""
    parameters = [get_parameters(b.distribution) for b in blocks if is_dataclass(b.distribution)]
    if any(_is_fractional(values.get("df", 0)) for values in parameters):
        for name, degrees in density.find_wishart_degrees().items():
            cause = (
                f"pm.Wishart truncates nu to an integer, so the prior of {name!r} has "
                f"nu = {degrees}, while the claim has fractional degrees of freedom"
            )
            return [_replace_causes(diagnosis, (cause,)) for diagnosis in diagnoses]
    if not density.count_names:
        return list(diagnoses)
    cause = (
        f"if {', '.join(map(repr, density.count_names))} was given fractional counts, PyMC "
        "truncated them to integers"
    )
    return [
        _replace_causes(diagnosis, (*diagnosis.correction.slips, cause))
        if any(_differs_by_fraction(block, diagnosis.implied) for block in blocks)
        else diagnosis
        for diagnosis in diagnoses
    ]


def _is_fractional(values: np.ndarray | float) -> bool:
    return bool(np.any(np.abs(values - np.round(values)) > 1e-3))


def _differs_by_fraction(
    claimed_block: BoundDistribution, implied_block: BoundDistribution | None
) -> bool:
    """Return whether only the parameters that add counts differ, by more than the implied ones."""
    if implied_block is None or implied_block.shapes != claimed_block.shapes:
        return False
    if type(claimed_block.distribution) is not type(implied_block.distribution):
        return False
    actual, expected = (
        get_parameters(claimed_block.distribution),
        get_parameters(implied_block.distribution),
    )
    differences = {name: np.asarray(actual[name]) - expected[name] for name in expected}
    counts = [differences.pop(name) for name in _COUNT_PARAMETERS if name in differences]
    return (
        any(map(_is_fractional, counts))
        and sum(np.sum(difference) for difference in counts) > -1e-6
        and all(np.allclose(actual[name], expected[name], 1e-7, 0) for name in differences)
    )


def _replace_causes(diagnosis: ClaimDiagnosis, causes: tuple[str, ...]) -> ClaimDiagnosis:
    return replace(diagnosis, correction=replace(diagnosis.correction, slips=causes))
