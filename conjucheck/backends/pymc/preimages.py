"""The search for all values of the free variables that give a value of some Deterministics."""

from dataclasses import replace

import numpy as np

from conjucheck.backends.pymc.batch_evaluation import flatten_rows
from conjucheck.backends.pymc.deterministic_map import DeterministicMap, FixedValues
from conjucheck.backends.pymc.newton import Solutions

MAX_BRANCH_COUNT = 8
_BRANCH_PROBE_COUNT = 6
_MAX_CACHED_VALUES = 2**15
_MAX_CACHED_DISTANCE = 15  # beyond this distance, a transform may be saturated
_UNIT_SCALE_STARTS = (1.0, 0.1, 3.0)
_ROOT_TOLERANCE = 1e-5


class TooManyBranchesError(Exception):
    """More than `MAX_BRANCH_COUNT` values have the same image, as under a periodic map."""


class PreimageFinder:
    """Newton's method from one start on each branch of a map, such as x > 0 and x < 0 for x^2.

    With a single branch, it starts from the cached point whose image is nearest to the target.
    """

    def __init__(self, mapping: DeterministicMap) -> None:
        self._map, self._starts = mapping, [mapping.start]
        self._cached_points = np.empty((0, 2 * mapping.start.size))

    def initialise_starts(
        self, vectors: np.ndarray, fixed_values: FixedValues, is_in_support: np.ndarray
    ) -> None:
        """Cache starting points and detect branches, from the model's probe points in `vectors`."""
        # The derivative can vanish at the initial point, as for 1 / x under a heavy-tailed prior.
        is_unit = np.arange(len(vectors)) < len(_UNIT_SCALE_STARTS)
        candidates = np.where(
            is_unit[:, None], np.resize(_UNIT_SCALE_STARTS, (len(vectors), 1)), vectors
        )
        images = self._map.compute_images(candidates, fixed_values)
        # From outside the support, a pole can separate a start from the root, and the system then
        # appears to have none. Such starts are used only if there are no others.
        is_usable = is_in_support & ~is_unit
        is_usable[is_unit] = self._test_support(candidates[is_unit], fixed_values)
        # Where an image is this small, its derivative underflows.
        is_usable &= ((images == 0) | (np.abs(images) > 1e-100)).all(axis=1)
        is_cached = is_usable if is_usable.any() else is_unit
        self._cache_points(candidates[is_cached], images[is_cached])
        indices = np.linspace(0, len(vectors) - 1, _BRANCH_PROBE_COUNT).astype(int)
        self._find_branches(
            np.vstack([vectors[indices], -vectors[indices]]),
            [values[np.tile(indices, 2)] for values in fixed_values],
        )
        can_replace_start = len(self._starts) == 1 and is_usable.any() and self._cached_points.size
        if can_replace_start and not self._test_support(self._starts[0][None], fixed_values)[0]:
            self._starts = [self._cached_points[0, : self._map.start.size].copy()]

    def _test_support(self, vectors: np.ndarray, fixed_values: FixedValues) -> np.ndarray:
        """Return which `vectors` have a finite density, at the first rows of `fixed_values`."""
        row_values = [values[: len(vectors)] for values in fixed_values]
        return np.isfinite(self._map.compute_log_density(vectors, row_values)[0])

    def _find_branches(self, vectors: np.ndarray, fixed_values: FixedValues) -> None:
        """Add a start for each vector whose image Newton's method maps back to a different one."""
        mapping, targets = self._map, self._map.compute_images(vectors, fixed_values)
        initial_jacobians = mapping.compute_jacobians(
            mapping.start[None], [v[:1] for v in fixed_values]
        )
        if not np.isfinite(initial_jacobians.log_determinants[0]):
            self._starts = [np.ones_like(mapping.start)]
        is_unresolved = np.isfinite(
            mapping.compute_jacobians(vectors, fixed_values).log_determinants
        )
        for start in self._starts:  # the loop body appends to this list
            roots = mapping.solve_preimages(start, targets, fixed_values).roots
            # A saturated map, such as a sigmoid far from zero, is constant within a single branch.
            midpoint_images = mapping.compute_images((vectors + roots) / 2, fixed_values)
            is_unresolved &= ~np.isclose(midpoint_images, targets, 1e-9, 0).all(axis=1)
            is_unresolved &= ~self._test_equality(roots, vectors, fixed_values)
            is_new_branch = is_unresolved & np.isfinite(roots).all(axis=1)
            if is_new_branch.any():
                is_new_branch &= np.isfinite(mapping.compute_log_density(vectors, fixed_values)[0])
            if not is_new_branch.any():
                return
            if len(self._starts) == MAX_BRANCH_COUNT:
                raise TooManyBranchesError
            self._starts.append(vectors[is_new_branch.argmax()])
            is_unresolved[is_new_branch.argmax()] = False

    def _test_equality(
        self, first_vectors: np.ndarray, second_vectors: np.ndarray, fixed_values: FixedValues
    ) -> np.ndarray:
        """Return which rows are equal on either scale, because a circular transform is periodic."""
        first_natural, second_natural = (
            np.hstack([*map(flatten_rows, self._map.build_points(vectors, fixed_values).values())])
            for vectors in (first_vectors, second_vectors)
        )
        tolerance = _ROOT_TOLERANCE * self._map.is_transformed
        is_close = np.isclose(first_vectors, second_vectors, _ROOT_TOLERANCE, tolerance).all(axis=1)
        return is_close | np.isclose(first_natural, second_natural, _ROOT_TOLERANCE, 0).all(axis=1)

    def _cache_points(self, vectors: np.ndarray, images: np.ndarray) -> None:
        distances = np.fmin(np.abs(vectors), np.abs(vectors - self._map.start))
        is_saturated = (self._map.is_transformed & (distances > _MAX_CACHED_DISTANCE)).any(axis=1)
        pairs = np.hstack([vectors, images])[~is_saturated]
        pairs = np.vstack([self._cached_points, pairs[(np.abs(pairs) < 1e100).all(axis=1)]])
        self._cached_points = pairs[:: 1 + pairs.size // _MAX_CACHED_VALUES]

    def _find_nearest_starts(self, targets: np.ndarray) -> np.ndarray:
        vectors, images = np.hsplit(self._cached_points, 2)
        scales = np.maximum(np.quantile(np.abs(images), 0.1, axis=0), 1e-100)
        images, targets = np.arcsinh(images / scales), np.nan_to_num(np.arcsinh(targets / scales))
        return vectors[((images**2).sum(axis=1) - 2 * targets @ images.T).argmin(axis=1)]

    def find_preimages(self, targets: np.ndarray, fixed_values: FixedValues) -> list[Solutions]:
        """Return the solutions on each branch. A duplicate solution is marked as having no root."""
        if len(self._starts) == 1 and len(self._cached_points):
            solutions = self._map.solve_preimages(
                self._find_nearest_starts(targets), targets, fixed_values
            )
            self._retry_failures(solutions, targets, fixed_values)
            self._cache_points(solutions.roots, targets)
            return [solutions]
        branches: list[Solutions] = []
        for start in self._starts:
            solutions = self._map.solve_preimages(start, targets, fixed_values)
            for previous_branch in branches:
                is_duplicate = self._test_equality(
                    solutions.roots, previous_branch.roots, fixed_values
                )
                solutions = replace(
                    solutions,
                    iterates=np.where(is_duplicate[:, None], np.nan, solutions.iterates),
                    is_solved=solutions.is_solved & ~is_duplicate,
                    is_rootless=solutions.is_rootless | is_duplicate[:, None],
                )
            branches.append(solutions)
        return branches

    def _retry_failures(
        self, solutions: Solutions, targets: np.ndarray, fixed_values: FixedValues
    ) -> None:
        """Solve the unsolved systems from other starts, and update `solutions` in place.

        A pole, such as that of 1 / x, can lie between the first start and the root.
        """
        (initial_start,), is_transformed = self._starts, self._map.is_transformed
        signs = [] if is_transformed.all() or not self._map.is_elementwise else [1.0, -1.0]
        for start in (
            initial_start,
            *(np.where(is_transformed, initial_start, sign) for sign in signs),
        ):
            is_proven_rootless = solutions.is_rootless.any(axis=1) & (not signs)
            rows = np.flatnonzero(~solutions.is_solved & ~is_proven_rootless)
            if not rows.size:
                return
            retry_solutions = self._map.solve_preimages(
                start, targets[rows], [values[rows] for values in fixed_values]
            )
            solutions.iterates[rows[retry_solutions.is_solved]] = retry_solutions.iterates[
                retry_solutions.is_solved
            ]
            solutions.is_solved[rows] = retry_solutions.is_solved
            solutions.is_rootless[rows] = retry_solutions.is_rootless & (
                solutions.is_rootless[rows] | (not signs)
            )
