"""The directions along which the score identities are tested.

Along a column of the covariance, the score of a Gaussian is its standardised entry, so an identity
has the power of a test of that marginal. Along an axis it tests the conditional distribution.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from conjucheck.validation.model_reference.model_draws import ModelEntries

_MAX_SAMPLE_SIZE = 4000
# Beyond this size, the covariance is taken as diagonal.
_MAX_DENSE_SIZE = 1000
_CLIP_LIMIT = 4.0
# A conditional direction is tested if the other coordinates reduce the variance by this factor.
_MIN_PRECISION_RATIO = 1.25

type Matrix = Any  # dense or sparse, with axes (direction, coordinate)


@dataclass(frozen=True)
class DirectionSet:
    """A unit step along a row of `steps` increases the same row of `projections` by 1."""

    projections: Matrix
    steps: Matrix


@dataclass(frozen=True)
class Directions:
    """One direction for each table row, and then the conditional ones, in standardised units.

    Each of `halves` was estimated from the other half of every chain, so the identities are exact.
    """

    centre: np.ndarray
    scales: np.ndarray
    conditional_scales: np.ndarray
    halves: tuple[DirectionSet, DirectionSet]
    names: list[str]
    coordinate_names: list[str]
    alternatives: dict[int, int] = field(default_factory=dict)  # a second direction, by table row

    def add_alternatives(self, rows: np.ndarray, steps: np.ndarray) -> Directions:
        first, second = (
            DirectionSet(
                np.vstack([h.projections, h.projections[rows]]), np.vstack([h.steps, steps])
            )
            for h in self.halves
        )
        return replace(
            self,
            halves=(first, second),
            names=[*self.names, *(f"{self.names[row]} alone" for row in rows)],
            alternatives={row: index for index, row in enumerate(rows.tolist(), len(self.names))},
        )

    def standardise_vectors(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors - self.centre) / self.scales


def split_halves(length: int) -> tuple[slice, slice]:
    return slice(length // 2), slice(length // 2, None)


def get_row(matrix: Matrix, row: int) -> np.ndarray:
    return matrix[[row]].toarray()[0] if sparse.issparse(matrix) else matrix[row]


def estimate_directions(
    entries: ModelEntries, chains: np.ndarray, autocorrelation_time: float
) -> Directions:
    """`chains` has axes (chain, draw, coordinate)."""
    is_discrete, size = entries.density.is_discrete, chains.shape[2]
    step = max(1, int(autocorrelation_time / 2), chains[..., 0].size // (2 * _MAX_SAMPLE_SIZE))
    step = min(step, max(1, chains.shape[1] // 8))
    sample = chains[:, ::step].reshape(-1, size)
    low, centre, high = np.quantile(sample, [0.16, 0.5, 0.84], axis=0)
    scales = np.where(high > low, (high - low) / 2, sample.std(axis=0))
    scales = np.where(
        is_discrete, np.maximum(sample.std(axis=0), 0.5), np.where(scales > 0, scales, 1)
    )
    projections, coordinate_names = _fit_projections(entries, sample, (sample - centre) / scales)
    if size > _MAX_DENSE_SIZE:
        directions = DirectionSet(projections, projections)
        return Directions(
            centre, scales, scales, (directions, directions), entries.row_names, coordinate_names
        )
    covariances, precisions = zip(
        *(
            _estimate_covariance(
                ((chains[:, half][:, ::step] - centre) / scales).reshape(-1, size) * ~is_discrete,
                min(1.0, step / autocorrelation_time),
            )
            for half in split_halves(chains.shape[1])[::-1]
        ),
        strict=True,
    )
    ratios = np.sqrt(np.diag(precisions[0]) * np.diag(precisions[1]))
    columns = np.flatnonzero(ratios > _MIN_PRECISION_RATIO)
    first, second = (
        _build_direction_set(projections.toarray(), covariance, precision, columns)
        for covariance, precision in zip(covariances, precisions, strict=True)
    )
    names = [*entries.row_names, *(coordinate_names[column] for column in columns)]
    return Directions(
        centre, scales, scales / np.sqrt(ratios), (first, second), names, coordinate_names
    )


def _build_direction_set(
    projections: np.ndarray, covariance: np.ndarray, precision: np.ndarray, columns: np.ndarray
) -> DirectionSet:
    steps = projections @ covariance
    steps /= (steps * projections).sum(axis=1, keepdims=True)
    sds = np.diag(precision)[columns, None] ** -0.5
    return DirectionSet(
        np.vstack([projections, precision[columns] * sds]),
        np.vstack([steps, np.eye(len(precision))[columns] * sds]),
    )


def _estimate_covariance(sample: np.ndarray, efficiency: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a correlation matrix and its inverse, without the eigenvalues that chance explains."""
    sample = np.clip(sample, -_CLIP_LIMIT, _CLIP_LIMIT)
    sample -= sample.mean(axis=0)
    norms = np.linalg.norm(sample, axis=0)
    columns = np.flatnonzero(norms > 0)
    unit_columns = sample[:, columns] / norms[columns]
    eigenvalues, axes = np.linalg.eigh(unit_columns.T @ unit_columns)
    # The edges of the Marchenko-Pastur distribution, with a margin.
    width = (np.sqrt(len(columns)) + 2) / np.sqrt(efficiency * len(sample))
    is_signal = (eigenvalues > (1 + width) ** 2) | (
        (eigenvalues < (1 - width) ** 2) & (width < 0.6)
    )
    eigenvalues = np.where(is_signal, np.maximum(eigenvalues, 1e-13), 1.0)
    covariance, precision = np.eye(len(norms)), np.eye(len(norms))
    covariance[np.ix_(columns, columns)] = axes * eigenvalues @ axes.T
    precision[np.ix_(columns, columns)] = axes / eigenvalues @ axes.T
    return covariance, precision


def _fit_projections(
    entries: ModelEntries, sample: np.ndarray, standardised_sample: np.ndarray
) -> tuple[sparse.csr_array, list[str]]:
    """Return the linear function that best orders each table row, and each coordinate's name.

    That is the entry's own coordinate, unless its transform mixes entries as a simplex's does.
    """
    density, values = entries.density, entries.compute_table_values(sample)
    variables = entries.entry_variables[entries.table_entries]
    blocks: list[Matrix] = []
    coordinate_names = []
    for name in entries.shapes:
        x, rows = (
            standardised_sample[:, density.get_columns(name)],
            np.flatnonzero(variables == name),
        )
        size, y = x.shape[1], values[:, rows]
        if len(rows) == size:
            coordinate_names += [entries.row_names[row] for row in rows]
            signs = np.sign(np.diff(x[:64], axis=0)) * np.sign(np.diff(y[:64], axis=0))
            if size == 1 or (signs.max(axis=0) * signs.min(axis=0) >= 0).all():
                blocks.append(sparse.diags_array(np.where(signs.sum(axis=0) < 0, -1.0, 1.0)))
                continue
        else:
            coordinate_names += [f"coordinate {k} of {name}" for k in range(size)]
        x = np.clip(x, -_CLIP_LIMIT, _CLIP_LIMIT)
        x -= x.mean(axis=0)
        coefficients = np.linalg.lstsq(x, y.argsort(axis=0).argsort(axis=0))[0].T
        # Draws that never moved give no regression.
        coefficients[~coefficients.any(axis=1)] = 1.0
        sds = (x @ coefficients.T).std(axis=0)
        blocks.append(coefficients / np.where(sds > 0, sds, 1)[:, None])
    return sparse.block_diag([*map(sparse.coo_array, blocks)], "csr"), coordinate_names
