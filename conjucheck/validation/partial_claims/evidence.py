"""The check of a log evidence, or of its Monte Carlo estimate, against the model's."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from conjucheck.result import Check, Correction, Method
from conjucheck.validation.claims.partial import Estimate
from conjucheck.validation.corrections.diagnosis import ClaimDiagnosis
from conjucheck.validation.derivations.posterior import LOG_EVIDENCE_CHECK
from conjucheck.validation.partial_claims.outcome import PartialOutcome

_POWER = 0.99
# Beyond this, the logarithm of an unbiased estimate is far from normal.
_MAX_STANDARD_ERROR = 1.0
# A standard error from two or three runs gives a threshold that almost no estimate exceeds.
_MAX_DETECTABLE_BIAS = 10.0
_MAX_TOLERANCE = 0.05


@dataclass(frozen=True)
class KnownEvidence:
    """The model's log evidence, with a bound on its error."""

    value: float
    error: float
    method: Method


def check_exact_evidence(claimed: float, evidence: KnownEvidence) -> PartialOutcome:
    difference = abs(claimed - evidence.value)
    tolerance = 1e-10 + 1e-13 * abs(evidence.value) + 2 * evidence.error
    implied = f"{evidence.value:.10g}"
    detail = (
        f"The claimed log evidence is {claimed:.10g}; the model implies {implied}, to within "
        f"{tolerance:.1e}."
    )
    if difference <= tolerance:
        is_precise = tolerance <= _MAX_TOLERANCE
        check = Check(
            LOG_EVIDENCE_CHECK,
            "pass" if is_precise else "inconclusive",
            detail,
            difference,
            tolerance,
        )
        return PartialOutcome(check, evidence.method)
    diagnosis = ClaimDiagnosis(
        Correction("the log evidence", f"{claimed:.10g}", implied),
        f"They differ by {difference:.3g}. For a Monte Carlo estimate, pass "
        "Estimate(value, standard_error=...).",
    )
    check = Check(LOG_EVIDENCE_CHECK, "fail", detail, difference, tolerance)
    return PartialOutcome(check, evidence.method, diagnosis)


def check_estimate(
    estimate: Estimate, evidence: KnownEvidence, false_alarm: float
) -> PartialOutcome:
    """Run a two-sided test that allows for the bias of the logarithm of an unbiased estimate."""
    error, standard_error = estimate.value - evidence.value, estimate.standard_error
    distribution = stats.t(estimate.df or np.inf)
    threshold = float(distribution.isf(false_alarm / 2))
    bias = standard_error**2 / 2
    z = max(0.0, error - evidence.error, -error - evidence.error - bias) / standard_error
    claimed = f"{estimate.value:.8g} with standard error {standard_error:.3g}"
    detail = (
        f"The estimate of the log evidence is {claimed}; the model implies {evidence.value:.8g} "
        f"(|z| = {z:.3g}, against a threshold of {threshold:.3g})."
    )
    if z > threshold:
        diagnosis = ClaimDiagnosis(
            Correction("the log evidence", claimed, f"{evidence.value:.8g}"),
            f"The estimate is {abs(error) / standard_error:.3g} standard errors too "
            f"{'high' if error > 0 else 'low'}: it is biased, or its standard error is too small.",
        )
        check = Check(LOG_EVIDENCE_CHECK, "fail", detail, z, threshold)
        return PartialOutcome(check, "statistical", diagnosis, None, false_alarm, "sampler")
    size = (threshold + distribution.ppf(_POWER)) * standard_error + 2 * evidence.error + bias
    if standard_error > _MAX_STANDARD_ERROR:
        detail += f" A pass requires a standard error <= {_MAX_STANDARD_ERROR:g}."
        check = Check(LOG_EVIDENCE_CHECK, "inconclusive", detail, z, threshold)
    elif size > _MAX_DETECTABLE_BIAS:
        detail += (
            f" Only a bias of {size:.3g} would have been detected, and a pass requires at most "
            f"{_MAX_DETECTABLE_BIAS:g}; use more runs."
        )
        check = Check(LOG_EVIDENCE_CHECK, "inconclusive", detail, z, threshold)
    else:
        detail += f" A bias of {size:.2g} would have been detected."
        check = Check(LOG_EVIDENCE_CHECK, "pass", detail, z, threshold)
    return PartialOutcome(check, "statistical", false_alarm=false_alarm)
