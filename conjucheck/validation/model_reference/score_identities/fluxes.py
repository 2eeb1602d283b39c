"""The probability flux of each draw along each direction.

Let a(x, s) = p(x + s) / (p(x) + p(x + s)), which is Barker's acceptance probability. Under p, and
for any function f, the terms a(x, s) f(x + s / 2) and a(x, -s) f(x - s / 2) have the same mean.
Their difference is bounded, and is valid at jumps and boundaries and for discrete variables. As s
shrinks it becomes the score identity E[f d(log p) + df] = 0, which needs only one gradient a draw.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse, special

from conjucheck.backends.density import JointDensity
from conjucheck.validation.model_reference.score_identities import control_variates
from conjucheck.validation.model_reference.score_identities.directions import (
    Directions,
    DirectionSet,
    get_row,
    split_halves,
)

_CHUNK_SIZE = 2**20
_SMALL_STEP, _MAX_STEP = 0.01, 0.5
_PILOT_LENGTH = 200
_MAX_GRADIENT_ERROR = 1e-3
# The central limit theorem is unreliable for a score with a larger kurtosis, as in a funnel.
_MAX_KURTOSIS = 15.0


def has_light_tails(series: np.ndarray) -> bool:
    squares = np.square(series - series.mean(), dtype=float)
    return bool(np.mean(squares**2) < _MAX_KURTOSIS * squares.mean() ** 2)


@dataclass(frozen=True)
class Fluxes:
    """Arrays with axes (direction, chain, draw).

    With acceptance probabilities a and b for the steps +-`steps`, `scores` is 2 (a - b) / step and
    `weights` is a + b. For a small step they are the derivative of the log density, and 1.
    """

    positions: np.ndarray
    scores: np.ndarray
    weights: np.ndarray
    steps: np.ndarray
    # With axes (chain, draw, coordinate) in standardised units; only for a small, smooth density.
    gradients: np.ndarray | None

    def compute_series(self, rows: slice, upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
        """Return the terms of the identities of a function, from its values at the half steps."""
        return (
            self.scores[rows] * (upper + lower) / 2
            + self.weights[rows] * (upper - lower) / self.steps[rows]
        )


@dataclass(frozen=True)
class FluxCalculator:
    """`chains` has axes (chain, draw, coordinate), and `log_densities` has the first two."""

    density: JointDensity
    directions: Directions
    chains: np.ndarray
    log_densities: np.ndarray

    def _iterate_chunks(self) -> Iterator[tuple[tuple[int, slice], DirectionSet]]:
        chain_count, length, size = self.chains.shape
        chunk_length = max(1, _CHUNK_SIZE // size)
        for half, direction_set in zip(split_halves(length), self.directions.halves, strict=True):
            start, stop, _ = half.indices(length)
            for chain in range(chain_count):
                for offset in range(start, stop, chunk_length):
                    yield (chain, slice(offset, min(offset + chunk_length, stop))), direction_set

    def _compute_gradients(self, vectors: np.ndarray, signs: tuple[int, ...]) -> np.ndarray:
        """Return standardised gradients. A numerical one is the mean over the sides in `signs`."""
        is_continuous = ~self.density.is_discrete
        scales = np.broadcast_to(self.directions.conditional_scales * is_continuous, vectors.shape)
        total = sum(
            self.density.compute_unconstrained_gradient(vectors, k * scales)[1] for k in signs
        )
        return total * (self.directions.scales * is_continuous / len(signs))

    @cached_property
    def _pilot_gradients(self) -> np.ndarray:
        """The gradients of a few draws from each side, with axes (side, coordinate, draw)."""
        if self.density.is_discrete.all():
            return np.zeros((2, self.chains.shape[2], 1))
        vectors = self.chains.reshape(-1, self.chains.shape[2])
        # The highest densities are in the neck of any funnel, where the gradient is largest.
        rows = np.argsort(self.log_densities, axis=None)[-_PILOT_LENGTH // 20 :]
        vectors = np.vstack([vectors[:: 1 + len(vectors) // _PILOT_LENGTH], vectors[rows]])
        return np.array([self._compute_gradients(vectors, (sign,)).T for sign in (1, -1)])

    @np.errstate(all="ignore")
    def add_axis_directions(self, row_count: int) -> FluxCalculator:
        """Also move an entry alone, if its score then has a much smaller variance.

        Even a small move of the other entries is blocked in the neck of a funnel.
        """
        directions = self.directions
        if sparse.issparse(projections := directions.halves[0].projections[:row_count]):
            return self
        steps = projections / (projections**2).sum(axis=1, keepdims=True)
        old_norms, new_norms = (
            np.linalg.norm(np.nan_to_num(x @ self._pilot_gradients[0]), axis=1)
            for x in (directions.halves[0].steps[:row_count], steps)
        )
        if not (rows := np.flatnonzero(new_norms < old_norms / 2)).size:
            return self
        return replace(self, directions=directions.add_alternatives(rows, steps[rows]))

    @np.errstate(all="ignore")
    def compute_fluxes(
        self, is_smooth: bool, ranges: np.ndarray, rng: np.random.Generator
    ) -> Fluxes:
        """`ranges` is the longest step for each discrete direction, and 0 for a continuous one."""
        shape = (len(self.directions.names), *self.log_densities.shape)
        positions, scores, weights, steps = (
            np.full(shape, x, np.float32) for x in (0, np.nan, 1, _SMALL_STEP)
        )
        keeps_gradients = (
            is_smooth and not ranges.any() and self.chains.shape[2] <= control_variates.MAX_SIZE
        )
        fluxes = Fluxes(
            positions,
            scores,
            weights,
            steps,
            np.empty(self.chains.shape) if keeps_gradients else None,
        )
        forward, backward = (self.directions.halves[0].steps @ x for x in self._pilot_gradients)
        signs = (1,) if np.abs(forward - backward).max() < _MAX_GRADIENT_ERROR else (1, -1)
        for index, direction_set in self._iterate_chunks():
            standardised_vectors = self.directions.standardise_vectors(self.chains[index])
            fluxes.positions[:, *index] = direction_set.projections @ standardised_vectors.T
            if is_smooth:
                gradients = self._compute_gradients(self.chains[index], signs)
                fluxes.scores[:, *index] = direction_set.steps @ gradients.T
                if fluxes.gradients is not None:
                    fluxes.gradients[index] = gradients
        for row in range(shape[0]):
            if ranges[row]:
                fluxes.steps[row] = self._draw_integer_steps(row, ranges[row], rng)
                self._evaluate_steps(fluxes, row)
            elif not has_light_tails(scores[row]):
                self.apply_finite_steps(fluxes, row)
        return fluxes

    def _draw_integer_steps(self, row: int, limit: float, rng: np.random.Generator) -> np.ndarray:
        """Mix steps of half an sd with steps of any length, which cross gaps in the support."""
        scale = np.abs(get_row(self.directions.halves[0].steps, row)) @ self.directions.scales
        shape = self.log_densities.shape
        long_steps = np.floor((limit + 1) ** rng.random(shape))
        return np.where(rng.random(shape) < 0.5, long_steps, max(1, round(scale / 2))) / scale

    @np.errstate(all="ignore")
    def apply_finite_steps(self, fluxes: Fluxes, row: int) -> None:
        """Evaluate a continuous direction at a step that changes the log density by about 1."""
        scores = get_row(self.directions.halves[0].steps, row) @ self._pilot_gradients[0]
        typical_score = np.quantile(np.nan_to_num(np.abs(scores)), 0.8)
        fluxes.steps[row] = np.clip(0.7 / typical_score, _SMALL_STEP, _MAX_STEP)
        self._evaluate_steps(fluxes, row)

    def _evaluate_steps(self, fluxes: Fluxes, row: int) -> None:
        for index, direction_set in self._iterate_chunks():
            steps = fluxes.steps[row][index].astype(float)
            shifts = np.outer(steps, get_row(direction_set.steps, row) * self.directions.scales)
            values = [
                self.density.compute_unconstrained_density(self.chains[index] + shift)
                for shift in (shifts, -shifts)
            ]
            upper, lower = special.expit(np.fmax(values, -np.inf) - self.log_densities[index])
            fluxes.scores[row][index] = 2 * (upper - lower) / steps
            fluxes.weights[row][index] = upper + lower
