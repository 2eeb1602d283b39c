"""Points that search for posterior mass where the claim has none.

Where a claim omits a mode, the density ratio deviates over a wide region around that mode. One
point in that region is enough for `discrepancy` to find the mode and estimate its mass.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations, islice, zip_longest
from math import prod

import numpy as np

from conjucheck.backends.model_probes import ModelProbes
from conjucheck.validation.identity.coordinates import Coordinates

_MIN_POINT_COUNT, _MAX_POINT_COUNT = 48, 4096
_MAX_CONSTANT_SIZE = 16
_MAX_SPLICED_VARIABLES = 6


def generate_exploration_rows(
    coordinates: Coordinates,
    bulk: np.ndarray,
    model_probes: ModelProbes,
    point_count: int,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Yield the images of `bulk[0]` under symmetries, then about `point_count` other rows.

    Those take all of their coordinates from a proposal, or only some, and the rest from `bulk[0]`.
    """
    count = int(np.clip(point_count, _MIN_POINT_COUNT, _MAX_POINT_COUNT))
    prior = coordinates.flatten_points(model_probes.points)
    with np.errstate(all="ignore"):
        reflections = np.array([*islice(_generate_reflections(coordinates, bulk[0], prior), count)])
        sources = [
            prior[rng.permutation(len(prior))],
            _generate_constant_rows(coordinates, bulk, model_probes.constants, count, rng),
            _generate_scan_rows(bulk, prior, count // 2, rng),
        ]
    # Prior draws get half of the points.
    sources += [sources[0][1::2]]
    sources[0] = sources[0][::2]
    proposals = np.array([*_interleave_streams(sources)])
    yield reflections
    if bulk.shape[1] == 1:
        yield proposals[:count]
        return
    full_rows = proposals[: count // 2]
    source_rows = proposals[np.arange(count - len(full_rows)) % len(proposals)]
    masks = _generate_masks(coordinates, len(source_rows), rng)
    yield np.vstack([full_rows, np.where(masks, source_rows, bulk[0])])


def _generate_reflections(
    coordinates: Coordinates, centre: np.ndarray, prior: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield images of `centre` under the symmetries that likelihoods commonly have."""
    prior_centre = np.nanmedian(prior, axis=0)
    images = [-centre, centre[::-1], 1 - centre, 1 / centre, 2 * prior_centre - centre]
    images += [np.pi - centre, centre + np.pi, centre + 2 * np.pi, centre - 2 * np.pi]
    yield from images
    indices = np.arange(centre.size)
    streams = []
    for name, columns in list(coordinates.columns.items())[:_MAX_SPLICED_VARIABLES]:
        variable_indices, shape = indices[columns], coordinates.shapes[name]
        variable_indices = (
            variable_indices.reshape(shape)
            if variable_indices.size == prod(shape)
            else variable_indices
        )
        streams += [
            _reflect_parts(centre, np.atleast_1d(variable_indices)),
            _swap_parts(centre, np.atleast_1d(variable_indices)),
        ]
    yield from _interleave_streams(streams)


def _interleave_streams(streams: Iterable[Iterable[np.ndarray]]) -> Iterator[np.ndarray]:
    return (row for rows in zip_longest(*streams) for row in rows if row is not None)


def _reflect_parts(centre: np.ndarray, indices: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `centre` with one variable, or one of its rows, columns or segments, reflected."""
    flat = indices.ravel()
    slices = (part for axis in range(indices.ndim) for part in np.unstack(indices, axis=axis))
    segments = (
        part for split_index in range(2, flat.size - 1) for part in np.split(flat, [split_index])
    )
    for part in chain([flat], _interleave_streams([slices, segments])):
        for offset in (0, 1) if np.all(np.abs(centre[part] - 0.5) <= 0.5) else (0,):
            row = centre.copy()
            row[part] = offset - centre[part]
            yield row


def _swap_parts(centre: np.ndarray, indices: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `centre` with two entries, rows or columns of one variable exchanged."""
    for axis in range(indices.ndim):
        for first, second in combinations(np.unstack(indices, axis=axis), 2):
            if np.any(centre[first] != centre[second]):
                row = centre.copy()
                row[first], row[second] = centre[second], centre[first]
                yield row


def _generate_constant_rows(
    coordinates: Coordinates,
    bulk: np.ndarray,
    constants: Sequence[np.ndarray],
    max_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return rows at the model's constants, where a `Potential` may create a narrow mode."""
    rows = []
    for columns in list(coordinates.columns.values())[:_MAX_SPLICED_VARIABLES]:
        for array in constants:
            size = columns.stop - columns.start
            if size > 1 and array.size % size == 0 and array.size <= _MAX_CONSTANT_SIZE * size:
                for values in array.reshape(-1, size):
                    rows.append(bulk[0].copy())
                    rows[-1][columns] = values
    scalars = [array.ravel() for array in constants if array.size <= _MAX_CONSTANT_SIZE]
    values = np.unique(np.concatenate([[], *scalars]))
    values = np.concatenate([[0.0], rng.permutation(values[np.isfinite(values) & (values != 0)])])
    rows += [np.full(bulk.shape[1], value) for value in values[:max_count]]
    exact = np.array(rows[:max_count])
    # A constant may be the edge of a support, where the two densities can differ by convention.
    return exact + 1e-11 * np.where(exact == 0, np.abs(bulk[0]), np.abs(exact))


def _generate_scan_rows(
    bulk: np.ndarray, prior: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return rows at many distances from the bulk, on linear and on logarithmic scales."""
    lower, centre, upper = np.quantile(bulk, [0.1, 0.5, 0.9], axis=0)
    spread = np.maximum(upper - lower, 1e-12 * np.abs(centre))
    spread = np.where(spread > 0, spread, 1.0)
    shape = (count // 4, bulk.shape[1])
    signs = rng.choice([-1.0, 1.0], shape)
    rows = [
        centre + spread * rng.uniform(-4, 4, shape),
        centre + spread * signs * 10 ** rng.uniform(0, 6, shape),
        centre * 10 ** rng.uniform(-8, 8, shape),
        centre + (prior[rng.integers(len(prior), size=shape[0])] - centre) * rng.random(shape),
    ]
    return np.stack(rows, axis=1).reshape(-1, shape[1])


def _generate_masks(coordinates: Coordinates, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return masks that select one variable, one entry, or a random fraction of the entries."""
    size = len(coordinates.is_discrete)
    masks = rng.random((count, size)) < float(size) ** -rng.random((count, 1))
    masks[np.arange(count), rng.integers(size, size=count)] = True
    columns = list(coordinates.columns.values())
    for index in range(0, count, 3) if len(columns) > 1 else ():
        masks[index] = False
        masks[index, columns[rng.integers(len(columns))]] = True
    return masks
