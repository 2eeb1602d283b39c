"""The search for the distributions that the model implies instead of a failed claim."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from conjucheck.backends.density import Density, Points
from conjucheck.backends.points import (
    complete_points,
    concatenate_points,
    format_point,
    select_points,
)
from conjucheck.errors import InputError
from conjucheck.result import Correction
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.claim import Claim
from conjucheck.validation.claims.factors import ClaimFactor
from conjucheck.validation.claims.interior import move_to_interior
from conjucheck.validation.corrections.dependence import detect_dependence
from conjucheck.validation.corrections.diagnosis import ClaimDiagnosis, compare_blocks
from conjucheck.validation.corrections.estimators.target import LogDensityFunction
from conjucheck.validation.corrections.families.registry import (
    Spaces,
    find_family,
    generate_families,
)
from conjucheck.validation.corrections.family_fitting import fit_family
from conjucheck.validation.corrections.identification import (
    FamilySearch,
    SearchStatus,
    check_fit,
    identify_blocks,
)
from conjucheck.validation.corrections.marginal_pairs import add_block_marginals
from conjucheck.validation.identity.conditional_density import ConditionalDensity

# A joint fit requires a number of points that grows with the square of its entry count.
_MAX_MERGED_ENTRY_COUNT = 20
_MAX_JOINT_VARIABLE_COUNT = 8


def find_corrections(
    density: Density,
    claim: Claim,
    rng: np.random.Generator,
    log_prior: LogDensityFunction | None = None,
) -> list[ClaimDiagnosis]:
    """Return a diagnosis for each part of `claim` that is found to differ from `density`."""

    def generate_points(count: int) -> Points:
        # An incorrect claim may lie entirely outside the model's support, so add model points.
        return concatenate_points(
            [claim.sample_interior(count, rng), density.generate_probe_points(count // 2, rng)]
        )

    try:
        if len(claim.shapes) <= _MAX_JOINT_VARIABLE_COUNT:
            blocks = identify_blocks(
                density, claim.shapes, _get_spaces(*claim.blocks), generate_points, rng
            )
            if blocks is not None:
                diagnoses = [
                    _compare_claim(claim, implied_block, rng, log_prior) for implied_block in blocks
                ]
                return [diagnosis for diagnosis in diagnoses if diagnosis is not None]
        return list(_diagnose_factors(density, claim, rng))
    except InputError:  # a user's function raised at one of the search's points
        return []


def _get_spaces(*blocks: BoundDistribution) -> Spaces:
    spaces: dict[str, Any] = {}
    for block in blocks:
        # The last variable has the last space, also where several variables form the first part.
        spaces.update(zip(reversed(list(block.shapes)), reversed(block.spaces), strict=False))
        spaces |= dict.fromkeys(block.shapes, "discrete") if block.is_discrete else {}
    return spaces


def refit_family(
    block: BoundDistribution, target: LogDensityFunction, rng: np.random.Generator
) -> BoundDistribution | None:
    """Return the member of the family of `block` whose log density is `target`, or None."""
    family = find_family(block)
    if family is None:
        return None
    points = move_to_interior(block.sample(family.required_point_count, rng), block, rng)
    return fit_family(family, target, points, rng)


def merge_factors(claim: Claim, rng: np.random.Generator) -> BoundDistribution | None:
    """Return the product of the factors of `claim` as a member of one joint family, or None."""
    if len(claim.blocks) == 1:
        return claim.blocks[0]
    if claim.size > _MAX_MERGED_ENTRY_COUNT or any(block.is_discrete for block in claim.blocks):
        return None
    fits = (
        fit_family(family, claim.logpdf, claim.sample(family.required_point_count, rng), rng)
        for family in generate_families(claim.shapes, _get_spaces(*claim.blocks))
    )
    return next(filter(None, fits), None)


def _compare_claim(
    claim: Claim,
    implied_block: BoundDistribution,
    rng: np.random.Generator,
    log_prior: LogDensityFunction | None,
) -> ClaimDiagnosis | None:
    """Diagnose the factors of `claim` for `implied_block`; return None if they match it."""

    def fit_conditional(target: LogDensityFunction) -> BoundDistribution | None:
        return refit_family(
            implied_block, lambda points: target(complete_points(points, claim.centre)), rng
        )

    label = ", ".join(implied_block.shapes)
    indices = [
        index
        for index, factor in enumerate(claim.factors)
        if factor.shapes.keys() & implied_block.shapes.keys()
    ]
    factor = claim.factors[indices[0]]
    is_single_factor = len(indices) == 1 and list(factor.shapes) == list(implied_block.shapes)
    claimed_block = factor.unconditional_block if is_single_factor else None
    claimed_block = claimed_block or fit_conditional(claim.logpdf)
    prior = None if log_prior is None else fit_conditional(log_prior)
    if claimed_block is not None:
        return compare_blocks(label, claimed_block, implied_block, rng, prior)
    description = " and ".join(claim.describe_factors()[index] for index in indices)
    correction = Correction(label, description, str(implied_block.distribution))
    return ClaimDiagnosis(
        add_block_marginals(correction, None, implied_block), implied=implied_block
    )


def _diagnose_factors(
    density: Density, claim: Claim, rng: np.random.Generator
) -> Iterator[ClaimDiagnosis]:
    """Test the factors in reverse order, each against `density` divided by the later factors."""
    accepted_factors: list[ClaimFactor] = []
    # The marginal of a parent cannot be isolated once one of its descendants is incorrect.
    untestable_names: set[str] = set()
    # The other variables are fixed where the model is finite; otherwise every factor would fail.
    candidates = concatenate_points([claim.centre, claim.sample_interior(40, rng)])
    is_finite = np.isfinite(density.compute_log_density(candidates)[0])
    candidates = select_points(candidates, is_finite if is_finite.any() else [0])
    fixed_point = select_points(candidates, [0])
    for factor in reversed(claim.factors):
        if untestable_names & set(factor.shapes):
            untestable_names |= set(factor.parents)
            continue
        children = tuple(accepted_factors)

        def sum_child_logpdfs(
            points: Points, children: tuple[ClaimFactor, ...] = children
        ) -> np.ndarray:
            return np.asarray(sum(child.logpdf(points) for child in children))

        log_divisor = sum_child_logpdfs if children else None
        target = ConditionalDensity(density, list(factor.shapes), fixed_point, log_divisor)
        block = factor.condition_on_point(fixed_point)
        if check_fit(target, [block], rng).status != "fail":
            accepted_factors.append(factor)
            continue
        untestable_names |= set(factor.parents)
        conditions = {
            name: fixed_point[name] for name in _find_conditions(target, factor, candidates)
        }
        diagnosis = find_block_correction(
            target, block, rng, f" given {format_point(conditions)}" if conditions else ""
        )
        # A child that is incorrect at other values of this variable also makes this test fail.
        is_parent = any({*factor.shapes} & {*child.parents} for child in children)
        if diagnosis.implied or not is_parent:
            yield diagnosis


def _find_conditions(target: Density, factor: ClaimFactor, points: Points) -> list[str]:
    """Return the fixed variables on which `factor`, or the `target` that it claims, depends."""
    other_names = [name for name in points if name not in factor.shapes]
    pairs = [(list(factor.shapes), [name]) for name in other_names]
    has_links = list(detect_dependence(target, points, pairs)) if pairs else []
    return [
        name
        for name, has_link in zip(other_names, has_links, strict=True)
        if has_link or name in factor.parents
    ]


def find_block_correction(
    target: ConditionalDensity,
    block: BoundDistribution,
    rng: np.random.Generator,
    label_suffix: str = "",
) -> ClaimDiagnosis:
    """Return the diagnosis of a `block` that is known to differ from `target`."""
    label = ", ".join(block.shapes) + label_suffix

    def generate_points(count: int) -> Points:
        return concatenate_points(
            [block.sample(count, rng), target.generate_probe_points(count // 2, rng)]
        )

    outcome = FamilySearch(
        target, block.shapes, _get_spaces(block), generate_points, rng
    ).find_block()
    if outcome.blocks and (diagnosis := compare_blocks(label, block, outcome.blocks[0], rng)):
        return diagnosis
    is_complete = outcome.status is SearchStatus.EXCLUDED and find_family(block) is not None
    return ClaimDiagnosis(
        Correction(label, str(block.distribution), None), is_search_complete=is_complete
    )
