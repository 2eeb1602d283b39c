"""The part of a joint density that every backend shares: its points as unconstrained vectors."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from conjucheck.backends.density import PointGradient, Points
from conjucheck.backends.optimisation import (
    LaplaceApproximation,
    approximate_maxima,
    estimate_axis_scales,
    find_maxima,
)
from conjucheck.errors import InputError
from conjucheck.limits import MAX_PARAMETER_COUNT

SCATTER_COUNT = 16
_SCATTER_WIDTHS = (0.5, 1.0, 2.0, 4.0)
_LARGE_OFFSETS = (2.0, 5.0, 10.0, 20.0, 30.0)
_MIN_PRIOR_DRAWS, _MAX_PRIOR_DRAWS, _PRIOR_VALUE_BUDGET = 32, 512, 2**17
_CHUNK_SIZE = 2**21
_EPS = float(np.finfo(float).eps)


class DifferencedDensity(ABC):
    """An `UnconstrainedDensity` whose gradient is numerical, unless a subclass overrides it."""

    rounding_noise = 0.0

    @abstractmethod
    def compute_unconstrained_density(self, vectors: np.ndarray) -> np.ndarray: ...

    def compute_shifted_density(
        self, vectors: np.ndarray, rows: np.ndarray, columns: np.ndarray, steps: np.ndarray
    ) -> np.ndarray:
        values, chunk_length = np.empty(len(rows)), max(1, _CHUNK_SIZE // vectors.shape[1])
        for start in range(0, len(rows), chunk_length):
            chunk = slice(start, start + chunk_length)
            shifted_vectors = vectors[rows[chunk]]
            shifted_vectors[np.arange(len(shifted_vectors)), columns[chunk]] += steps[chunk]
            values[chunk] = self.compute_unconstrained_density(shifted_vectors)
        return values

    def compute_unconstrained_gradient(
        self, vectors: np.ndarray, scales: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        values = self.compute_unconstrained_density(vectors)
        noise = np.fmax(self.rounding_noise + _EPS * np.abs(values), 1e-13)
        with np.errstate(all="ignore"):
            steps = np.fmin(np.sqrt(noise), 0.1)[:, None] * scales
            steps = np.copysign(np.fmax(np.abs(steps), 64 * _EPS * np.abs(vectors)), steps)
            steps = (vectors + steps) - vectors
            rows, columns = np.nonzero(np.isfinite(values)[:, None] & (scales != 0))
            steps, gradients = steps[rows, columns], np.zeros(vectors.shape)
            shifted_values = self.compute_shifted_density(vectors, rows, columns, steps)
            gradients[rows, columns] = (shifted_values - values[rows]) / steps
        return values, gradients


class VectorDensity(DifferencedDensity):
    """The public members are documented in `JointDensity`."""

    shapes: Mapping[str, tuple[int, ...]]
    circular_names: Collection[str] = frozenset()

    def __init__(self, initial_values: Mapping[str, np.ndarray], discrete_names: set[str]) -> None:
        if not initial_values:
            raise InputError("The model has no free variables, so it has no posterior.")
        self.initial_values, self.discrete_names = initial_values, discrete_names
        self.names = tuple(initial_values)
        self.origin = np.concatenate([v.ravel() for v in initial_values.values()]).astype(float)
        if self.origin.size > MAX_PARAMETER_COUNT:
            raise InputError(
                f"The model has {self.origin.size:,} parameters; "
                f"the limit is {MAX_PARAMETER_COUNT:,}."
            )
        sizes = [value.size for value in initial_values.values()]
        self.is_discrete = np.repeat([name in discrete_names for name in self.names], sizes)
        self._columns = {
            name: slice(end - size, end)
            for name, size, end in zip(self.names, sizes, np.cumsum(sizes).tolist(), strict=True)
        }

    @abstractmethod
    def constrain_vectors(self, vectors: np.ndarray, names: Sequence[str] | None = None) -> Points:
        """Return variables or Deterministics at unconstrained vectors, which are rows."""

    @abstractmethod
    def compute_log_density(self, points: Points) -> tuple[np.ndarray, np.ndarray]: ...

    @abstractmethod
    def compute_log_prior(self, points: Points) -> np.ndarray: ...

    @abstractmethod
    def build_non_finite_error(self) -> InputError: ...

    def get_columns(self, name: str) -> slice:
        """Return the position of `name` in an unconstrained vector."""
        return self._columns[name]

    def split_vectors(self, vectors: np.ndarray) -> list[np.ndarray]:
        """Return each variable's values from unconstrained vectors, which are rows."""
        if self.discrete_names:
            vectors = np.where(self.is_discrete, np.round(vectors), vectors)
        return [
            vectors[:, self._columns[name]].reshape(len(vectors), *value.shape)
            for name, value in self.initial_values.items()
        ]

    def build_point_gradient(self, scales: np.ndarray) -> PointGradient:
        """Use forward differences with fixed steps, in one batch to minimise the overhead."""
        noise = self.rounding_noise + _EPS * np.abs(self.laplace_approximation.log_density)
        steps = np.sqrt(np.clip(noise, 1e-13, 1e-2)) * scales
        offsets = np.vstack([np.zeros(len(steps)), np.diag(steps)])

        def compute_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
            values = self.compute_unconstrained_density(vector + offsets)
            value = float(values[0])
            return value, (values[1:] - value) / steps if value > -np.inf else steps

        return compute_gradient

    def generate_probe_points(
        self, count: int, seed: int | np.random.Generator, names: Sequence[str] | None = None
    ) -> Points:
        """Return the model's initial point, then `count` - 1 random points around it."""
        return self.constrain_vectors(self.generate_unconstrained_probes(count, seed), names)

    def generate_unconstrained_probes(
        self, count: int, seed: int | np.random.Generator
    ) -> np.ndarray:
        widths = np.resize(_SCATTER_WIDTHS, count) * (np.arange(count) > 0)
        steps = np.random.default_rng(seed).uniform(-1, 1, (count, self.origin.size))
        return self.origin + widths[:, None] * steps

    def generate_scattered_points(self, rng: np.random.Generator) -> Points:
        """Return `SCATTER_COUNT` probe points, and then points far from the initial one."""
        distant_vectors = self.origin + np.outer(_LARGE_OFFSETS, [1, -1]).reshape(-1, 1)
        return self.constrain_vectors(
            np.vstack([self.generate_unconstrained_probes(SCATTER_COUNT, rng), distant_vectors])
        )

    @property
    def prior_draw_count(self) -> int:
        """The number of prior draws among the probes."""
        count = _PRIOR_VALUE_BUDGET // self.origin.size
        return int(np.clip(count, _MIN_PRIOR_DRAWS, _MAX_PRIOR_DRAWS))

    def require_finite_points(self, rng: np.random.Generator, count: int = 24) -> Points:
        points = self.generate_probe_points(count, rng)
        if not np.isfinite(self.compute_log_density(points)[0]).any():
            raise self.build_non_finite_error()
        return points

    def sample_near_mode(
        self, count: int, rng: np.random.Generator, names: Sequence[str] | None = None
    ) -> Points:
        """Return draws from a Laplace approximation on the unconstrained scale."""
        if self.discrete_names:
            return self.generate_probe_points(count, rng, names)
        scores = rng.standard_normal((count, self.origin.size))
        return self.constrain_vectors(self.laplace_approximation.transform_scores(scores), names)

    @cached_property
    def laplace_approximation(self) -> LaplaceApproximation:
        """The approximation at the maximum that the best of a few probe points leads to."""
        vectors = self.generate_unconstrained_probes(SCATTER_COUNT, 0)
        values = np.nan_to_num(self.compute_unconstrained_density(vectors), nan=-np.inf)
        start = vectors[[values.argmax()]]
        scales = estimate_axis_scales(self, start)
        return approximate_maxima(self, find_maxima(self, start, scales)[0], scales)[0]
