"""The change of variables in which a posterior is integrated on a regular grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import elementwise

from conjucheck.backends.optimisation import LaplaceApproximation

# The map is nearly linear within this many sds of a mode, and logarithmic beyond.
_LINEAR_RANGE = 2.0


@dataclass(frozen=True)
class AxisMap:
    """The increasing map t(y) = sum of asinh((y - centre) / scale), which resolves every mode."""

    centres: np.ndarray
    scales: np.ndarray

    def compute_positions(self, y: np.ndarray) -> np.ndarray:
        offsets = (y[..., None] - self.centres) / (_LINEAR_RANGE * self.scales)
        return _LINEAR_RANGE * np.arcsinh(offsets).sum(axis=-1)

    def invert_positions(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return y, and log(dy/dt)."""
        widths = _LINEAR_RANGE * self.scales
        if len(self.centres) == 1:
            y = self.centres[0] + widths[0] * np.sinh(t / _LINEAR_RANGE)
            return y, np.log(self.scales[0] * np.cosh(t / _LINEAR_RANGE))
        t, indices = np.unique(t, return_inverse=True)
        # One term is at most its share of t and one is at least that, which brackets the root.
        bounds = self.centres + widths * np.sinh(t[:, None] / (_LINEAR_RANGE * len(widths)))
        lower, upper = bounds.min(axis=1), bounds.max(axis=1)
        margins = 1e-9 * (np.abs(lower) + np.abs(upper) + widths.min())
        y = elementwise.find_root(
            lambda y, t: self.compute_positions(y) - t,
            (lower - margins, upper + margins),
            args=(t,),
        ).x
        slopes = _LINEAR_RANGE / np.hypot(y[:, None] - self.centres, widths)
        return y[indices], -np.log(slopes.sum(axis=1))[indices]


@dataclass(frozen=True)
class Frame:
    """The continuous `columns` of a vector are `centre` + `root` @ y(t); the others are fixed."""

    centre: np.ndarray
    columns: np.ndarray
    root: np.ndarray
    axis_maps: Sequence[AxisMap]

    @classmethod
    def from_modes(cls, modes: Sequence[LaplaceApproximation], columns: np.ndarray) -> Frame:
        """Whiten by the first of `modes`, and concentrate the nodes at each of them."""
        roots = [
            (mode.root if mode.is_regular else np.diag(mode.root))[np.ix_(columns, columns)]
            for mode in modes
        ]
        centre, axis_maps = modes[0].mode, []
        centres = np.array([np.linalg.solve(roots[0], (m.mode - centre)[columns]) for m in modes])
        scales = np.array([1 / np.linalg.norm(np.linalg.solve(r, roots[0]), axis=0) for r in roots])
        for axis_centres, axis_scales in zip(centres.T, scales.T, strict=True):
            rows: list[int] = []
            for row in np.argsort(axis_scales):
                is_near = np.abs(axis_centres[rows] - axis_centres[row]) < 2 * axis_scales[row]
                # The logarithmic part of a narrower map also resolves a wider mode around it.
                rows += [] if is_near.any() else [row]
            axis_maps.append(AxisMap(axis_centres[rows], axis_scales[rows]))
        return cls(centre, columns, roots[0], axis_maps)

    def compute_vectors(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the vectors at `positions` (point, axis), and the log determinants."""
        pairs = [m.invert_positions(t) for m, t in zip(self.axis_maps, positions.T, strict=True)]
        vectors = np.tile(self.centre, (len(positions), 1))
        vectors[:, self.columns] += np.column_stack([y for y, _ in pairs]) @ self.root.T
        return vectors, sum(slope for _, slope in pairs) + np.log(np.diag(self.root)).sum()

    def whiten_vectors(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors - self.centre)[:, self.columns] @ np.linalg.inv(self.root).T

    def compute_positions(self, vectors: np.ndarray) -> np.ndarray:
        y = self.whiten_vectors(vectors).T
        return np.column_stack(
            [m.compute_positions(v) for m, v in zip(self.axis_maps, y, strict=True)]
        )
