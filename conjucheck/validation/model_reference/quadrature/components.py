"""The values of the discrete variables that have posterior mass, and the modes at each."""

from collections import defaultdict
from math import prod

import numpy as np

from conjucheck.backends.density import UnconstrainedDensity
from conjucheck.backends.optimisation import LaplaceApproximation
from conjucheck.validation.model_reference.mode_search import (
    find_new_modes,
    scan_axes,
    scan_rays,
    select_starts,
)
from conjucheck.validation.model_reference.quadrature.sparse_grid import BudgetError

MAX_ENUMERATED_COUNT = 2**18
MAX_COMPONENT_COUNT = 1024  # with continuous parameters
MAX_MODE_COUNT = 64  # of one component
# A mode is omitted if its Laplace mass is smaller than the largest by more than this.
NEGLIGIBLE_LOG_MASS = 40.0
_START_COUNT, _MIN_START_COUNT = 24, 2
_CANDIDATE_BUDGET = 8192
_SCAN_ROUND_COUNT = 6


def enumerate_values(lower: np.ndarray, upper: np.ndarray, limit: int) -> np.ndarray:
    """Return every integer vector between `lower` and `upper`, as rows."""
    sizes = [int(size) for size in upper - lower + 1]
    if prod(sizes) > limit:
        raise BudgetError
    return lower + np.indices(sizes).reshape(len(sizes), prod(sizes)).T


def find_modes(
    density: UnconstrainedDensity,
    candidates: np.ndarray,
    draws: np.ndarray,
    rng: np.random.Generator,
) -> list[LaplaceApproximation]:
    """Return the material modes for every value of the discrete variables, heaviest first.

    Each of `draws` is a start, and so are some of `candidates`.
    """
    is_discrete = density.is_discrete
    modes: list[LaplaceApproximation] = []
    lower, upper = _find_initial_box(density, np.vstack([candidates, draws]))
    searched_values: set[tuple[float, ...]] = set()
    while True:
        values = enumerate_values(lower, upper, MAX_COMPONENT_COUNT)
        values = values[[tuple(row) not in searched_values for row in values.tolist()]]
        searched_values |= set(map(tuple, values.tolist()))
        # The best modes so far are usually near those at neighbouring values.
        pool = np.vstack([*(mode.mode for mode in modes[:4]), candidates])
        starts = np.vstack([draws, *_select_component_starts(density, values, pool, rng)])
        modes += find_new_modes(density, starts, modes, 4 * MAX_COMPONENT_COUNT)
        modes, draws = _select_material_modes(modes), draws[:0]
        if not modes:
            raise BudgetError
        material_values = np.array([mode.mode[is_discrete] for mode in modes])
        if (box := _extend_box(lower, upper, material_values)) is None:
            break
        lower, upper = box
    new_modes = modes[:2]
    for round_index in range(_SCAN_ROUND_COUNT):
        starts = np.vstack([scan_axes(density, mode, MAX_MODE_COUNT) for mode in new_modes[:8]])
        if round_index < 2 and (~is_discrete).sum() > 1:
            starts = np.vstack([starts, scan_rays(density, new_modes[0], _START_COUNT, rng)])
        found_modes = find_new_modes(density, starts, modes, 2 * MAX_MODE_COUNT)
        modes = _select_material_modes(modes + found_modes)
        if not (new_modes := [m for m in modes if any(m is other for other in found_modes)]):
            break
    return modes


def enumerate_support(density: UnconstrainedDensity, candidates: np.ndarray) -> np.ndarray:
    """Return the vectors of a discrete model that have material mass."""
    lower, upper = _find_initial_box(density, candidates)
    while True:
        vectors = enumerate_values(lower, upper, MAX_ENUMERATED_COUNT)
        values = np.nan_to_num(density.compute_unconstrained_density(vectors), nan=-np.inf)
        vectors = vectors[values > values.max() - NEGLIGIBLE_LOG_MASS]
        # An extension is needed only if the density is positive beyond a face of the box.
        is_open = np.zeros((2, len(lower)), dtype=bool)
        for side, bounds in enumerate((lower, upper)):
            rows, columns = np.nonzero(vectors == bounds)
            rows, columns = (x[:: 1 + len(x) // _CANDIDATE_BUDGET] for x in (rows, columns))
            steps = np.full(len(rows), 2.0 * side - 1)
            is_finite = np.isfinite(density.compute_shifted_density(vectors, rows, columns, steps))
            is_open[side, columns[is_finite]] = True
        if not is_open.any():
            return vectors
        widths = upper - lower + 1
        lower, upper = lower - widths * is_open[0], upper + widths * is_open[1]


def _find_initial_box(
    density: UnconstrainedDensity, vectors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    values = np.round(vectors[:, density.is_discrete])
    if values.size:
        values = values[np.isfinite(density.compute_unconstrained_density(vectors))]
    if not len(values):
        raise BudgetError
    return values.min(axis=0), values.max(axis=0)


def _extend_box(
    lower: np.ndarray, upper: np.ndarray, material_values: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Extend each face that has a material value on it."""
    margins = np.ceil((upper - lower + 1) / 4)
    touches_lower, touches_upper = ((material_values == x).any(axis=0) for x in (lower, upper))
    if not (touches_lower | touches_upper).any():
        return None
    return lower - margins * touches_lower, upper + margins * touches_upper


def _select_component_starts(
    density: UnconstrainedDensity, values: np.ndarray, pool: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    start_count = max(_MIN_START_COUNT, 2 * _START_COUNT // (1 + len(values)))
    pool_size = max(16, _CANDIDATE_BUDGET // len(values))
    starts = []
    for row in values:
        candidates = np.vstack([pool[:5], rng.permutation(pool[5:])[:pool_size]])
        candidates[:, density.is_discrete] = row
        starts.append(select_starts(density, candidates, start_count, rng))
    return starts


def _select_material_modes(modes: list[LaplaceApproximation]) -> list[LaplaceApproximation]:
    modes = sorted((m for m in modes if np.isfinite(m.log_mass)), key=lambda mode: -mode.log_mass)
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass - NEGLIGIBLE_LOG_MASS]


def group_modes(
    modes: list[LaplaceApproximation], is_discrete: np.ndarray
) -> list[list[LaplaceApproximation]]:
    """Group `modes` by their discrete values, keeping their order."""
    groups = defaultdict(list)
    for mode in modes:
        groups[tuple(mode.mode[is_discrete])].append(mode)
    if max(map(len, groups.values())) > MAX_MODE_COUNT:
        raise BudgetError
    return list(groups.values())
