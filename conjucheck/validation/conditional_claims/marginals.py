"""The recognition of a collapsed step: a marginal that other conditionals complete to a joint."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conjucheck.backends.density import Points
from conjucheck.backends.points import count_points, select_points
from conjucheck.errors import InputError
from conjucheck.validation.conditional_claims.conditional import Conditional, get_state
from conjucheck.validation.conditional_claims.draws import check_collapsed_draws
from conjucheck.validation.conditional_claims.formulas import check_formula, create_target
from conjucheck.validation.identity.conditional_density import ConditionalDensity, EntryDensity
from conjucheck.validation.kernels.findings import UnresolvedError

_MAX_CANDIDATE_COUNT, _STATE_COUNT = 6, 4


@dataclass(frozen=True)
class Marginalisation:
    """A conditional is the marginal over `labels`. `tolerance` is None if that is undecided."""

    labels: list[str]
    tolerance: float | None


def find_marginalisation(
    conditional: Conditional,
    conditionals: Sequence[Conditional],
    failed_conditionals: Sequence[Conditional],
    states: Sequence[Points],
    rng: np.random.Generator,
) -> Marginalisation | None:
    """Return the conditionals that complete `conditional` to a draw from their joint, if any do."""
    undecided, states = None, states[:_STATE_COUNT]
    for completion in _generate_completions(conditional, conditionals):
        labels = [other.label for other in completion]
        # An earlier member may itself be a marginal, but the last must be a full conditional.
        if completion[-1] in failed_conditionals:
            if _depends_on(completion[-1], conditional):
                undecided = Marginalisation(labels, None)
            continue
        try:
            if tolerance := _check_marginal(conditional, completion, states, rng):
                return Marginalisation(labels, tolerance)
        except UnresolvedError:
            undecided = Marginalisation(labels, None)
    return undecided


def _depends_on(conditional: Conditional, other: Conditional) -> bool:
    """Return whether `conditional` takes a variable of `other`, or possibly a function of one."""
    return not {*other.shapes, *conditional.model.deterministic_names}.isdisjoint(
        conditional.parents
    )


def _generate_completions(
    conditional: Conditional, conditionals: Sequence[Conditional]
) -> Iterator[list[Conditional]]:
    """Yield the sequences of draws that could follow `conditional`, if it is a marginal."""
    candidates = [
        other
        for other in conditionals
        if other.shapes.keys().isdisjoint({*conditional.shapes, *conditional.parents})
    ]
    linked_candidates = [other for other in candidates if _depends_on(other, conditional)]
    yield from ([other] for other in linked_candidates[:_MAX_CANDIDATE_COUNT])
    for group in dict.fromkeys([tuple(linked_candidates), tuple(candidates)]):
        names = {name for other in group for name in other.shapes}
        if linked_candidates and len(group) > 1:
            yield sorted(group, key=lambda other: len(names.intersection(other.parents)))


def _check_marginal(
    conditional: Conditional,
    completion: Sequence[Conditional],
    states: Sequence[Points],
    rng: np.random.Generator,
) -> float | None:
    """Return the tolerance with which `conditional` equals the marginal, or None if it does not."""
    members = [conditional, *completion]
    # Members that replace variables by Deterministics must agree on the coordinates.
    widest = max(members, key=lambda other: len(other.replaced_names))
    if any(other.replaced_names and other is not widest for other in members):
        return None
    members = [
        replace(
            other,
            density=widest.density,
            replaced_names=widest.replaced_names,
            coordinate_names=list(widest.shapes),
        )
        for other in members
    ]
    if any(other.is_draw for other in members):
        return check_collapsed_draws(members, states, rng)

    def compute_log_completion(points: Points) -> np.ndarray:
        return np.array(
            [
                sum(
                    _compute_log_density(other, select_points(points, [index]))
                    for other in members[1:]
                )
                for index in range(count_points(points))
            ]
        )

    # p(x) = p(x, c) / p(c | x), at any value of c.
    origin = members[0].complete_state(states[0])
    density = ConditionalDensity(widest.density, list(origin), origin, compute_log_completion)
    identity = check_formula(replace(members[0], density=density), states, rng, explain=False)[0]
    return identity.tolerance if identity.status == "pass" else None


def _compute_log_density(conditional: Conditional, point: Points) -> float:
    """Return the log density of the variable's value in `point`, or NaN if it is unknown."""
    total = 0.0
    try:
        for selection in conditional.selections:
            for part in conditional.generate_parts(get_state(point), selection):
                target = create_target(conditional, part, point)
                values = target.select_entries(point) if isinstance(target, EntryDensity) else point
                total += np.nan if part.block is None else part.block.logpdf(values)[0]
    except InputError:
        return np.nan
    return total
