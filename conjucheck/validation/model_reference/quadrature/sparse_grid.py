"""The trapezoidal rule on a regular grid, restricted to the nodes that matter.

For a smooth integrand that decays, the rule converges geometrically as the step shrinks (Trefethen
and Weideman 2014). Its difference from the rules on its subgrids is therefore an ample error bound.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy import special

from conjucheck.backends.density import UnconstrainedDensity
from conjucheck.validation.model_reference.quadrature.frame import Frame

_INDEX_BITS = 21
_INITIAL_RADIUS = 4
# A node is extended if its density, times its squared standardised values, exceeds this.
MIN_LOG_CONTRIBUTION = -28.0
# The grid ends at these limits even if a moment has not converged.
_MIN_LOG_DENSITY, _MAX_POSITION = -200.0, 64.0


class BudgetError(Exception):
    """The grid needs more nodes than its budget allows."""


class SparseGrid:
    """Nodes at integer multiples `indices` of `steps`, for one value of the discrete variables.

    `standardise` maps vectors to the quantities whose first two moments must converge. Densities
    are per unit volume of the frame's positions, relative to exp(`log_scale`).
    """

    def __init__(
        self,
        density: UnconstrainedDensity,
        frame: Frame,
        modes: np.ndarray,
        standardise: Callable[[np.ndarray], np.ndarray],
        log_scale: float,
    ) -> None:
        self.frame, self._density = frame, density
        self._standardise, self._log_scale = standardise, log_scale
        dimension = len(frame.columns)
        self.steps, self.min_log_contribution = np.ones(dimension), MIN_LOG_CONTRIBUTION
        self._limits = _MAX_POSITION * np.array([len(m.centres) for m in frame.axis_maps])
        box = np.array([*product(range(-_INITIAL_RADIUS, _INITIAL_RADIUS + 1), repeat=dimension)])
        centres = np.rint(frame.compute_positions(modes)).astype(np.int64)
        self.indices = np.unique((centres[:, None] + box).reshape(-1, dimension), axis=0)
        self.vectors, self.log_densities, self.features = self._evaluate_nodes(self.indices)

    def _evaluate_nodes(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        vectors, log_determinants = self.frame.compute_vectors(indices * self.steps)
        values = self._density.compute_unconstrained_density(vectors) + log_determinants
        features = np.clip(np.nan_to_num(self._standardise(vectors)), -1e140, 1e140)
        return vectors, values - self._log_scale, features

    @property
    def weights(self) -> np.ndarray:
        return np.exp(self.log_densities) * self.steps.prod()

    def _classify_nodes(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the nodes that contribute, and of those at the limits of the grid."""
        log_densities = self.log_densities[rows]
        contributions = log_densities + np.log1p((self.features[rows] ** 2).sum(axis=1))
        is_beyond = (np.abs(self.indices[rows] * self.steps) >= self._limits).any(axis=1)
        return contributions > self.min_log_contribution, is_beyond | (
            log_densities < _MIN_LOG_DENSITY
        )

    @property
    def is_truncated(self) -> np.ndarray:
        """A mask of the nodes that would be extended, but for the limits."""
        return np.logical_and(*self._classify_nodes(slice(None)))

    def prune_tails(self, min_log_contribution: float) -> None:
        """Raise the threshold for a node to matter, and drop the nodes below it."""
        self.min_log_contribution = min_log_contribution
        rows = self._classify_nodes(slice(None))[0]
        self.indices, self.vectors = self.indices[rows], self.vectors[rows]
        self.log_densities, self.features = self.log_densities[rows], self.features[rows]

    def extend_nodes(self, max_count: int) -> None:
        """Add neighbours until every node on the surface is negligible."""
        dimension, start = len(self.steps), 0
        offsets = np.vstack([np.eye(dimension, dtype=np.int64), -np.eye(dimension, dtype=np.int64)])
        keys = np.sort(encode_indices(self.indices))
        while start < len(self.indices):
            contributes, is_at_limit = self._classify_nodes(slice(start, None))
            candidates = self.indices[start:][contributes & ~is_at_limit, None] + offsets
            if dimension == 1:  # each batch has a fixed cost, so a line grows by several nodes
                candidates = candidates[..., None, :] + np.arange(-3, 4)[:, None]
            candidates = candidates.reshape(-1, dimension)
            new_keys, rows = np.unique(encode_indices(candidates), return_index=True)
            locations = np.searchsorted(keys, new_keys)
            is_new = keys[np.minimum(locations, len(keys) - 1)] != new_keys
            keys = np.insert(keys, locations[is_new], new_keys[is_new])
            start, indices = len(self.indices), candidates[rows[is_new]]
            if len(keys) > max_count:
                raise BudgetError
            if len(indices):
                old_arrays = (self.indices, self.vectors, self.log_densities, self.features)
                self.indices, self.vectors, self.log_densities, self.features = map(
                    np.concatenate,
                    zip(old_arrays, (indices, *self._evaluate_nodes(indices)), strict=True),
                )

    def halve_steps(self, axes: np.ndarray) -> None:
        """Halve the steps where the mask `axes` is true. `extend_nodes` then fills the gaps."""
        self.steps, self.indices = self.steps / (1 + axes), self.indices * (1 + axes)

    def compute_parities(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each non-empty set of axes as a mask, and each node's sign for that set.

        The sum of an integrand with these signs is its difference from the rule on a subgrid.
        """
        axis_sets = np.array([*product((0, 1), repeat=len(self.steps))][1:])
        return axis_sets > 0, 1 - 2 * (axis_sets @ self.indices.T % 2).astype(np.int8)

    def find_nodes(self, indices: np.ndarray) -> np.ndarray:
        """Return the row of each of `indices`, or -1 if it is not a node."""
        keys, queries = encode_indices(self.indices), encode_indices(indices)
        order = np.argsort(keys)
        rows = order[np.minimum(np.searchsorted(keys, queries, sorter=order), len(keys) - 1)]
        return np.where(keys[rows] == queries, rows, -1)

    def sample_vectors(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw from the cells by their weights, then correct the draws by Metropolis steps."""
        probabilities = special.softmax(self.log_densities)
        vectors, log_ratios = np.empty((count, len(self.frame.centre))), np.full(count, -np.inf)
        for _ in range(12):
            rows = rng.choice(len(probabilities), count, p=probabilities)
            offsets = rng.uniform(-0.5, 0.5, (count, len(self.steps)))
            proposals, log_densities, _ = self._evaluate_nodes(self.indices[rows] + offsets)
            proposal_ratios = log_densities - self.log_densities[rows]
            is_accepted = proposal_ratios + rng.exponential(size=count) >= log_ratios
            vectors[is_accepted] = proposals[is_accepted]
            log_ratios[is_accepted] = proposal_ratios[is_accepted]
        return vectors


def encode_indices(indices: np.ndarray) -> np.ndarray:
    """Return one integer for each row, which orders the rows lexicographically."""
    shifts = _INDEX_BITS * np.arange(indices.shape[1])[::-1]
    return ((indices + 2 ** (_INDEX_BITS - 1)) << shifts).sum(axis=1)
