"""Bounds of the support that the model's transforms omit, which would spoil a smooth rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from conjucheck.backends.density import JointDensity
from conjucheck.backends.function.supports import Support, parse_support
from conjucheck.backends.optimisation import LaplaceApproximation
from conjucheck.backends.points import flatten_points
from conjucheck.backends.vector_density import DifferencedDensity

_SCAN_DISTANCES = np.geomspace(1e-3, 1e5, 64)  # in units of the conditional sd
_SECTION_COUNT, _REFINEMENT_COUNT = 16, 14
_NEGLIGIBLE_LOG_RATIO = -32.0
_TEST_POINT_COUNT, _MAX_MODE_COUNT = 256, 4
# Beyond this, a logistic or logarithmic transform saturates in float64.
_SATURATED_COORDINATE = 30.0


class BoundedDensity(DifferencedDensity):
    """`base` in coordinates that map the real line to the interval in `supports`, by column."""

    def __init__(self, base: JointDensity, supports: dict[int, Support]) -> None:
        self.base, self.supports = base, supports
        self.is_discrete, self.rounding_noise = base.is_discrete, base.rounding_noise
        self.origin = np.nan_to_num(
            self.convert_from_base(base.origin[None])[0], posinf=0, neginf=0
        )

    @np.errstate(all="ignore")
    def convert_to_base(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the vectors of `base`, and the log determinants of the Jacobians."""
        result, total = vectors.copy(), np.zeros(len(vectors))
        for column, support in self.supports.items():
            result[:, column], log_determinants = support.constrain_values(vectors[:, column])
            total += log_determinants
        return result, total

    @np.errstate(all="ignore")
    def convert_from_base(self, vectors: np.ndarray) -> np.ndarray:
        vectors = vectors.copy()
        for column, support in self.supports.items():
            vectors[:, column] = support.unconstrain_values(vectors[:, column])
        return vectors

    @np.errstate(all="ignore")
    def compute_unconstrained_density(self, vectors: np.ndarray) -> np.ndarray:
        base_vectors, log_determinants = self.convert_to_base(vectors)
        values = self.base.compute_unconstrained_density(base_vectors) + log_determinants
        return np.where(values < np.inf, values, -np.inf)


@dataclass(frozen=True)
class Boundaries:
    supports: dict[int, Support]
    saturated_mass: float  # roughly, the fraction of the posterior beyond the range of float64


def find_boundaries(
    density: JointDensity,
    modes: Sequence[LaplaceApproximation],
    probes: np.ndarray,
    rng: np.random.Generator,
) -> Boundaries:
    """Find the bounds on single coordinates that hold at `probes` and around the first `modes`."""
    modes, supports, saturated_mass = modes[:_MAX_MODE_COUNT], {}, 0.0
    scores = 4 * rng.normal(size=(_TEST_POINT_COUNT // len(modes), density.origin.size))
    nearby_probes = [mode.transform_scores(scores) for mode in modes]
    probes = np.vstack([*nearby_probes, rng.permutation(probes)[:_TEST_POINT_COUNT]])
    for column in np.flatnonzero(~density.is_discrete).tolist():
        bounds = {-1: -np.inf, 1: np.inf}
        for mode, sign in product(modes, (-1, 1)):
            if np.isfinite(bounds[sign]) or not (edge := _find_edge(density, mode, column, sign)):
                continue
            bound, log_ratio = edge
            if _is_saturated(density, mode.mode, column, bound):
                log_weight = mode.log_mass - modes[0].log_mass
                saturated_mass += _SATURATED_COORDINATE * np.exp(log_ratio + log_weight)
                continue
            outside = probes.copy()
            distances = rng.choice(_SCAN_DISTANCES, len(probes)) * mode.axis_scales[column]
            outside[:, column] = bound + sign * distances
            outside = np.vstack([outside, probes[sign * (probes[:, column] - bound) > 0]])
            if not np.isfinite(density.compute_unconstrained_density(outside)).any():
                bounds[sign] = bound
        if np.isfinite([*bounds.values()]).any():
            supports[column] = parse_support("", [*bounds.values()], ())
    return Boundaries(supports, saturated_mass)


def _find_edge(
    density: JointDensity, approximation: LaplaceApproximation, column: int, sign: int
) -> tuple[float, float] | None:
    """Return where a material density ends along an axis, and its log ratio to the mode nearby."""
    mode = approximation.mode

    def compute_log_ratios(positions: np.ndarray) -> np.ndarray:
        vectors = np.tile(mode, (len(positions), 1))
        vectors[:, column] = positions
        return density.compute_unconstrained_density(vectors) - approximation.log_density

    distances = approximation.axis_scales[column] * np.append(0, _SCAN_DISTANCES)
    positions = mode[column] + sign * distances
    for refinement in range(_REFINEMENT_COUNT):
        log_ratios = compute_log_ratios(positions)
        if not (index := int(np.isfinite(log_ratios).argmin())):
            return None
        if not refinement and not log_ratios[max(index - 2, 0)] > _NEGLIGIBLE_LOG_RATIO:
            return None
        positions = np.linspace(positions[index - 1], positions[index], _SECTION_COUNT + 1)
    bound = float(positions[-1])
    return bound, float(compute_log_ratios(np.array([bound + (mode[column] - bound) / 20]))[0])


def _is_saturated(density: JointDensity, mode: np.ndarray, column: int, bound: float) -> bool:
    vector = mode.copy()
    vector[column] = bound
    values = flatten_points(density.constrain_vectors(vector[None]), density.shapes)
    return abs(bound) > _SATURATED_COORDINATE and bound not in values
