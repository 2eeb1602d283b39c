"""The values of the other variables at which a conditional is tested."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from conjucheck.backends.density import JointDensity, Points
from conjucheck.backends.points import count_points, select_points
from conjucheck.errors import InputError
from conjucheck.validation.claims.interior import move_to_interior
from conjucheck.validation.conditional_claims.conditional import Conditional, get_state

_MAX_DISCRETE_VALUE_COUNT = 32
_MAX_SWEPT_SELECTION_COUNT = 64


def generate_states(
    density: JointDensity, conditionals: Sequence[Conditional], count: int, rng: np.random.Generator
) -> list[Points]:
    """Return `count` states: probe points of the model, and Gibbs sweeps from such points.

    A missing term has most effect at probe points, which fit the data poorly. The sweeps reach the
    states that the sampler visits, and they mix the labels of a discrete variable.
    """
    probe_points = density.require_finite_points(rng, 4 * count)
    probe_points = select_points(
        probe_points, np.isfinite(density.compute_log_density(probe_points)[0])
    )
    states = []
    for index in range(count):
        # Index from the end, because the first point is the initial point, which is symmetric.
        state = select_points(probe_points, [-1 - index % count_points(probe_points)])
        for conditional in conditionals:
            is_discrete = conditional.shapes.keys() <= set(density.discrete_names)
            is_cheap = len(conditional.selections) <= _MAX_SWEPT_SELECTION_COUNT or index < 4
            if (index % 2 or is_discrete) and is_cheap and not conditional.replaced_names:
                proposal = _draw_proposal(conditional, state, rng)
                if np.isfinite(density.compute_log_density(proposal)[0]).all():
                    state = proposal
        states.append(state)
    return states + _vary_discrete_variables(density, states[0], rng)


def _draw_proposal(conditional: Conditional, state: Points, rng: np.random.Generator) -> Points:
    if not conditional.is_draw and conditional.selections == [None]:
        part = next(conditional.generate_parts(get_state(state), None))
        if part.selection is None and part.block is not None:
            return state | move_to_interior(part.block.sample(1, rng), part.block, rng)
    # The test of a function that draws reports its exceptions, with the seed.
    with suppress(Exception if conditional.is_draw else InputError):
        values = conditional.update_state(get_state(state), rng)
        return {name: np.asarray(value, dtype=float)[None] for name, value in values.items()}
    return state


def _vary_discrete_variables(
    density: JointDensity, state: Points, rng: np.random.Generator
) -> list[Points]:
    """Return copies of `state` in which each discrete variable takes each of its prior values."""
    states = []
    for name in sorted(density.discrete_names):
        values = np.unique(density.generate_probes(rng).points[name])
        values = rng.permutation(values)[:_MAX_DISCRETE_VALUE_COUNT]
        entries = np.arange(state[name].size).reshape(state[name].shape)
        # Entries take different values, since a conditional may depend on their pattern.
        offsets = rng.permuted(entries.ravel()).reshape(entries.shape)
        states += [
            state | {name: np.roll(values, k)[offsets % len(values)]} for k in range(len(values))
        ]
    return [
        candidate
        for candidate in states
        if np.isfinite(density.compute_log_density(candidate)[0]).all()
    ]
