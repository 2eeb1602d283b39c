"""The exact checks of a claimed posterior and of its log evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from conjucheck.backends.density import Density, JointDensity, ModelDensity
from conjucheck.backends.points import concatenate_points, count_points, select_points
from conjucheck.backends.protocol import Model
from conjucheck.errors import InputError, format_unknown_variable
from conjucheck.result import Check, Correction, Verdict
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.claim import Claim, get_claimed_names, parse_claim
from conjucheck.validation.claims.log_density import LogDensityClaim, parse_log_density_claim
from conjucheck.validation.corrections.identification import build_claim
from conjucheck.validation.corrections.model_search import (
    build_density,
    infer_coordinates,
    search_density,
)
from conjucheck.validation.corrections.search import ClaimDiagnosis, find_corrections, refit_family
from conjucheck.validation.corrections.truncation import explain_truncation
from conjucheck.validation.identity.coordinates import Coordinates
from conjucheck.validation.identity.density_identity import (
    ClaimProperties,
    IdentityOutcome,
    NowhereFiniteError,
    check_identity,
    compare_densities,
)
from conjucheck.validation.identity.probe_points import BULK_COUNT, Probes, generate_claim_probes

NORMALISATION_CHECK, LOG_EVIDENCE_CHECK = "normalisation", "log evidence"


@dataclass(frozen=True)
class PosteriorOutcome:
    """`claim` is None for a log density function that matches no known family."""

    claim: Claim | None
    identity: IdentityOutcome
    log_evidence: float | None = None
    diagnoses: Sequence[ClaimDiagnosis] = ()
    checks: Sequence[Check] = ()  # in addition to the identity
    is_normalised_formula: bool = False


def check_derivation(
    model: Model, posterior: Any, rng: np.random.Generator, *, explain: bool = True
) -> PosteriorOutcome:
    """Run the density identity. If it fails and `explain` is set, search for corrections."""
    joint = model.density
    formula = parse_log_density_claim(posterior, [*model.free_names, *model.deterministic_names])
    names = get_claimed_names(posterior) if formula is None else list(formula.names)
    shapes = get_claimed_shapes(model, names)
    density: ModelDensity = joint
    try:
        if formula is not None:
            coordinates = infer_coordinates(model, names, rng)
            density = build_density(model, coordinates, rng)
            outcome = _check_log_density_function(model, density, coordinates, formula, rng)
            return replace(outcome, is_normalised_formula=formula.density.normalised)
        claim = parse_claim(posterior, shapes, joint.discrete_names)
        if set(names) != set(model.free_names):
            density = model.reparameterise_density(_get_free_coordinates(claim), rng)
        require_same_kind(joint, claim.blocks)
        identity = check_identity(
            density, claim, rng, has_single_precision_data=joint.has_single_precision_data
        )
    except NowhereFiniteError:
        raise density.build_non_finite_error() from None
    if identity.status != "fail" or identity.is_local or not explain:
        return PosteriorOutcome(claim, identity, identity.constant)
    log_prior = joint.compute_log_prior if density is joint else None
    diagnoses = find_corrections(density, claim, rng, log_prior)
    return PosteriorOutcome(
        claim, identity, None, explain_truncation(joint, claim.blocks, diagnoses)
    )


def get_claimed_shapes(model: Model, names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Return the shapes of the claimed variables, which must cover every free variable."""
    known_names = [*model.free_names, *model.deterministic_names]
    for name in names:
        if name in model.observed_names:
            raise InputError(f"{name!r} is observed, so it has no posterior; see `predictive`.")
        if name not in known_names:
            raise InputError(
                f"There is a claim for {name!r}, {format_unknown_variable(name, known_names)}"
            )
    missing_names = [name for name in model.free_names if name not in names]
    if set(names) <= set(model.free_names):
        for name in missing_names:
            imputation_note = (
                " It represents the NaN values in the data." if name.endswith("_unobserved") else ""
            )
            raise InputError(
                f"There is no claim for {name!r}: the posterior must cover every free variable."
                + imputation_note
            )
        return {name: model.density.shapes[name] for name in names}
    return {
        name: value.shape[1:]
        for name, value in model.density.generate_probe_points(1, 0, names).items()
    }


def require_same_kind(density: JointDensity, blocks: Sequence[BoundDistribution]) -> None:
    """Raise InputError if a claim is discrete and its variable is continuous, or the reverse."""
    for block in blocks:
        for name in block.shapes:
            if block.is_discrete != (name in density.discrete_names):
                kinds = ("discrete", "continuous")[:: 1 if block.is_discrete else -1]
                raise InputError(
                    f"The claim for {name!r} is {kinds[0]}, but the variable is {kinds[1]}."
                )


def _get_free_coordinates(claim: Claim) -> dict[str, np.ndarray]:
    free_entries = claim.get_entry_indices(independent_only=True)
    return {
        name: np.flatnonzero(np.isin(claim.get_columns({name: shape}), free_entries))
        for name, shape in claim.shapes.items()
    }


def _check_log_density_function(
    model: Model,
    density: Density,
    coordinates: Coordinates,
    formula: LogDensityClaim,
    rng: np.random.Generator,
) -> PosteriorOutcome:
    joint = model.density
    joint.require_finite_points(rng)
    search = search_density(model, density, coordinates, rng)
    implied_identity = search.identity
    implied_claim = build_claim(search.blocks) if search.blocks else None
    if implied_claim is not None:
        probes = generate_claim_probes(implied_claim, density, rng)
    else:
        points = concatenate_points(
            [
                joint.sample_near_mode(BULK_COUNT, rng, formula.names),
                density.generate_probe_points(9, rng),
            ]
        )
        is_bulk = np.arange(count_points(points)) < BULK_COUNT
        probes = Probes(points, is_bulk, np.zeros_like(is_bulk))
    # A log density function is undefined outside the model's support.
    is_in_support = np.isfinite(density.compute_log_density(probes.points)[0])
    probes = Probes(
        select_points(probes.points, is_in_support),
        probes.is_bulk[is_in_support],
        np.zeros(is_in_support.sum(), dtype=bool),
        probes.candidates,
    )
    identity = compare_densities(density, formula, probes, ClaimProperties(coordinates), rng)
    if implied_claim is None or implied_identity is None:
        reason = "No closed form was found for the posterior, so its integral is unknown."
        return PosteriorOutcome(
            None,
            identity,
            None,
            (),
            [Check(NORMALISATION_CHECK, "skipped", reason)] * formula.density.normalised,
        )
    if identity.is_local:
        return PosteriorOutcome(None, identity)
    if identity.status != "pass":
        return PosteriorOutcome(
            None, identity, None, _find_formula_corrections(density, formula, implied_claim, rng)
        )
    checks = []
    if (
        formula.density.normalised
        and implied_identity.constant is not None
        and identity.constant is not None
    ):
        difference, tolerance = (
            implied_identity.constant - identity.constant,
            identity.constant_error + implied_identity.constant_error,
        )
        detail = f"The claimed density integrates to {np.exp(difference):.9g}."
        status: Verdict = "pass" if abs(difference) <= tolerance else "fail"
        checks.append(Check(NORMALISATION_CHECK, status, detail, abs(difference), tolerance))
    identity = replace(
        identity, constant=implied_identity.constant, constant_error=implied_identity.constant_error
    )
    return PosteriorOutcome(implied_claim, identity, implied_identity.constant, (), checks)


def _find_formula_corrections(
    density: Density, formula: LogDensityClaim, implied_claim: Claim, rng: np.random.Generator
) -> list[ClaimDiagnosis]:
    fitted_block = (
        refit_family(implied_claim.blocks[0], formula.logpdf, rng)
        if len(implied_claim.blocks) == 1
        else None
    )
    if fitted_block is not None:
        return find_corrections(density, build_claim([fitted_block]), rng)
    return [
        ClaimDiagnosis(
            Correction(", ".join(block.shapes), "a log density", str(block.distribution))
        )
        for block in implied_claim.blocks
    ]


def check_evidence(log_evidence: Any, outcome: PosteriorOutcome) -> Check:
    name, identity = LOG_EVIDENCE_CHECK, outcome.identity
    values = np.ravel(
        np.array(log_evidence if isinstance(log_evidence, Real | np.ndarray) else [], float)
    )
    if values.size != 1 or not np.isfinite(values).all():
        raise InputError(f"`log_evidence` must be one finite number; got {log_evidence!r}.")
    if outcome.log_evidence is None:
        return Check(name, "skipped", "It needs a normalised posterior that the identity confirms.")
    actual, expected = float(values[0]), outcome.log_evidence
    difference = abs(actual - expected)
    # The evidence sums terms that can be far larger than itself, such as log factorials.
    tolerance = 1e-10 + 1e-13 * abs(expected) + 10 * identity.constant_error
    if difference <= tolerance:
        return Check(
            name,
            "pass",
            f"It equals the identity's constant, {expected:.10g}.",
            difference,
            tolerance,
        )
    detail = f"The claimed log evidence is {actual:.12g}; the model implies {expected:.12g}"
    if difference <= identity.instability_bound:
        detail += ". On a problem this ill-conditioned, unstable arithmetic could explain that."
        return Check(name, "inconclusive", detail, difference, tolerance)
    return Check(
        name, "fail", f"{detail}, which differs by {difference:.3g}.", difference, tolerance
    )
