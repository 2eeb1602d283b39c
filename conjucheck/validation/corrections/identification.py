"""The closed form that a density implies, fitted to it and verified by the identity."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from conjucheck.backends.density import Density, Points
from conjucheck.backends.points import (
    Shapes,
    concatenate_points,
    count_points,
    select_points,
)
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.claim import Claim
from conjucheck.validation.claims.factors import ClaimFactor
from conjucheck.validation.corrections.dependence import group_dependent_variables
from conjucheck.validation.corrections.estimators.target import FitLimitError, FitTarget
from conjucheck.validation.corrections.families.finite import FiniteFamily
from conjucheck.validation.corrections.families.protocol import ExponentialFamily
from conjucheck.validation.corrections.families.registry import Spaces, generate_families
from conjucheck.validation.corrections.family_fitting import fit_member, generate_finite_members
from conjucheck.validation.corrections.screening import SCREENING_POINT_COUNT, FamilyScreen
from conjucheck.validation.identity.conditional_density import ConditionalDensity
from conjucheck.validation.identity.density_identity import (
    EXPLORATION_BUDGET,
    IdentityOutcome,
    NowhereFiniteError,
    check_identity,
)

# Takes a count, and returns at least that many points near the bulk of the distribution.
type PointGenerator = Callable[[int], Points]

_CONTRACTION_FACTORS = (0.1, 1e-3, 1e-6)
_MAX_FIT_POINT_COUNT = 3000
_REDUCED_BUDGET = EXPLORATION_BUDGET / 4


class SearchStatus(Enum):
    FOUND = auto()
    EXCLUDED = auto()  # the screening tests exclude every family
    UNCONFIRMED = auto()  # they do not, but no fit passed the identity
    TOO_LARGE = auto()


@dataclass(frozen=True)
class SearchOutcome:
    """The independent `blocks` and their `identity`, or else why there are none."""

    status: SearchStatus
    blocks: Sequence[BoundDistribution] = ()
    identity: IdentityOutcome | None = None
    failed_names: Sequence[str] = ()  # dependent variables that no family fits
    family_names: Sequence[str] = ()  # those that were excluded, or else those that were fitted
    detail: str = ""  # the limit that was reached, or the candidate that the identity rejected


def build_claim(blocks: Iterable[BoundDistribution]) -> Claim:
    """Return the claim that is the product of the independent `blocks`."""
    factors = tuple(ClaimFactor(block.shapes, (), block.distribution, block) for block in blocks)
    shapes = {name: shape for factor in factors for name, shape in factor.shapes.items()}
    return Claim(shapes, factors)


def check_fit(
    density: Density,
    blocks: Iterable[BoundDistribution],
    rng: np.random.Generator,
    budget: float = _REDUCED_BUDGET,
) -> IdentityOutcome:
    """Run the identity on fitted blocks, by default with a reduced search for missing mass."""
    try:
        return check_identity(density, build_claim(blocks), rng, fitted=True, budget=budget)
    except NowhereFiniteError:
        return IdentityOutcome("inconclusive", "The log density is not finite at any probe point.")


def _confirm_blocks(
    density: Density, blocks: list[BoundDistribution], rng: np.random.Generator, budget: float
) -> SearchOutcome:
    identity = check_fit(density, blocks, rng, budget)
    if identity.status == "pass":
        return SearchOutcome(SearchStatus.FOUND, blocks, identity)
    candidate = "; ".join(build_claim(blocks).describe_factors())
    detail = f"The best candidate, {candidate}, was not confirmed. {identity.detail}"
    return SearchOutcome(SearchStatus.UNCONFIRMED, detail=detail)


def identify_blocks(
    density: Density,
    shapes: Shapes,
    spaces: Spaces,
    generate_points: PointGenerator,
    rng: np.random.Generator,
) -> list[BoundDistribution] | None:
    """Return independent blocks whose product is proportional to `density`, or None."""
    return list(search_blocks(density, shapes, spaces, generate_points, rng).blocks) or None


def search_blocks(
    density: Density,
    shapes: Shapes,
    spaces: Spaces,
    generate_points: PointGenerator,
    rng: np.random.Generator,
    budget: float = _REDUCED_BUDGET,
) -> SearchOutcome:
    """Split the variables into independent groups, and search for the family of each."""
    points = _collect_points(density, shapes, spaces, generate_points, SCREENING_POINT_COUNT, rng)
    if not count_points(points):
        detail = "The log density is not finite at any probe point."
        return SearchOutcome(SearchStatus.UNCONFIRMED, failed_names=list(shapes), detail=detail)
    groups = group_dependent_variables(density, points)
    if len(groups) == 1:
        return FamilySearch(density, shapes, spaces, generate_points, rng).find_block(budget)

    def start_search(group: list[str], fixed_point: Points) -> FamilySearch:
        conditional = ConditionalDensity(density, group, fixed_point)
        group_shapes = {name: shapes[name] for name in group}
        return FamilySearch(conditional, group_shapes, spaces, generate_points, rng)

    searches, fixed_point = [], select_points(points, [0])
    # One excluded group decides the outcome, so no group is fitted before all are screened.
    for group in groups:
        searches.append(start_search(group, fixed_point))
        if searches[-1].is_excluded:
            return searches[-1].find_block()
    # The first fits are usually correct, and one identity costs less than one for each group.
    blocks = [block for search in searches if (block := search.find_first_fit())]
    if len(blocks) == len(groups):
        outcome = _confirm_blocks(density, blocks, rng, budget)
        if outcome.blocks:
            return outcome
    # Far from its bulk, one group's terms add rounding error to the fits of the others.
    centre = fixed_point | (build_claim(blocks).centre if blocks else {})
    if np.isfinite(density.compute_log_density(centre)[0]).all():
        fixed_point = centre
    blocks = []
    for group in groups:
        if not (outcome := start_search(group, fixed_point).find_block()).blocks:
            return outcome
        blocks += outcome.blocks
    return _confirm_blocks(density, blocks, rng, budget)


class FamilySearch:
    """The search for one distribution of all variables in `shapes`. The constructor screens."""

    def __init__(
        self,
        density: Density,
        shapes: Shapes,
        spaces: Spaces,
        generate_points: PointGenerator,
        rng: np.random.Generator,
    ) -> None:
        self._density, self._names, self._rng = density, list(shapes), rng
        self._target = FitTarget.from_density(density)
        self._collect_points = lambda count: _collect_points(
            density, shapes, spaces, generate_points, count, rng
        )
        self._points = self._collect_points(SCREENING_POINT_COUNT)
        self._families = list(generate_families(shapes, spaces))
        self._family_names = _list_names(self._families)
        if count_points(self._points) == SCREENING_POINT_COUNT:
            screen = FamilyScreen(self._target, self._points, rng)
            self._families = list(filter(screen.admits_family, self._families))

    @property
    def is_excluded(self) -> bool:
        return not self._families

    def find_block(self, budget: float = _REDUCED_BUDGET) -> SearchOutcome:
        """Return the first fit that passes the identity, which explores with `budget`."""
        if self.is_excluded:
            return SearchOutcome(
                SearchStatus.EXCLUDED, failed_names=self._names, family_names=self._family_names
            )
        outcome = SearchOutcome(
            SearchStatus.UNCONFIRMED,
            failed_names=self._names,
            family_names=_list_names(self._families),
        )
        try:
            for block in self._generate_fits():
                confirmation = _confirm_blocks(self._density, [block], self._rng, budget)
                if confirmation.blocks:
                    return confirmation
                outcome = outcome if outcome.detail else confirmation
        except FitLimitError as error:
            return SearchOutcome(
                SearchStatus.TOO_LARGE, failed_names=self._names, detail=str(error)
            )
        return outcome

    def find_first_fit(self) -> BoundDistribution | None:
        """Return the first fit, unconfirmed, or None."""
        with suppress(FitLimitError):
            return next(self._generate_fits(), None)
        return None

    def _generate_fits(self) -> Iterator[BoundDistribution]:
        """Yield the fit of each family that has one, or raise FitLimitError."""
        families = self._families if count_points(self._points) else []
        if finite_families := [family for family in families if isinstance(family, FiniteFamily)]:
            yield from generate_finite_members(finite_families, self._target, self._points)
            return
        for family in families:
            count = min(family.required_point_count, _MAX_FIT_POINT_COUNT)
            points = self._collect_points(count) if count > SCREENING_POINT_COUNT else self._points
            if block := fit_member(family, self._target, points, self._rng):
                yield block


def _list_names(families: Iterable[ExponentialFamily]) -> list[str]:
    return [*dict.fromkeys(family.display_name for family in families)]


def _collect_points(
    density: Density,
    shapes: Shapes,
    spaces: Spaces,
    generate_points: PointGenerator,
    count: int,
    rng: np.random.Generator,
) -> Points:
    """Return up to `count` points with a finite log density, in decreasing order of it."""

    def select_finite(points: Points) -> tuple[Points, np.ndarray]:
        points = {name: points[name] for name in shapes}
        values = density.compute_log_density(points)[0]
        return select_points(points, np.isfinite(values)), values[np.isfinite(values)]

    candidates = generate_points(2 * count)
    batches = [select_finite(candidates)]

    def count_finite() -> int:
        return sum(len(values) for _, values in batches)

    if count_finite() < count:
        prior_points = dict(density.generate_probes(rng).points)
        batches.append(select_finite(prior_points))
        candidates = {
            name: np.concatenate([candidates[name], prior_points[name][: 2 * count]])
            for name in shapes
        }
    # In many dimensions, a random point rarely satisfies every constraint of the support.
    for factor in _CONTRACTION_FACTORS:
        if not 0 < count_finite() < count or "discrete" in map(spaces.get, shapes):
            break
        centre = select_points(concatenate_points(points for points, _ in batches), [0])
        with np.errstate(invalid="ignore"):
            contracted_points = {
                name: value + factor * (candidates[name][1:] - value)
                for name, value in centre.items()
            }
        batches.append(select_finite(contracted_points))
    points = concatenate_points(points for points, _ in batches)
    values = np.concatenate([values for _, values in batches])
    indices = np.linspace(0, len(values) - 1, min(count, len(values))).astype(int)
    return select_points(points, indices[np.argsort(-values[indices])])
