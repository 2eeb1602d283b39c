"""A model's density after a change of variables from some free variables to Deterministics."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from pytensor.gradient import NullTypeGradError

from conjucheck.backends.density import Points
from conjucheck.backends.model_probes import ModelProbes
from conjucheck.backends.pymc.batch_evaluation import flatten_rows
from conjucheck.backends.pymc.deterministic_map import DeterministicMap, FixedValues
from conjucheck.backends.pymc.joint_density import PyMCDensity
from conjucheck.backends.pymc.newton import Solutions
from conjucheck.backends.pymc.preimages import PreimageFinder, TooManyBranchesError
from conjucheck.errors import InputError

_MAX_UNKNOWN_SIZE = 5000
_MAX_CHUNK_VALUES = 2**22
_ROOT_RELATIVE_TOLERANCE = 1e-13
_TYPICAL_STEP_COUNT = 30


class ReparameterisedDensity:
    """log p(theta, y), where Deterministics replace some of the free variables in theta.

    Newton's method solves for the free variables at each point, and the density includes the
    Jacobian of the change of variables. Where it fails to converge, the density is NaN (unknown),
    not zero. The densities of several preimages of one point, such as x and -x for x^2, are summed.

    The search runs on the unconstrained scale, which spans many orders of magnitude in few steps.
    The density is evaluated on the natural scale, because a transform loses precision near its
    bounds.
    """

    def __init__(
        self, base: PyMCDensity, coordinates: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> None:
        """`coordinates` gives the flat indices of each claimed variable's independent entries."""
        self.base, self.observation_count = base, base.observation_count
        self.names = tuple(coordinates)
        self._fixed_names = [name for name in base.names if name in coordinates]
        self._unknown_names = [name for name in base.names if name not in coordinates]
        self._deterministic_entries = {
            n: entries for n, entries in coordinates.items() if n not in base.names
        }
        claimed_size = sum(len(entries) for entries in self._deterministic_entries.values())
        unknown_size = sum(base.initial_values[name].size for name in self._unknown_names)
        if base.discrete_names & set(self._unknown_names):
            raise self._build_error("a Deterministic cannot replace a discrete variable")
        if claimed_size != unknown_size:
            raise self._build_error(
                f"the claim has dimension {claimed_size}, and those variables have "
                f"dimension {unknown_size}"
            )
        if claimed_size > _MAX_UNKNOWN_SIZE:
            raise InputError(
                f"The claimed Deterministics replace {claimed_size:,} parameters; the limit is "
                f"{_MAX_UNKNOWN_SIZE:,}. Give the claim for the free variables."
            )
        try:
            with np.errstate(all="ignore"):
                self._build_maps(rng)
        except NullTypeGradError, NotImplementedError:
            raise self._build_error("the map between them has no gradient") from None
        except TooManyBranchesError:
            raise self._build_error("many of their values map to the same claimed value") from None

    def _build_maps(self, rng: np.random.Generator) -> None:
        base, unknown_names = self.base, self._unknown_names
        transformed_names = [
            n for n in unknown_names if base.model.rvs_to_transforms[base.model[n]] is not None
        ]
        manifold_names = [
            name
            for name in transformed_names
            if base.initial_values[name].shape != base.shapes[name]
        ]
        self._natural_map = search_map = DeterministicMap(
            base, unknown_names, manifold_names, self._deterministic_entries
        )
        if transformed_names != manifold_names and not search_map.is_affine:
            search_map = DeterministicMap(
                base, unknown_names, transformed_names, self._deterministic_entries
            )
        self._search_map, self._finder = search_map, PreimageFinder(search_map)
        if not search_map.is_affine:
            probes = base.generate_probes(rng).points
            self._finder.initialise_starts(
                search_map.build_vectors(probes),
                [probes[name] for name in self._fixed_names],
                np.isfinite(base.compute_log_density(probes)[0]),
            )
        value_count = search_map.start.size * (1 + search_map.pass_count)
        self._chunk_size = max(1, _MAX_CHUNK_VALUES // value_count)
        step_count = 3 if search_map.is_affine else _TYPICAL_STEP_COUNT
        self.point_cost = base.point_cost + step_count * search_map.step_cost

    def _build_error(self, reason: str) -> InputError:
        claimed_names = ", ".join(map(repr, self._deterministic_entries))
        unknown_names = ", ".join(map(repr, self._unknown_names)) or "none"
        return InputError(
            f"The claim for {claimed_names} must determine the free variables that have no claim "
            f"({unknown_names}), one to one, but {reason}."
        )

    def _split_points(self, points: Points) -> tuple[np.ndarray, FixedValues]:
        targets = [
            flatten_rows(points[name])[:, indices]
            for name, indices in self._deterministic_entries.items()
        ]
        return np.hstack(targets), [np.asarray(points[name]) for name in self._fixed_names]

    def compute_log_density(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        point_count = len(next(iter(points.values())))
        values, magnitudes = np.full(point_count, -np.inf), np.zeros(point_count)
        for start in range(0, point_count, self._chunk_size):
            rows = slice(start, start + self._chunk_size)
            targets, fixed_values = self._split_points(
                {name: points[name][rows] for name in self.names}
            )
            with np.errstate(all="ignore"):
                for solutions in self._finder.find_preimages(targets, fixed_values):
                    branch_values, branch_magnitudes = self._evaluate_branch(
                        solutions, targets, fixed_values
                    )
                    magnitudes[rows] = np.where(
                        branch_values > values[rows], branch_magnitudes, magnitudes[rows]
                    )
                    values[rows] = np.logaddexp(branch_values, values[rows])
        return values, magnitudes

    def _evaluate_branch(
        self, solutions: Solutions, targets: np.ndarray, fixed_values: FixedValues
    ) -> tuple[np.ndarray, np.ndarray]:
        is_rootless = solutions.is_rootless.any(axis=1)
        values, magnitudes = np.where(is_rootless, -np.inf, np.nan), np.zeros(len(targets))
        rows = np.flatnonzero(~is_rootless & np.isfinite(solutions.iterates).all(axis=1))
        roots, fixed_values = solutions.roots[rows], [stack[rows] for stack in fixed_values]
        if self._search_map is not self._natural_map:
            points = self._search_map.build_points(solutions.iterates[rows], fixed_values)
            starts = self._natural_map.build_vectors(points)
            roots = self._natural_map.solve_preimages(starts, targets[rows], fixed_values).roots
        is_solved = np.isfinite(roots).all(axis=1)
        rows, roots, fixed_values = (
            rows[is_solved],
            roots[is_solved],
            [stack[is_solved] for stack in fixed_values],
        )
        values[rows], magnitudes[rows] = self._natural_map.compute_log_density(roots, fixed_values)
        # A root can have fewer significant digits than its target, as x does for 1 - x = 1e-15.
        errors = np.abs(self._natural_map.compute_images(roots, fixed_values) - targets[rows])
        is_inexact = (errors > _ROOT_RELATIVE_TOLERANCE * np.abs(targets[rows])).any(axis=1)
        if is_inexact.any():
            perturbed_roots = np.nextafter(roots[is_inexact], 0)
            perturbed_values, _ = self._natural_map.compute_log_density(
                perturbed_roots, [s[is_inexact] for s in fixed_values]
            )
            change = np.nan_to_num(np.abs(perturbed_values - values[rows[is_inexact]]), posinf=0)
            magnitudes[rows[is_inexact]] += change / np.finfo(float).eps / 4
        return values, magnitudes

    def generate_probes(self, rng: np.random.Generator) -> ModelProbes:
        probes = self.base.generate_probes(rng)
        points = self.base.evaluate_deterministics(self.names, probes.points)
        constrained_names = probes.constrained_names.intersection(self._fixed_names)
        return replace(probes, points=points, constrained_names=constrained_names)

    def find_excluded_entries(self, point: Points, name: str) -> np.ndarray:
        """Return which entries of `name`, at a single point, the model cannot produce."""
        is_excluded = np.zeros(point[name].shape[1:], dtype=bool)
        if name in self._deterministic_entries:
            with np.errstate(all="ignore"):
                branches = self._finder.find_preimages(*self._split_points(point))
            is_rootless = np.all([solutions.is_rootless[0] for solutions in branches], axis=0)
            end_indices = np.cumsum(
                [len(entries) for entries in self._deterministic_entries.values()]
            )
            parts = dict(
                zip(
                    self._deterministic_entries,
                    np.split(is_rootless, end_indices[:-1]),
                    strict=True,
                )
            )
            is_excluded.flat[self._deterministic_entries[name]] = parts[name]
        return is_excluded

    def generate_probe_points(
        self, count: int, seed: int | np.random.Generator
    ) -> dict[str, np.ndarray]:
        return self.base.generate_probe_points(count, seed, self.names)

    def build_non_finite_error(self) -> InputError:
        if np.isfinite(
            self.base.compute_log_density(self.base.generate_probe_points(8, 0))[0]
        ).any():
            return self._build_error("the map between them cannot be inverted")
        return self.base.build_non_finite_error()
