"""The density identity: log p(theta, y) - log q(theta) is constant when q is the posterior."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from conjucheck.backends.density import Density, Points
from conjucheck.backends.points import concatenate_points, format_point, select_points
from conjucheck.result import Check, Resolution, Verdict
from conjucheck.validation.claims.claim import Claim
from conjucheck.validation.claims.scipy_adapter import is_single_precision
from conjucheck.validation.identity import rounding_error
from conjucheck.validation.identity.conditional_density import ConditionalDensity
from conjucheck.validation.identity.coordinates import Coordinates
from conjucheck.validation.identity.discrepancy import (
    ClaimedDensity,
    Discrepancy,
    DiscrepancySearch,
)
from conjucheck.validation.identity.exploration import generate_exploration_rows
from conjucheck.validation.identity.probe_points import (
    Probes,
    generate_claim_probes,
    generate_outer_edges,
)
from conjucheck.validation.identity.surfaces import find_surface_mismatch

IDENTITY_CHECK = "density identity"
EXPLORATION_BUDGET = 8e6  # in array elements
_MIN_TOLERANCE = 2e-12
_NOISE_MARGIN = 30
# Rounding errors below this pass. It is a fifth of the smallest error that must be detected.
_MAX_ACCEPTED_LOSS = 2e-7
_MAX_TOLERANCE = 0.05  # a larger tolerance is inconclusive
_NEGLIGIBLE_LOG_DENSITY = 18  # log density below the bulk: a factor of 2e-8
_MIN_BULK_COUNT = 8
_FINE_TOLERANCE = 1e-7
_MAX_SLICE_COUNT = 12


class NowhereFiniteError(Exception):
    """The model's log density is finite at no probe point."""


@dataclass(frozen=True)
class IdentityOutcome:
    status: Verdict
    detail: str
    deviation: float | None = None
    tolerance: float | None = None
    constant: float | None = None  # the log evidence, if the claim is normalised
    constant_error: float = 0.0
    instability_bound: float = 0.0  # the error that unstable arithmetic could cause
    is_precision_limited: bool = False
    is_local: bool = False  # it failed only away from the bulk, within both supports
    residual_effect: float = 0.0  # of a negligible mass on which the densities differ

    def to_check(self, name: str = IDENTITY_CHECK) -> Check:
        return Check(name, self.status, self.detail, self.deviation, self.tolerance)

    @property
    def resolution(self) -> Resolution | None:
        """The error size that changes the log ratio in the bulk by more than the tolerance."""
        if self.status != "pass" or self.tolerance is None:
            return None
        size = 2 * max(self.tolerance, self.residual_effect)
        return Resolution(size, 100 * size)


@dataclass(frozen=True)
class ClaimProperties:
    """The properties of a claim that determine the tolerance and the search."""

    coordinates: Coordinates
    has_support: bool = False  # a log density function is undefined outside the support
    unstable_loss: float = 0.0
    is_single_precision: bool = False


def check_identity(
    density: Density,
    claim: Claim,
    rng: np.random.Generator,
    *,
    fitted: bool = False,
    has_single_precision_data: bool = False,
    budget: float = EXPLORATION_BUDGET,
) -> IdentityOutcome:
    """Test that `claim` is proportional to `density`.

    `fitted` marks a claim from least squares on the density, which magnifies rounding error.
    """
    properties = ClaimProperties(
        Coordinates.from_claim(claim),
        has_support=True,
        unstable_loss=rounding_error.estimate_unstable_loss(claim, rng)
        + _MAX_ACCEPTED_LOSS * fitted,
        is_single_precision=has_single_precision_data
        or any(is_single_precision(factor.source) for factor in claim.factors),
    )
    probes = generate_claim_probes(claim, density, rng, budget)
    edges = generate_outer_edges(claim, density)
    identity = compare_densities(density, claim, probes, properties, rng, edges, budget)
    if identity.status == "pass" and (mismatch := find_surface_mismatch(density, claim, rng)):
        return IdentityOutcome("fail", mismatch)
    if identity.status == "fail" or fitted or (identity.tolerance or 0) < _FINE_TOLERANCE:
        return identity
    # One variable's rounding error would hide errors in the others, unless it is held fixed.
    for factor in claim.factors[:_MAX_SLICE_COUNT] if len(claim.factors) > 1 else ():
        if factor.unconditional_block and not any(
            {*factor.shapes} & {*other_factor.parents} for other_factor in claim.factors
        ):
            conditional = ConditionalDensity(density, list(factor.shapes), claim.centre)
            conditional_identity = check_identity(
                conditional, Claim(factor.shapes, (factor,)), rng, budget=0
            )
            if conditional_identity.status == "fail":
                return conditional_identity
    return identity


def compare_densities(
    density: Density,
    claim: ClaimedDensity,
    probes: Probes,
    properties: ClaimProperties,
    rng: np.random.Generator,
    edges: Iterable[Points] = (),
    budget: float = EXPLORATION_BUDGET,
) -> IdentityOutcome:
    """Compare at the claim's probes. If the ratio is constant there, search elsewhere."""
    ratio = _DensityRatio(density, claim, probes, properties)
    if not np.isfinite(ratio.model).any():
        point_sets = (
            density.generate_probe_points(24, rng),
            dict(density.generate_probes(rng).points),
        )
        if not any(
            np.isfinite(density.compute_log_density(points)[0]).any() for points in point_sets
        ):
            raise NowhereFiniteError
    excluded_point = ratio.find_excluded_point()
    if ratio.bulk.size < _MIN_BULK_COUNT:
        if excluded_point is not None:
            return IdentityOutcome("fail", _describe_exclusion(excluded_point))
        return IdentityOutcome(
            "inconclusive",
            f"The model and the claim could both be evaluated at only {ratio.bulk.size} typical "
            "points, which is too few to compare them.",
        )
    identity = ratio.test_constancy(rng)
    if identity.status == "fail" or (identity.status == "inconclusive" and excluded_point is None):
        return (
            identity
            if excluded_point is None
            else IdentityOutcome("fail", _describe_exclusion(excluded_point))
        )

    assert identity.tolerance is not None
    coordinates = properties.coordinates
    bulk = coordinates.flatten_points(
        concatenate_points([select_points(probes.points, ratio.bulk), *probes.further_draws])
    )
    tolerance = identity.tolerance + identity.instability_bound / _NOISE_MARGIN
    search = DiscrepancySearch(
        density,
        claim,
        coordinates,
        bulk,
        ratio.level,
        ratio.constant,
        tolerance,
        properties.has_support,
        rng,
    )
    if excluded_point is not None:
        discrepancies = [
            discrepancy
            for discrepancy in search.find_discrepancies([excluded_point])
            if discrepancy.is_material
        ]
        return IdentityOutcome(
            "fail",
            discrepancies[0].format_message()
            if discrepancies
            else _describe_exclusion(excluded_point),
        )

    def generate_batches() -> Iterator[Points]:
        point_count = int(budget / (density.point_cost + claim.point_cost))
        model_probes = density.generate_probes(rng)
        yield from chain(
            probes.further_draws,
            [select_points(probes.points, ~probes.is_claimed)],
            probes.candidates,
            edges,
        )
        for rows in generate_exploration_rows(coordinates, bulk, model_probes, point_count, rng):
            yield coordinates.expand_rows(rows)

    discrepancies = search.find_discrepancies(generate_batches())
    if discrepancies and (
        estimate := search.estimate_missing_evidence(density.generate_probes(rng))
    ):
        discrepancies.append(estimate)
    identity = _apply_discrepancies(identity, discrepancies)
    unevaluated_indices = np.flatnonzero(np.isnan(ratio.model) & probes.is_claimed)
    if identity.status == "pass" and unevaluated_indices.size:
        location = format_point(probes.points, int(unevaluated_indices[0]))
        return IdentityOutcome(
            "inconclusive",
            f"The model could not be evaluated at {location}, where the claim has mass.",
        )
    return identity


def _describe_exclusion(point: Points) -> str:
    location = format_point(point)
    return f"The claim's support is too large: it allows {location}, where the model has no mass."


def _apply_discrepancies(
    identity: IdentityOutcome, discrepancies: list[Discrepancy]
) -> IdentityOutcome:
    if material_discrepancies := [
        discrepancy for discrepancy in discrepancies if discrepancy.is_material
    ]:
        largest = max(
            material_discrepancies,
            key=lambda discrepancy: (discrepancy.is_precise, discrepancy.log_mass),
        )
        return IdentityOutcome(
            "fail", largest.format_message(), is_local=not largest.is_outside_support
        )
    for discrepancy in discrepancies:
        if not discrepancy.is_converged:
            return IdentityOutcome(
                "inconclusive",
                f"The claim differs from the model around {discrepancy.location}, and the "
                "posterior mass of that region could not be bounded.",
            )
    effect = max((discrepancy.effect for discrepancy in discrepancies), default=0.0)
    return replace(
        identity, residual_effect=effect, constant_error=identity.constant_error + effect
    )


class _DensityRatio:
    """The model's and the claim's log densities at the claim's probes."""

    def __init__(
        self, density: Density, claim: ClaimedDensity, probes: Probes, properties: ClaimProperties
    ) -> None:
        self._density, self._claim = density, claim
        self._probes, self._properties = probes, properties
        self.log_claim = claim.logpdf(probes.points)
        self.model, self._magnitudes = density.compute_log_density(probes.points)
        self._is_finite = np.isfinite(self.model) & np.isfinite(self.log_claim)
        self.bulk = np.flatnonzero(self._is_finite & probes.is_bulk)
        with np.errstate(invalid="ignore"):
            self._ratios = self.model - self.log_claim

    @cached_property
    def constant(self) -> float:
        return float(np.median(self._ratios[self.bulk]))

    @cached_property
    def level(self) -> float:
        """The claim's typical log density."""
        return float(np.median(self.log_claim[self.bulk]))

    def find_excluded_point(self) -> Points | None:
        """Return a point around which the claim has material mass and the model has none."""
        is_excluded = np.isfinite(self.log_claim) & np.isneginf(self.model)
        indices = np.flatnonzero(is_excluded & self._probes.is_claimed)
        return select_points(self._probes.points, indices[:1]) if indices.size else None

    def _compute_ratios(self, points: Points) -> np.ndarray:
        return self._density.compute_log_density(points)[0] - self._claim.logpdf(
            points, is_tolerant=True
        )

    def _measure_noise(self, index: int) -> float:
        points, bulk = self._probes.points, self.bulk
        discrete_names = self._properties.coordinates.discrete_names
        if set(discrete_names) >= points.keys():
            # Finite differences do not apply, so allow for log factorials that cancel.
            size = max(float(np.abs(values[index]).max()) for values in points.values())
            return rounding_error.EPS * (1e4 + 30 * size)
        target = select_points(points, [bulk[-1] if index != bulk[-1] else bulk[0]])

        return rounding_error.measure_noise(
            self._compute_ratios,
            select_points(points, [index]),
            target,
            self._properties.coordinates,
        )

    def _measure_sensitivity(self, indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rounding_error.measure_sensitivity(
            lambda perturbed_points: self._claim.logpdf(perturbed_points, is_tolerant=True),
            select_points(self._probes.points, indices),
            self.log_claim[indices],
            rng,
        )

    def _estimate_count_sensitivity(self) -> float:
        """Return the effect of float32 parameters on a log mass, since counts cannot be perturbed.

        A relative error in a rate is multiplied by a count's distance from its mean.
        """
        names = set(self._properties.coordinates.discrete_names) & self._probes.points.keys()
        counts = [np.abs(self._probes.points[name][self.bulk]).max(axis=0) for name in names]
        return 2**-19 * float(np.sqrt(sum((1 + count).sum() for count in counts)))

    def _compute_deviations(self) -> np.ndarray:
        """Return each point's distance from the constant, or NaN if the point is ignored."""
        log_claim, bulk, level = self.log_claim, self.log_claim[self.bulk], self.level
        # Deviations and rounding errors both grow with distance from the bulk, so scale by it.
        distance = np.abs(np.where(self._is_finite, log_claim, level) - level)
        weights = np.maximum(1.0, distance / max(np.abs(bulk - level).max(), 1.0))
        lowest = bulk.min() - 2 * _NEGLIGIBLE_LOG_DENSITY
        has_mass = self._probes.is_claimed | (
            np.fmax(log_claim, self.model - self.constant) > lowest
        )
        deviations = np.abs(self._ratios - self.constant)
        if self._properties.coordinates.discrete_names:
            # A small probability that is computed as 1 - p has an absolute rounding error.
            with np.errstate(all="ignore"):
                deviations = np.fmax(
                    deviations - rounding_error.ULPS * rounding_error.EPS * np.exp(distance), 0
                )
        return np.where(self._is_finite & has_mass, deviations / weights, np.nan)

    def test_constancy(self, rng: np.random.Generator) -> IdentityOutcome:
        bulk, unit = self.bulk, rounding_error.ULPS * rounding_error.EPS
        shift = 2 * float(np.quantile(self._measure_sensitivity(bulk, rng), 0.9))
        noise = _NOISE_MARGIN * max(self._measure_noise(bulk[0]), self._measure_noise(bulk[1]))
        min_tolerance = _MIN_TOLERANCE + noise + shift + unit * np.median(self._magnitudes[bulk])
        instability_bound = _NOISE_MARGIN * self._properties.unstable_loss
        if self._properties.is_single_precision:
            instability_bound += shift * 2**29 + self._estimate_count_sensitivity()
        # Naive summation of N observations has an error of up to N units in the last place.
        summation_error = shift * self._density.observation_count / rounding_error.ULPS
        tolerance = float(
            max(min_tolerance, min(instability_bound + summation_error, _MAX_ACCEPTED_LOSS))
        )

        deviations = self._compute_deviations()
        tested_indices = np.flatnonzero(~np.isnan(deviations))
        deviation, worst_index = 0.0, int(bulk[0])
        for worst_index in map(int, tested_indices[np.argsort(-deviations[tested_indices])]):
            deviation = float(deviations[worst_index])
            if deviation <= tolerance:
                break
            # Noise can be far larger at one point, as next to the edge of a support.
            copies = np.full(4, worst_index)
            local_tolerance = 2 * self._measure_sensitivity(copies, rng).max()
            local_tolerance += (
                4
                * rounding_error.measure_sensitivity(
                    self._compute_ratios,
                    select_points(self._probes.points, copies),
                    self._ratios[copies],
                    rng,
                ).max()
            )
            local_tolerance += unit * self._magnitudes[
                worst_index
            ] + _NOISE_MARGIN * self._measure_noise(worst_index)
            if deviation > tolerance + local_tolerance:
                break
        if deviation <= tolerance:
            return self._build_agreement(
                deviation, tolerance, instability_bound, len(tested_indices)
            )
        return self._build_disagreement(deviation, tolerance, instability_bound, worst_index)

    def _build_agreement(
        self, deviation: float, tolerance: float, instability_bound: float, count: int
    ) -> IdentityOutcome:
        if tolerance > _MAX_TOLERANCE:
            detail = (
                f"The rounding error of the log density is {tolerance:.1e}, which would hide a "
                "real error."
            )
            return IdentityOutcome(
                "inconclusive", detail, deviation, tolerance, is_precision_limited=True
            )
        is_enumerated = self._probes.is_enumerated
        location = f"all {count} values, by enumeration" if is_enumerated else f"{count} points"
        detail = (
            f"log p(theta, y) - log q(theta) is constant over {location}, to {deviation:.1e}; "
            f"the tolerance for rounding error is {tolerance:.1e}."
        )
        error = float(tolerance + rounding_error.ULPS * rounding_error.EPS * abs(self.constant))
        return IdentityOutcome(
            "pass", detail, deviation, tolerance, self.constant, error, instability_bound
        )

    def _build_disagreement(
        self, deviation: float, tolerance: float, instability_bound: float, index: int
    ) -> IdentityOutcome:
        log_ratio_error = abs(float(self._ratios[index]) - self.constant)
        size = (
            f"{100 * np.expm1(log_ratio_error):.2g}%"
            if log_ratio_error < 0.5
            else f"a factor of e^{log_ratio_error:.4g}"
        )
        if deviation <= instability_bound:
            cause = (
                "float32 data or parameters"
                if self._properties.is_single_precision
                else "an explicit inverse or a raw sum of squares"
            )
            detail = (
                f"The claimed density differs from the model's by up to {size}. On a problem this "
                f"ill-conditioned, a correct formula has that error through {cause}."
            )
            return IdentityOutcome(
                "inconclusive", detail, deviation, tolerance, None, 0.0, instability_bound, True
            )
        detail = (
            "The log density ratio of the model to the claim varies by "
            f"{log_ratio_error:.3g} (tolerance "
            f"{tolerance:.1e}); the largest deviation is at "
            f"{format_point(self._probes.points, index)}."
        )
        return IdentityOutcome(
            "fail", detail, deviation, tolerance, instability_bound=instability_bound
        )
