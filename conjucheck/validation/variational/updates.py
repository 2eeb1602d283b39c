"""The check of one update against the optimal factor, which is proportional to exp(E[log p])."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from conjucheck.analytic.distributions import MultivariateNormal, Normal
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.claim import Claim
from conjucheck.validation.corrections.diagnosis import ClaimDiagnosis, compare_blocks
from conjucheck.validation.corrections.search import (
    find_block_correction,
    find_corrections,
)
from conjucheck.validation.identity.conditional_density import ConditionalDensity
from conjucheck.validation.identity.density_identity import (
    EXPLORATION_BUDGET,
    IdentityOutcome,
    NowhereFiniteError,
    check_identity,
)
from conjucheck.validation.identity.rounding_error import estimate_unstable_loss
from conjucheck.validation.variational.cubature import NoExactRuleError
from conjucheck.validation.variational.expectations import MIN_TOLERANCE, compute_expected_log_joint
from conjucheck.validation.variational.integration import ExpectedDensity, Integrator
from conjucheck.validation.variational.sweeps import Step, format_key

_INSTABILITY_MARGIN = 30


@dataclass(frozen=True)
class UpdateOutcome:
    identity: IdentityOutcome
    diagnoses: Sequence[ClaimDiagnosis] = ()
    uses_quadrature: bool = False


def check_update(integrator: Integrator, steps: Sequence[Step]) -> UpdateOutcome:
    """Return the first failure among the `steps` of one factor, or else the least precise one."""
    outcomes = []
    for step in steps:
        outcome = _check_step(integrator, step, EXPLORATION_BUDGET / len(steps))
        if outcome.identity.status == "fail":
            return outcome
        outcomes.append(outcome)
    # An initial factor can be so diffuse that its expectations are imprecise.
    first_identity = outcomes[0].identity
    if len(outcomes) > 1 and (
        first_identity.status != "pass" or (first_identity.tolerance or 0) > 2 * MIN_TOLERANCE
    ):
        del outcomes[0]
    for outcome in outcomes:
        if outcome.identity.status != "pass":
            return outcome
    outcome = max(outcomes, key=lambda outcome: outcome.identity.tolerance or 0)
    detail = f"At the least precise of {len(outcomes)} states, {outcome.identity.detail}"
    is_numerical = any(outcome.uses_quadrature for outcome in outcomes)
    return UpdateOutcome(replace(outcome.identity, detail=detail), (), is_numerical)


def _check_step(integrator: Integrator, step: Step, budget: float) -> UpdateOutcome:
    claim, rng = step.factor.claim, integrator.rng
    subject = f"The update of {format_key(step.key)} {step.location}"
    try:
        expectation = compute_expected_log_joint(integrator, claim, step.other_claims)
    except NoExactRuleError as error:
        detail = f"{subject} could not be tested: {error}."
        return UpdateOutcome(IdentityOutcome("inconclusive", detail))
    density, is_numerical = expectation.density, expectation.uses_quadrature
    try:
        identity = check_identity(
            density,
            claim,
            rng,
            has_single_precision_data=density.joint.has_single_precision_data,
            budget=budget,
        )
    except NowhereFiniteError:
        identity = IdentityOutcome("inconclusive", "The expected log density is finite nowhere.")
    # The moments that an update reads have the rounding errors of the other updates.
    loss = sum(estimate_unstable_loss(other_claim, rng) for other_claim in step.other_claims)
    bound = identity.instability_bound + _INSTABILITY_MARGIN * loss
    identity = replace(identity, instability_bound=bound)
    if identity.status == "fail" and (identity.deviation or np.inf) <= bound:
        detail = (
            f"{subject} differs from the optimal factor by {identity.deviation:.1e} in the log "
            "density. On a problem this ill-conditioned, a correct formula can have that error."
        )
        identity = replace(
            identity, status="inconclusive", detail=detail, is_precision_limited=True
        )
    if identity.status != "fail":
        detail = identity.detail.replace("log p(theta, y)", "E[log p(theta, y)]")
        return UpdateOutcome(replace(identity, detail=detail), (), is_numerical)

    diagnoses = _find_diagnoses(density, claim, rng)
    if _is_factorised_gaussian(claim, diagnoses):
        return _check_entries(density, step, diagnoses[0], rng)
    if not any(diagnosis.implied for diagnosis in diagnoses):
        detail = (
            f"{subject} differs from the optimal factor, but no supported family contains that "
            "factor. The model may not be conditionally conjugate, in which case the update can "
            "be a valid approximation."
        )
        return UpdateOutcome(IdentityOutcome("inconclusive", detail), (), is_numerical)
    detail = f"{subject} is not the optimal factor. {identity.detail}"
    return UpdateOutcome(replace(identity, detail=detail), diagnoses, is_numerical)


def _find_diagnoses(
    density: ExpectedDensity, claim: Claim, rng: np.random.Generator
) -> list[ClaimDiagnosis]:
    if len(claim.blocks) > 1:
        return find_corrections(density, claim, rng)
    target = ConditionalDensity(density, list(claim.shapes), claim.centre)
    return [find_block_correction(target, claim.blocks[0], rng)]


def _is_factorised_gaussian(claim: Claim, diagnoses: Sequence[ClaimDiagnosis]) -> bool:
    implied_block = diagnoses[0].implied if len(claim.blocks) == len(diagnoses) == 1 else None
    return (
        implied_block is not None
        and isinstance(claim.blocks[0].distribution, Normal)
        and isinstance(implied_block.distribution, MultivariateNormal)
    )


def _check_entries(
    density: ExpectedDensity, step: Step, diagnosis: ClaimDiagnosis, rng: np.random.Generator
) -> UpdateOutcome:
    """Check independent normals, each of which is a factor, where the optimal one is correlated.

    An entry is optimal given the others' new means, their previous means, or the means in a sweep.
    """
    assert diagnosis.implied is not None
    optimum, block = diagnosis.implied.distribution, step.factor.claim.blocks[0]
    assert isinstance(optimum, MultivariateNormal)
    precision = np.diag(optimum.precision)
    coupling = optimum.precision / precision[:, None] - np.eye(len(precision))
    new_shift = block.mean - optimum.mean
    previous_shift = step.state[step.key].claim.compute_moments()[0] - optimum.mean
    shifts = [
        np.zeros(len(precision)),
        -coupling @ previous_shift,
        -np.tril(coupling) @ new_shift - np.triu(coupling) @ previous_shift,
    ]
    shift = min(shifts, key=lambda shift: float(np.abs((shift - new_shift) * precision**0.5).max()))
    shape = block.part_shapes[0]
    normal = Normal(mean=(optimum.mean + shift).reshape(shape), sd=precision.reshape(shape) ** -0.5)
    expected_block = BoundDistribution(block.shapes, normal)
    deviation = max(
        float(np.abs((shift - new_shift) * precision**0.5).max()),
        float(np.abs(np.sqrt(block.var * precision) - 1).max()),
    )
    if deviation <= MIN_TOLERANCE:
        detail = f"each entry's factor is optimal given the other entries, to {deviation:.1e} sd."
        return UpdateOutcome(IdentityOutcome("pass", detail, deviation, MIN_TOLERANCE))
    entry_diagnosis = compare_blocks(format_key(step.key), block, expected_block, rng)
    detail = (
        f"The update of {format_key(step.key)} {step.location} has independent entries, and they "
        f"are not optimal. With correlated entries, the optimal factor is {optimum}."
    )
    identity = IdentityOutcome("fail", detail, deviation, MIN_TOLERANCE)
    return UpdateOutcome(identity, [entry_diagnosis or diagnosis])
