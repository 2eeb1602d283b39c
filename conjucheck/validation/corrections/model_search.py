"""The closed form of a model's posterior, for its free variables or for its Deterministics."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from conjucheck.analytic.distributions.base import Space
from conjucheck.backends.density import Density, ModelDensity, Points
from conjucheck.backends.points import concatenate_points, flatten_points, select_points
from conjucheck.backends.protocol import Model
from conjucheck.errors import InputError
from conjucheck.validation.corrections.families.registry import Spaces
from conjucheck.validation.corrections.identification import (
    SearchOutcome,
    SearchStatus,
    search_blocks,
)
from conjucheck.validation.identity.coordinates import Coordinates
from conjucheck.validation.identity.density_identity import EXPLORATION_BUDGET

# Up to this size, the mode is found even if the probe points exclude every family. A model can
# be conjugate wherever it has mass, and something else far from there.
_MAX_RETRY_SIZE = 8
_PRIOR_DRAW_COUNT = 8
_MAX_SUBSTITUTION_COUNT = 6
_MAX_SUBSTITUTED_SIZE = 500


@dataclass(frozen=True)
class _Substitution:
    """A Deterministic with as many free coordinates as the free variables that it depends on."""

    name: str
    replaced_names: frozenset[str]


def infer_coordinates(model: Model, names: Sequence[str], rng: np.random.Generator) -> Coordinates:
    """Return the free coordinates of variables or Deterministics, from their values."""
    joint = model.density
    points = joint.generate_probe_points(3, 0, names)
    spaces: dict[str, Space] = {}
    for name, values in points.items():
        if name in joint.discrete_names or _infer_space(values[:1]) == "free":
            continue
        # Without a transform, only the initial point and prior draws satisfy a constraint.
        if name in model.free_names and name not in model.transformed_names:
            values = joint.generate_probes(rng).points[name][:_PRIOR_DRAW_COUNT]
            values = values[np.isfinite(values.reshape(len(values), -1)).all(axis=1)]
        spaces[name] = _infer_space(values)
    shapes = {name: values.shape[1:] for name, values in points.items()}
    return Coordinates(shapes, spaces, joint.discrete_names)


@np.errstate(invalid="ignore")
def _infer_space(values: np.ndarray) -> Space:
    if values.ndim == 1 or values.shape[-1] == 1:
        return "free"
    if values.ndim == 3 and values.shape[1] == values.shape[2]:
        asymmetry = np.abs(values - values.mT).max(axis=(1, 2))
        if (asymmetry < 1e-9 * np.abs(values).max(axis=(1, 2))).all():
            return "symmetric"
    is_simplex = (values >= 0).all() and np.allclose(values.sum(axis=-1), 1, rtol=0, atol=1e-12)
    return "simplex" if is_simplex else "free"


def build_density(model: Model, coordinates: Coordinates, rng: np.random.Generator) -> ModelDensity:
    """Return the model's density of `coordinates`, which may be those of Deterministics."""
    if set(coordinates.shapes) == set(model.free_names):
        return model.density
    return model.reparameterise_density(coordinates.get_free_indices(), rng)


def search_density(
    model: Model,
    density: Density,
    coordinates: Coordinates,
    rng: np.random.Generator,
    search_alternatives: Callable[[SearchOutcome], SearchOutcome | None] = lambda outcome: None,
) -> SearchOutcome:
    """Search for the closed form of `density`, which is the model's density of `coordinates`.

    `search_alternatives` runs after a failure at the probe points. It precedes the search for the
    mode, which builds the model's gradient.
    """
    shapes, names = coordinates.shapes, list(coordinates.shapes)
    spaces: Spaces = {**coordinates.spaces, **dict.fromkeys(coordinates.discrete_names, "discrete")}
    search = partial(search_blocks, density, shapes, spaces, rng=rng, budget=EXPLORATION_BUDGET)
    outcome = search(lambda count: density.generate_probe_points(count, rng))
    if outcome.failed_names and (alternative := search_alternatives(outcome)):
        return alternative
    is_small = sum(map(prod, shapes.values())) <= _MAX_RETRY_SIZE
    if not coordinates.discrete_names and (
        outcome.status is SearchStatus.UNCONFIRMED
        or (outcome.status is SearchStatus.EXCLUDED and is_small)
    ):
        # Far from the mode, rounding error hides the shape of a concentrated posterior.
        second_outcome = search(lambda count: model.density.sample_near_mode(count, rng, names))
        return second_outcome if second_outcome.blocks else outcome
    return outcome


def search_model(
    model: Model, rng: np.random.Generator, *, include_deterministics: bool = True
) -> SearchOutcome:
    """Search for the closed form of the free variables, or of Deterministics that replace them."""

    def search_deterministics(outcome: SearchOutcome) -> SearchOutcome | None:
        is_applicable = include_deterministics and model.deterministic_names
        return _search_substitutions(model, outcome.failed_names, rng) if is_applicable else None

    coordinates = infer_coordinates(model, model.free_names, rng)
    return search_density(model, model.density, coordinates, rng, search_deterministics)


def _search_substitutions(
    model: Model, failed_names: Sequence[str], rng: np.random.Generator
) -> SearchOutcome | None:
    """Substitute Deterministics for `failed_names`, and keep each one that has a closed form."""
    names = list(model.free_names)
    substitutions = list(_generate_substitutions(model, rng))[:_MAX_SUBSTITUTION_COUNT]
    while substitution := next(
        (s for s in substitutions if s.replaced_names & set(failed_names)), None
    ):
        substitutions.remove(substitution)
        if not substitution.replaced_names <= set(names):
            continue
        kept_names = [name for name in names if name not in substitution.replaced_names]
        coordinates = infer_coordinates(model, [*kept_names, substitution.name], rng)
        try:
            density = build_density(model, coordinates, rng)
        except InputError:  # the map is not invertible
            continue
        outcome = search_density(model, density, coordinates, rng)
        if outcome.blocks:
            return outcome
        if outcome.failed_names and substitution.name not in outcome.failed_names:
            names, failed_names = list(coordinates.shapes), outcome.failed_names
    return None


def _generate_substitutions(model: Model, rng: np.random.Generator) -> Iterator[_Substitution]:
    """Yield the Deterministics that may be one-to-one functions of free variables."""
    joint, free_names = model.density, list(model.free_names)
    coordinates = infer_coordinates(model, [*free_names, *model.deterministic_names], rng)
    sizes = {name: len(indices) for name, indices in coordinates.get_free_indices().items()}
    names = [name for name in model.deterministic_names if sizes[name] <= _MAX_SUBSTITUTED_SIZE]
    if not names:
        return
    values = joint.evaluate_deterministics(names, _vary_each_variable(model, joint.discrete_names))
    for name in names:
        rows = flatten_points(values, [name])
        is_changed = ~np.isclose(rows[1:], rows[0], rtol=1e-12, atol=0).all(axis=1)
        parents = frozenset(n for n, flag in zip(free_names, is_changed, strict=True) if flag)
        if sizes[name] == sum(sizes[parent] for parent in parents):
            yield _Substitution(name, parents)


def _vary_each_variable(model: Model, fixed_names: Collection[str]) -> Points:
    """Return a probe point, and then a copy of it for each free variable, with that one changed."""
    points = model.density.generate_probe_points(3, 0)
    origin = select_points(points, [1]) | {name: points[name][:1] for name in fixed_names}
    copies = [
        origin if name in fixed_names else origin | {name: points[name][2:]}
        for name in model.free_names
    ]
    return concatenate_points([origin, *copies])
