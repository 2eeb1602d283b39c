"""A density as a function of some of its variables, with the others fixed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from conjucheck.backends.density import Density, Points
from conjucheck.backends.model_probes import ModelProbes
from conjucheck.backends.points import complete_points, select_points
from conjucheck.validation.claims.factors import CONDITIONAL_COST


@dataclass(frozen=True)
class ConditionalDensity:
    """`joint` as a function of `names` at `fixed_point`, minus the optional `excluded_term`."""

    joint: Density
    names: Sequence[str]
    fixed_point: Points
    excluded_term: Callable[[Points], np.ndarray] | None = None

    @property
    def observation_count(self) -> int:
        return self.joint.observation_count

    @property
    def point_cost(self) -> int:
        return self.joint.point_cost + (0 if self.excluded_term is None else CONDITIONAL_COST)

    def generate_probes(self, rng: np.random.Generator) -> ModelProbes:
        return self.joint.generate_probes(rng).select_variables(self.names)

    def find_excluded_entries(self, point: Points, name: str) -> np.ndarray:
        return self.joint.find_excluded_entries(complete_points(point, self.fixed_point), name)

    def compute_log_density(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        points = complete_points(points, self.fixed_point)
        values, magnitudes = self.joint.compute_log_density(points)
        rows = np.flatnonzero(np.isfinite(values))
        if self.excluded_term is not None and rows.size:
            values[rows] -= self.excluded_term(select_points(points, rows))
        return values, magnitudes

    def __call__(self, points: Points) -> np.ndarray:
        return self.compute_log_density(points)[0]

    def generate_probe_points(self, count: int, seed: np.random.Generator) -> Points:
        points = self.joint.generate_probe_points(count, seed)
        return {name: points[name] for name in self.names}


@dataclass(frozen=True)
class EntryDensity:
    """`joint` as a function of some entries, which form one variable named `label`.

    `entries` gives the flat indices in each variable, in the order of the values of `shape`.
    """

    joint: Density
    entries: Mapping[str, np.ndarray]
    fixed_point: Points
    label: str
    shape: tuple[int, ...]

    @property
    def observation_count(self) -> int:
        return self.joint.observation_count

    @property
    def point_cost(self) -> int:
        return self.joint.point_cost

    def select_entries(self, points: Mapping[str, np.ndarray]) -> Points:
        parts = [
            points[name].reshape(len(points[name]), -1)[:, indices]
            for name, indices in self.entries.items()
        ]
        return {self.label: np.hstack(parts).reshape(-1, *self.shape)}

    def expand_points(self, points: Points) -> Points:
        """Return the values of every variable, with the entries taken from `points`."""
        count = len(points[self.label])
        expanded_points = select_points(self.fixed_point, np.zeros(count, dtype=int))
        values = points[self.label].reshape(count, prod(self.shape))
        for name, indices in self.entries.items():
            array = expanded_points[name] = expanded_points[name].astype(float, order="C")
            array.reshape(count, self.fixed_point[name].size)[:, indices] = values[
                :, : len(indices)
            ]
            values = values[:, len(indices) :]
        return expanded_points

    def generate_probes(self, rng: np.random.Generator) -> ModelProbes:
        probes = self.joint.generate_probes(rng)
        is_constrained = self.entries.keys() <= probes.constrained_names
        return replace(
            probes,
            points=self.select_entries(probes.points),
            constrained_names=frozenset([self.label] * is_constrained),
            compute_log_likelihood=None,
        )

    def find_excluded_entries(self, point: Points, name: str) -> np.ndarray:
        return np.zeros(self.shape, dtype=bool)  # so that each edge is evaluated

    def compute_log_density(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        return self.joint.compute_log_density(self.expand_points(points))

    def generate_probe_points(self, count: int, seed: np.random.Generator) -> Points:
        return self.select_entries(self.joint.generate_probe_points(count, seed))
