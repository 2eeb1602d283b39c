"""Whether a quadrature rule accounts for the regions that draws have reached."""

from dataclasses import dataclass

import numpy as np

from conjucheck.validation.model_reference.mode_search import find_new_modes
from conjucheck.validation.model_reference.quadrature.components import NEGLIGIBLE_LOG_MASS
from conjucheck.validation.model_reference.quadrature.integration import Quadrature

# A point may lie in another mode if its log density exceeds that of the nearest node by this much.
_MAX_NODE_EXCESS = 1.5
_MAX_START_COUNT = 16
# A point off the grid shows that the grid is incomplete, unless its log density is this far down.
_TYPICAL_LOG_RANGE = 8.0


@dataclass(frozen=True)
class Coverage:
    new_starts: np.ndarray  # vectors that lead to mass which the rule omits
    is_incomplete: bool  # whether a point of typical density lies off the grid


def measure_coverage(quadrature: Quadrature, vectors: np.ndarray) -> Coverage:
    density = quadrature.density
    vectors = vectors[np.isfinite(vectors).all(axis=1)]
    log_densities = density.base.compute_unconstrained_density(vectors)
    vectors, log_densities = (x[np.isfinite(log_densities)] for x in (vectors, log_densities))
    is_typical = log_densities > quadrature.weights @ quadrature.log_densities - _TYPICAL_LOG_RANGE
    if not quadrature.grids:
        lower, upper = quadrature.vectors.min(axis=0), quadrature.vectors.max(axis=0)
        is_omitted = ((vectors < lower) | (vectors > upper)).any(axis=1) & is_typical
        return Coverage(vectors[is_omitted], bool(is_omitted.any()))
    bounded_vectors = density.convert_from_base(vectors)
    is_within_bounds = np.isfinite(bounded_vectors).all(axis=1)
    log_densities += density.convert_to_base(bounded_vectors)[1]
    excesses = np.full(len(vectors), np.inf)
    for grid in quadrature.grids:
        rows = (vectors == grid.frame.centre)[:, density.is_discrete].all(axis=1) & is_within_bounds
        if not rows.any():
            continue
        positions = np.clip(
            grid.frame.compute_positions(bounded_vectors[rows]) / grid.steps, -1e6, 1e6
        )
        nodes = grid.find_nodes(np.rint(positions).astype(np.int64))
        node_densities = density.compute_unconstrained_density(grid.vectors[nodes])
        excesses[rows] = np.where(nodes < 0, np.inf, log_densities[rows] - node_densities)
    is_omitted = (excesses == np.inf) & is_typical
    rows = np.flatnonzero(excesses > _MAX_NODE_EXCESS)
    rows = rows[:: 1 + len(rows) // _MAX_START_COUNT]
    modes = find_new_modes(density, bounded_vectors[rows], quadrature.modes, _MAX_START_COUNT)
    level = quadrature.modes[0].log_mass - NEGLIGIBLE_LOG_MASS / 2
    new_modes = np.array([m.mode for m in modes if m.log_mass > level]).reshape(
        -1, vectors.shape[1]
    )
    starts = np.vstack(
        [density.convert_to_base(new_modes)[0], vectors[is_omitted][:_MAX_START_COUNT]]
    )
    return Coverage(starts, bool(is_omitted.any()))
