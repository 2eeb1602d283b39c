"""The log density that a NUTS implementation samples, and the search for its initial points."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import isfinite

import numpy as np

from conjucheck.backends.optimisation import estimate_axis_scales
from conjucheck.backends.vector_density import VectorDensity
from conjucheck.errors import InputError

_JITTER_ATTEMPT_COUNT = 50
_SEARCH_ATTEMPT_COUNT = 1000


class Target(ABC):
    """A posterior on the unconstrained scale."""

    @property
    @abstractmethod
    def start(self) -> np.ndarray: ...

    @abstractmethod
    def compute_logp_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log density and its gradient, or -inf and zeros if either is not finite."""

    @abstractmethod
    def record_variables(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Return the recorded variables at `points`, which has axes (chain, draw, coordinate)."""

    def find_initial_point(self, rng: np.random.Generator) -> np.ndarray:
        """Return a jittered start at which the log density and its gradient are finite."""
        candidates = self.start + rng.uniform(-1, 1, (_JITTER_ATTEMPT_COUNT, self.start.size))
        point = next(filter(self._has_finite_logp, candidates), None)
        return self.search_finite_point() if point is None else point

    def search_finite_point(self) -> np.ndarray:
        """Search deterministically, at increasing distances from the model's initial point."""
        start, rng = self.start, np.random.default_rng(0)
        widths = np.geomspace(0.1, 30, _SEARCH_ATTEMPT_COUNT)
        candidates = (start + width * rng.uniform(-1, 1, start.size) for width in widths)
        point = next(filter(self._has_finite_logp, candidates), start)
        if not self._has_finite_logp(point):
            raise InputError(
                "No initial point with a finite log density and gradient was found in "
                f"{_SEARCH_ATTEMPT_COUNT:,} attempts. Set `initval` or a transform."
            )
        return point

    def _has_finite_logp(self, point: np.ndarray) -> bool:
        return self.compute_logp_and_gradient(point)[0] > -np.inf


class CallbackTarget(Target):
    """A density that is evaluated in Python.

    The error of a numerical gradient lowers the acceptance rate, but does not bias the draws.
    """

    def __init__(self, density: VectorDensity, names: Sequence[str]) -> None:
        self._density, self._names = density, names
        scales = estimate_axis_scales(density, density.origin[None])[0]
        scales = np.fmin(scales, 1e3 * density.laplace_approximation.axis_scales)
        self._compute_gradient = density.build_point_gradient(scales)

    @property
    def start(self) -> np.ndarray:
        return self._density.origin

    def compute_logp_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self._compute_gradient(point)
        if isfinite(value + gradient.sum()):
            return value, gradient
        return -np.inf, np.zeros(len(point))

    def record_variables(self, points: np.ndarray) -> dict[str, np.ndarray]:
        values = self._density.constrain_vectors(points.reshape(-1, points.shape[2]), self._names)
        return {name: x.reshape(*points.shape[:2], *x.shape[1:]) for name, x in values.items()}
