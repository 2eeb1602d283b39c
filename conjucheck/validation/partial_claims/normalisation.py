"""The normalising constant of a claimed log density that has no closed form, by quadrature."""

from dataclasses import replace

import numpy as np

from conjucheck.backends.protocol import Model
from conjucheck.result import Check, Result
from conjucheck.validation.derivations.posterior import NORMALISATION_CHECK, PosteriorOutcome
from conjucheck.validation.model_reference.selection import find_numerical_reference


def add_normalisation_check(
    result: Result, model: Model, posterior: PosteriorOutcome, rng: np.random.Generator
) -> Result:
    """Replace the check of normalisation that the identity skipped, if quadrature applies."""
    identity = posterior.identity
    is_pending = posterior.is_normalised_formula and posterior.claim is None
    if not (is_pending and result.verdict == "pass" and identity.constant is not None):
        return result
    reference = find_numerical_reference(model, None, rng)
    if reference.log_evidence is None or reference.log_evidence_error is None:
        return result
    difference = reference.log_evidence - identity.constant
    tolerance = reference.log_evidence_error + identity.constant_error
    detail = f"By {reference.kind}, the claimed density integrates to {np.exp(difference):.9g}."
    is_normalised = abs(difference) <= tolerance
    check = Check(
        NORMALISATION_CHECK, "pass" if is_normalised else "fail", detail, abs(difference), tolerance
    )
    checks = tuple(check if other.name == check.name else other for other in result.checks)
    result = replace(result, checks=checks, method="numerical", log_evidence=reference.log_evidence)
    if is_normalised:
        return replace(result, message=f"The derivation agrees with the model. {detail}")
    message = f"The derivation disagrees with the model.\n\n{detail}"
    return replace(result, verdict="fail", blame="derivation", message=message, resolution=None)
