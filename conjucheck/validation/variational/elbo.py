"""The check of a user's evidence lower bound, and the KL divergence that the bound implies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from conjucheck.analytic.special import LOG_2PI
from conjucheck.arguments import BoundFunction
from conjucheck.errors import InputError
from conjucheck.result import Check, Correction
from conjucheck.validation.corrections.diagnosis import ClaimDiagnosis
from conjucheck.validation.variational.cubature import NoExactRuleError
from conjucheck.validation.variational.expectations import Elbo, compute_elbo
from conjucheck.validation.variational.integration import Integrator
from conjucheck.validation.variational.sweeps import State, call_function

ELBO_CHECK, KL_CHECK = "ELBO", "KL divergence"
_MIN_TOLERANCE = 1e-9
_MAX_TOLERANCE = 0.01


@dataclass(frozen=True)
class ElboOutcome:
    check: Check
    diagnosis: ClaimDiagnosis | None = None
    uses_quadrature: bool = False


@dataclass(frozen=True)
class _Comparison:
    claimed: float
    implied: Elbo
    location: str

    @property
    def difference(self) -> float:
        return self.claimed - self.implied.value

    @property
    def tolerance(self) -> float:
        return _MIN_TOLERANCE + 10 * self.implied.error


def compute_state_elbo(integrator: Integrator, state: State) -> Elbo:
    return compute_elbo(integrator, [factor.claim for factor in state.values()])


def _compare_elbo(
    integrator: Integrator, function: BoundFunction, state: State, location: str
) -> _Comparison:
    value = call_function(function, state, "`elbo`")
    try:
        claimed = float(np.asarray(value, dtype=float).item())
    except TypeError, ValueError:
        raise InputError(f"`elbo` must return one number; got {value!r:.60}.") from None
    return _Comparison(claimed, compute_state_elbo(integrator, state), location)


def check_elbo(
    integrator: Integrator,
    function: BoundFunction,
    states: Mapping[str, State],
    incomplete_state: State | None,
    instability_bound: float,
) -> ElboOutcome:
    """Compare at `states`, which end a sweep and are keyed by location.

    A simplified formula may hold only there, so a difference at `incomplete_state`, which is
    within a sweep, is only reported.
    """
    try:
        comparisons = [_compare_elbo(integrator, function, states[key], key) for key in states]
    except NoExactRuleError as error:
        return ElboOutcome(Check(ELBO_CHECK, "inconclusive", f"The ELBO is unknown: {error}."))
    is_numerical = any(comparison.implied.uses_quadrature for comparison in comparisons)
    worst = max(comparisons, key=_compute_error_ratio)
    deviation = float(np.nan_to_num(abs(worst.difference), nan=1e100, posinf=1e100))
    if deviation <= worst.tolerance <= _MAX_TOLERANCE:
        detail = f"It equals E[log p] - E[log q] after {len(states)} sweeps, to {deviation:.1e}."
        if incomplete_state and not _holds_at_state(integrator, function, incomplete_state):
            detail += " It does not hold within a sweep."
        check = Check(ELBO_CHECK, "pass", detail, deviation, worst.tolerance)
        return ElboOutcome(check, None, is_numerical)
    detail = (
        f"The claimed ELBO {worst.location} is {worst.claimed:.12g}; the model implies "
        f"{worst.implied.value:.12g}."
    )
    if deviation <= worst.tolerance + instability_bound:
        detail += " On a problem this ill-conditioned, rounding error could explain a difference."
        check = Check(ELBO_CHECK, "inconclusive", detail, deviation, worst.tolerance)
        return ElboOutcome(check, None, is_numerical)
    correction = Correction(
        ELBO_CHECK,
        f"{worst.claimed:.12g}",
        f"{worst.implied.value:.12g}",
        tuple(_match_error_patterns(comparisons)),
    )
    summary = f"The difference {worst.location} is {worst.difference:.6g}."
    check = Check(ELBO_CHECK, "fail", detail, deviation, worst.tolerance)
    return ElboOutcome(check, ClaimDiagnosis(correction, summary), is_numerical)


def _compute_error_ratio(comparison: _Comparison) -> float:
    return float(np.nan_to_num(abs(comparison.difference) / comparison.tolerance, nan=np.inf))


def _holds_at_state(integrator: Integrator, function: BoundFunction, state: State) -> bool:
    try:
        return _compute_error_ratio(_compare_elbo(integrator, function, state, "")) <= 1
    except NoExactRuleError:
        return True


def _match_error_patterns(comparisons: list[_Comparison]) -> Iterator[str]:
    differences = np.array([comparison.difference for comparison in comparisons])
    values = np.array([comparison.implied.value for comparison in comparisons])
    tolerance = 2 * max(comparison.tolerance for comparison in comparisons)
    entropies = {
        f"q({label})": np.array([comparison.implied.entropies[label] for comparison in comparisons])
        for label in comparisons[0].implied.entropies
    }
    patterns = {"the sign is wrong": -2 * values}
    for label, entropy in {"every factor": sum(entropies.values()), **entropies}.items():
        patterns[f"the entropy of {label} is missing"] = -entropy
        patterns[f"the entropy of {label} has the wrong sign"] = -2 * entropy
    for cause, expected_differences in patterns.items():
        if np.abs(differences - expected_differences).max() <= tolerance:
            yield cause
            return
    if np.ptp(differences) <= tolerance:
        count = 2 * differences[0] / LOG_2PI
        is_normaliser = abs(count - round(count)) * LOG_2PI <= 2 * tolerance
        term = f", which is {round(count)}/2 log(2 pi)" if is_normaliser else ""
        yield f"the difference is the same in every state, so a constant term is wrong{term}"


def build_divergence_check(
    elbo: Elbo, log_evidence: float, evidence_error: float, location: str
) -> Check:
    """Report KL(q || p), which is the log evidence minus the ELBO."""
    divergence = max(log_evidence - elbo.value, 0.0)
    detail = (
        f"The KL divergence from q to the exact posterior is {divergence:.6g} {location}: the "
        f"ELBO is {elbo.value:.10g}, and the log evidence is {log_evidence:.10g} (to within "
        f"{elbo.error + evidence_error:.0e})."
    )
    if elbo.value > log_evidence + _MAX_TOLERANCE + elbo.error + evidence_error:
        reason = "The ELBO exceeds the computed log evidence, which must therefore omit some mass."
        return Check(KL_CHECK, "skipped", reason)
    return Check(KL_CHECK, "pass", detail, divergence)
