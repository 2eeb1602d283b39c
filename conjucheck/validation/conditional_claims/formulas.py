"""The density identity for a conditional that is given as a distribution or a log density."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from conjucheck.backends.density import Density, Points
from conjucheck.backends.points import (
    complete_points,
    concatenate_points,
    count_points,
    format_point,
    select_points,
)
from conjucheck.result import Correction
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.conditional_claims.conditional import Conditional, Part, get_state
from conjucheck.validation.corrections.families.registry import Spaces
from conjucheck.validation.corrections.identification import FamilySearch, build_claim
from conjucheck.validation.corrections.search import ClaimDiagnosis, find_block_correction
from conjucheck.validation.derivations.posterior import require_same_kind
from conjucheck.validation.identity.conditional_density import ConditionalDensity, EntryDensity
from conjucheck.validation.identity.coordinates import Coordinates
from conjucheck.validation.identity.density_identity import (
    EXPLORATION_BUDGET,
    ClaimProperties,
    IdentityOutcome,
    NowhereFiniteError,
    check_identity,
    compare_densities,
)
from conjucheck.validation.identity.probe_points import BULK_COUNT, Probes
from conjucheck.validation.kernels.layout import StateLayout

# Each entry of a large variable is tested at fewer states.
_TEST_COUNT_BUDGET = 100


@dataclass(frozen=True)
class _LogDensity:
    """A user's log density, as a function of the variables of `target`."""

    conditional: Conditional
    part: Part
    target: ConditionalDensity | EntryDensity

    point_cost: ClassVar[int] = 10_000

    def logpdf(self, points: Points, *, is_tolerant: bool = False) -> np.ndarray:
        target, values = self.target, np.full(count_points(points), np.nan)
        if isinstance(target, EntryDensity):
            states = target.expand_points(points)
        else:
            states = complete_points(points, target.fixed_point)
        for index in range(len(values)):
            try:
                result = self.conditional.evaluate_source(
                    get_state(states, index), self.part.selection
                )
            except ValueError:
                if not is_tolerant:
                    raise
            else:
                values[index] = np.sum(result)
        return np.where(np.isnan(values), -np.inf, values)


def check_formula(
    conditional: Conditional,
    states: Sequence[Points],
    rng: np.random.Generator,
    *,
    explain: bool = True,
) -> tuple[IdentityOutcome, str, ClaimDiagnosis | None]:
    """Return the first failure with the label of its entries, or else the least precise pass."""
    identities: dict[str, list[IdentityOutcome]] = {}
    tests = list(_generate_tests(conditional, states))
    for state, part in tests:
        target = create_target(conditional, part, state)
        label = part.selection.label if part.selection else conditional.label
        try:
            identity = _check_part(conditional, part, target, EXPLORATION_BUDGET / len(tests), rng)
        except NowhereFiniteError:
            identity = IdentityOutcome("fail", "The model gives zero density to all of its values.")
        if identity.status == "fail" and not explain:
            return identity, label, None
        if identity.status == "fail":
            fixed_values = {
                name: values
                for name, values in state.items()
                if part.selection or name not in conditional.shapes
            }
            condition = f" given {format_point(fixed_values)}" if fixed_values else ""
            detail = f"The conditional of {label} is wrong. {identity.detail}"
            diagnosis = _diagnose_part(conditional, part, target, label, condition, rng)
            return replace(identity, detail=detail), label, diagnosis
        identities.setdefault(label, []).append(identity)
    passing_identities = []
    for label, outcomes in identities.items():
        # A probe point can be so extreme that rounding error hides any deviation there.
        if 2 * sum(outcome.status == "pass" for outcome in outcomes) < len(outcomes) + 1:
            return next(outcome for outcome in outcomes if outcome.status != "pass"), label, None
        passing_identities += [outcome for outcome in outcomes if outcome.status == "pass"]
    least_precise = max(passing_identities, key=lambda identity: identity.tolerance or 0)
    detail = f"At the least precise of {len(passing_identities)} states, {least_precise.detail}"
    return replace(least_precise, detail=detail), conditional.label, None


def _generate_tests(
    conditional: Conditional, states: Sequence[Points]
) -> Iterator[tuple[Points, Part]]:
    """Yield each part at several states, and each state with at least one part."""
    states = [conditional.complete_state(state) for state in states]
    part_count = len(conditional.selections) * len(
        list(conditional.generate_parts(get_state(states[0]), conditional.selections[0]))
    )
    period = int(
        np.clip(part_count * len(states) // _TEST_COUNT_BUDGET, 1, max(len(states) // 2, 1))
    )
    for state_index, state in enumerate(states):
        for selection_index, selection in enumerate(conditional.selections):
            if selection is None or (state_index + selection_index) % period == 0:
                for index, part in enumerate(
                    conditional.generate_parts(get_state(state), selection)
                ):
                    if part_count == 1 or selection or (state_index + index) % period == 0:
                        yield state, part


def create_target(
    conditional: Conditional, part: Part, state: Points
) -> ConditionalDensity | EntryDensity:
    if (selection := part.selection) is None:
        return ConditionalDensity(conditional.density, list(conditional.shapes), state)
    entries = dict.fromkeys(conditional.shapes, selection.entries.ravel())
    return EntryDensity(
        conditional.density, entries, state, selection.label, selection.entries.shape
    )


def _check_part(
    conditional: Conditional,
    part: Part,
    target: ConditionalDensity | EntryDensity,
    budget: float,
    rng: np.random.Generator,
) -> IdentityOutcome:
    joint = conditional.model.density
    if (block := part.block) is not None:
        shapes = dict(zip(conditional.shapes, block.shapes.values(), strict=True))
        require_same_kind(joint, [BoundDistribution(shapes, block.distribution)])
        return check_identity(target, build_claim([block]), rng, budget=budget)
    coordinates = _find_coordinates(conditional, target, rng)
    points = concatenate_points(
        [
            target.generate_probe_points(2 * BULK_COUNT, rng),
            dict(target.generate_probes(rng).points),
        ]
    )
    log_densities = np.nan_to_num(
        target.compute_log_density(points)[0], nan=-np.inf, neginf=-np.inf
    )
    # A log density function is undefined outside the model's support.
    indices = np.argsort(-log_densities)[: min(np.isfinite(log_densities).sum(), 3 * BULK_COUNT)]
    if not indices.size:
        raise NowhereFiniteError
    is_bulk = rng.permutation(len(indices)) < BULK_COUNT
    probes = Probes(select_points(points, indices), is_bulk, np.zeros_like(is_bulk))
    claim = _LogDensity(conditional, part, target)
    return compare_densities(
        target, claim, probes, ClaimProperties(coordinates), rng, budget=budget
    )


def _find_coordinates(
    conditional: Conditional, target: Density, rng: np.random.Generator
) -> Coordinates:
    points, joint = target.generate_probe_points(8, rng), conditional.model.density
    discrete_names = [
        label
        for label, name in zip(points, conditional.shapes, strict=True)
        if name in joint.discrete_names
    ]
    layout = StateLayout(points, discrete_names)
    spaces = {
        layout.get_names(entries.ravel())[0]: space
        for space, units in (
            ("simplex", layout.simplexes),
            ("symmetric", layout.symmetric_matrices),
        )
        for entries in units
    }
    return Coordinates(layout.shapes, spaces, discrete_names)  # type: ignore[arg-type]


def _diagnose_part(
    conditional: Conditional,
    part: Part,
    target: ConditionalDensity | EntryDensity,
    label: str,
    condition: str,
    rng: np.random.Generator,
) -> ClaimDiagnosis:
    if part.block is not None:
        density = ConditionalDensity(target, [label], {}) if part.selection else target
        assert isinstance(density, ConditionalDensity)
        return find_block_correction(density, part.block, rng, condition)
    coordinates = _find_coordinates(conditional, target, rng)
    spaces: Spaces = {**coordinates.spaces, **dict.fromkeys(coordinates.discrete_names, "discrete")}
    search = FamilySearch(
        target, coordinates.shapes, spaces, lambda n: target.generate_probe_points(n, rng), rng
    )
    implied = next((str(block.distribution) for block in search.find_block().blocks), None)
    correction = Correction(label + condition, "a log density", implied)
    return ClaimDiagnosis(correction, is_search_complete=False)
