"""Protocols for the unnormalised log densities that a claim is compared with."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol

import numpy as np

from conjucheck.backends.model_probes import ModelProbes
from conjucheck.errors import InputError

# Values by variable name. The leading axis of each array indexes the points.
type Points = dict[str, np.ndarray]
# Maps one unconstrained vector to the log density and its gradient.
type PointGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Density(Protocol):
    """An unnormalised log density that is evaluated on batches of points."""

    @property
    def observation_count(self) -> int:
        """The number of values that the log density sums."""

    @property
    def point_cost(self) -> int:
        """The cost of one evaluation, in array elements."""

    def compute_log_density(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density at each point, and the summed magnitude of its terms."""

    def generate_probe_points(self, count: int, seed: np.random.Generator) -> Points:
        """Return `count` points around the initial point, independently of any claim."""

    def generate_probes(self, rng: np.random.Generator) -> ModelProbes:
        """Return points that cover the prior, independently of any claim."""

    def find_excluded_entries(self, point: Points, name: str) -> np.ndarray:
        """Return a mask of the entries of `name` that each give `point` zero density."""


class ModelDensity(Density, Protocol):
    """A density that is derived from a model."""

    def build_non_finite_error(self) -> InputError:
        """Return the error that explains why the log density is finite at no point."""


class UnconstrainedDensity(Protocol):
    """A log density, with Jacobians, of vectors on a sampler's scale. The vectors are rows."""

    @property
    def origin(self) -> np.ndarray:
        """The initial vector."""

    @property
    def is_discrete(self) -> np.ndarray:
        """A mask of the coordinates that are rounded to integers."""

    @property
    def rounding_noise(self) -> float:
        """The measured rounding error of the log density, or 0 if it was not measured."""

    def compute_unconstrained_density(self, vectors: np.ndarray) -> np.ndarray: ...

    def compute_shifted_density(
        self, vectors: np.ndarray, rows: np.ndarray, columns: np.ndarray, steps: np.ndarray
    ) -> np.ndarray:
        """Return the log density at each of `vectors[rows]`, with one column moved by a step."""

    def compute_unconstrained_gradient(
        self, vectors: np.ndarray, scales: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log densities and their gradients.

        `scales` sets the signed steps of a one-sided numerical gradient, and is 0 for a coordinate
        to omit.
        """


class JointDensity(ModelDensity, UnconstrainedDensity, Protocol):
    """log p(theta, y) over all free variables, on their constrained scale."""

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]: ...

    @property
    def discrete_names(self) -> Collection[str]:
        """The names of the discrete free variables."""

    @property
    def circular_names(self) -> Collection[str]:
        """The names of the free variables that are angles."""

    @property
    def count_names(self) -> Sequence[str]:
        """The names of the observed variables whose data are stored as integers."""

    @property
    def has_single_precision_data(self) -> bool: ...

    def find_wishart_degrees(self) -> dict[str, int]:
        """Return the degrees of freedom that the backend truncated to integers, by variable."""

    def compute_log_prior(self, points: Points) -> np.ndarray:
        """Return the log prior, which is NaN if the backend cannot separate it."""

    def compute_gradient(self, points: Points) -> Points | None:
        """Return the gradient for each continuous variable, or None if it has no exact form."""

    def get_columns(self, name: str) -> slice:
        """Return the position of `name` in an unconstrained vector."""

    def constrain_vectors(self, vectors: np.ndarray, names: Sequence[str] | None = None) -> Points:
        """Return the free variables, or the variables and Deterministics in `names`."""

    def unconstrain_points(self, points: Points) -> Points:
        """Return each free variable on the sampler's scale; NaN outside its transform's range."""

    def generate_probe_points(
        self, count: int, seed: int | np.random.Generator, names: Sequence[str] | None = None
    ) -> Points:
        """Return the variables or Deterministics in `names` at `count` probe points."""

    def sample_near_mode(
        self, count: int, rng: np.random.Generator, names: Sequence[str] | None = None
    ) -> Points:
        """Return `count` draws from an approximation to the posterior."""

    def evaluate_deterministics(self, names: Sequence[str], points: Points) -> Points:
        """Return the Deterministics in `names` at values of the free variables."""

    def require_finite_points(self, rng: np.random.Generator, count: int = ...) -> Points:
        """Return probe points, or raise InputError if none has a finite log density."""
