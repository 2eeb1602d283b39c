"""A search for all material maxima of a density, from many kinds of starting point."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np

from conjucheck.backends.density import JointDensity, Points, UnconstrainedDensity
from conjucheck.backends.optimisation import (
    LaplaceApproximation,
    approximate_maxima,
    estimate_axis_scales,
    find_maxima,
)
from conjucheck.backends.points import flatten_points

_MAX_REFLECTION_COUNT = 40
_MAX_CONSTANT_START_COUNT = 150
_SCAN_BUDGET, _MIN_SCAN_LENGTH, _MAX_SCAN_LENGTH = 1600, 16, 300
_MAX_SCANNED_AXIS_COUNT = 1000
_MAX_SCAN_DISTANCE = 1e4  # in units of the conditional sd
# Two optimisations ended at the same maximum if they are this close, in those units.
_SAME_MODE_DISTANCE = 0.3
# Or if the density has no dip of this size at these fractions of the way to the higher one.
_MIN_DIP, _PATH_FRACTIONS = 0.01, np.array([0.003, 0.03, 0.15, 0.5, 0.85])
_RAY_COUNT, _RAY_LENGTHS = 48, np.geomspace(2, 300, 50)  # the lengths are in sds


def convert_to_vectors(density: JointDensity, points: Points) -> np.ndarray:
    with np.errstate(all="ignore"):
        return flatten_points(density.unconstrain_points(points), density.shapes).astype(float)


def generate_model_starts(density: JointDensity, rng: np.random.Generator) -> np.ndarray:
    """Return prior draws, probe points, and points whose entries are the model's constants."""
    probes = density.generate_probes(rng)
    base = density.generate_probe_points(1, rng)
    continuous_names = [name for name in density.shapes if name not in density.discrete_names]
    constants = [array for array in probes.constants if np.isfinite(array).all()]
    scalars = np.unique([0.0, *(x for array in constants for x in array.flat[:64])])
    scalars = rng.permutation(np.union1d(scalars, -scalars))[:_MAX_CONSTANT_START_COUNT]
    batches = [base, probes.points]
    # Each constant is tried for all variables together, for each one alone, and among others.
    for names in [continuous_names, *([name] for name in continuous_names[:6])]:
        points = {name: np.repeat(values, len(scalars), axis=0) for name, values in base.items()}
        for name in names:
            points[name].T[...] = scalars
        batches.append(points)
    batches.append(
        {
            name: rng.choice(scalars, (len(scalars), *values.shape[1:]))
            if name in continuous_names
            else np.repeat(values, len(scalars), axis=0)
            for name, values in base.items()
        }
    )
    for name in continuous_names:
        shape = density.shapes[name]
        rows = [
            row
            for array in constants
            if shape and array.shape[-len(shape) :] == shape
            for row in array.reshape(-1, *shape)[:8]
        ]
        batches += [base | {name: sign * row[None]} for row in rows[:16] for sign in (1.0, -1.0)]
    vectors = convert_to_vectors(
        density, {name: np.concatenate([batch[name] for batch in batches]) for name in base}
    )
    return vectors[np.isfinite(vectors).all(axis=1)]


def iterate_reflections(density: JointDensity, vectors: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the images of `vectors` under changes of sign and of labels."""
    points = density.constrain_vectors(vectors)
    labels = {n: x.min() + x.max() - x for n, x in points.items() if n in density.discrete_names}
    lengths = {shape[0] for shape in density.shapes.values() if shape and shape[0] > 1}
    images = [points | labels] if labels else []
    for length in sorted(lengths):
        names = [name for name, shape in density.shapes.items() if shape[:1] == (length,)]
        reversed_values = {name: points[name][:, ::-1] for name in names}
        # A scalar in (0, 1) may be the weight of the first of two components.
        weights = {n: 1 - x for n, x in points.items() if x.ndim == 1 and ((x > 0) & (x < 1)).all()}
        images += [points | labels | reversed_values]
        images += [points | labels | weights | reversed_values] if weights else []
    names = [name for name in density.shapes if name not in density.discrete_names]
    for first, second in islice(combinations(names, 2), _MAX_REFLECTION_COUNT // 4):
        if density.shapes[first] == density.shapes[second]:
            images.append(points | {first: points[second], second: points[first]})
    yield from (convert_to_vectors(density, image) for image in images)
    groups = [names, *combinations(names, 1), *combinations(names, 2)]
    for group in islice(groups, _MAX_REFLECTION_COUNT):
        image = vectors.copy()
        for name in group:
            image[:, density.get_columns(name)] *= -1
        yield image


def scan_axes(
    density: UnconstrainedDensity, approximation: LaplaceApproximation, limit: int
) -> np.ndarray:
    """Return the highest `limit` other local maxima along the axes through a mode."""
    mode, scales = approximation.mode, approximation.axis_scales
    columns = np.flatnonzero(scales > 0)
    columns = columns[:: 1 + len(columns) // _MAX_SCANNED_AXIS_COUNT]
    length = int(
        np.clip(_SCAN_BUDGET // max(2 * len(columns), 1), _MIN_SCAN_LENGTH, _MAX_SCAN_LENGTH)
    )
    distances = 8 * np.sinh(np.linspace(0, np.arcsinh(_MAX_SCAN_DISTANCE / 8), length + 1))
    steps = np.outer(scales[columns], np.concatenate([-distances[:0:-1], distances]))
    values = density.compute_shifted_density(
        mode[None], np.zeros(steps.size, int), np.repeat(columns, steps.shape[1]), steps.ravel()
    ).reshape(steps.shape)
    is_peak = (values[:, 1:-1] > values[:, :-2]) & (values[:, 1:-1] > values[:, 2:])
    is_peak[:, length - 1] = False
    rows, positions = np.nonzero(is_peak)
    order = np.argsort(-values[rows, positions + 1])[:limit]
    starts = np.tile(mode, (len(order), 1))
    starts[np.arange(len(order)), columns[rows[order]]] += steps[rows[order], positions[order] + 1]
    return starts


def scan_rays(
    density: UnconstrainedDensity,
    approximation: LaplaceApproximation,
    limit: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the highest `limit` points, on rays from a mode, where the density rises outwards."""
    size, count = len(approximation.mode), _RAY_COUNT
    directions = rng.normal(size=(count, size)) * ~density.is_discrete
    if len(columns := np.flatnonzero(~density.is_discrete)) == 2:
        angles = 2 * np.pi * (np.arange(count) + rng.random()) / count
        directions[:, columns] = np.column_stack([np.cos(angles), np.sin(angles)])
    directions /= np.abs(directions).max(axis=1, keepdims=True)
    vectors = approximation.transform_scores(np.multiply.outer(_RAY_LENGTHS, directions))
    values = density.compute_unconstrained_density(vectors.reshape(-1, size)).reshape(-1, count)
    gains = np.where(values[1:] > values[:-1], values[1:], -np.inf)
    rays = np.argsort(-gains.max(axis=0))[: min(limit, np.isfinite(gains).any(axis=0).sum())]
    return vectors[1 + gains.argmax(axis=0)[rays], rays]


def select_starts(
    density: UnconstrainedDensity, candidates: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `count` of `candidates`: half have the highest densities, and half are random."""
    values = density.compute_unconstrained_density(candidates)
    order = np.argsort(-values)[: np.isfinite(values).sum()]
    best_count = -(-count // 2)
    return candidates[[*order[:best_count], *rng.permutation(order[best_count:])[: count // 2]]]


def find_new_modes(
    density: UnconstrainedDensity,
    starts: np.ndarray,
    known_modes: Sequence[LaplaceApproximation],
    limit: int,
    scales: np.ndarray | None = None,
) -> list[LaplaceApproximation]:
    """Optimise from `starts`, and return the highest `limit` distinct maxima that are new."""
    starts = starts[np.isfinite(starts).all(axis=1)]
    if not len(starts):
        return []
    scales = estimate_axis_scales(density, starts) if scales is None else scales
    vectors, values = find_maxima(density, starts, scales)
    scales = np.broadcast_to(scales, starts.shape)
    order = np.argsort(-values)[: np.isfinite(values).sum()]
    # Units from a distant start are only approximate, so this first comparison is strict.
    indices = _select_distinct(
        density, vectors[order], values[order], scales[order] / 30, known_modes
    )
    if not (rows := order[indices][:limit]).size:
        return []
    modes = approximate_maxima(density, vectors[rows], scales[rows])
    modes.sort(key=lambda approximation: -approximation.log_density)
    vectors, scales = np.array([(mode.mode, mode.axis_scales) for mode in modes]).swapaxes(0, 1)
    values = np.array([mode.log_density for mode in modes])
    return [modes[k] for k in _select_distinct(density, vectors, values, scales, known_modes)]


def _select_distinct(
    density: UnconstrainedDensity,
    vectors: np.ndarray,
    values: np.ndarray,
    scales: np.ndarray,
    known_modes: Sequence[LaplaceApproximation],
) -> list[int]:
    """Return the rows of `vectors`, which descend in `values`, that repeat no earlier maximum."""
    all_vectors = np.vstack([*(mode.mode for mode in known_modes), vectors])
    all_values = np.append([mode.log_density for mode in known_modes], values)
    is_retained = np.arange(len(all_vectors)) < len(known_modes)
    for index, (vector, value, units) in enumerate(zip(vectors, values, scales, strict=True)):
        is_comparable = is_retained & (all_vectors == vector)[:, density.is_discrete].all(axis=1)
        offsets = all_vectors[is_comparable] - vector
        distances = (np.abs(offsets) / np.where(units > 0, units, 1)).max(axis=1)
        is_new = not (distances <= _SAME_MODE_DISTANCE).any()
        if (
            is_new
            and len(offsets)
            and all_values[is_comparable][distances.argmin()] > value - _MIN_DIP
        ):
            path = vector + np.outer(_PATH_FRACTIONS, offsets[distances.argmin()])
            is_new = not (density.compute_unconstrained_density(path) > value - _MIN_DIP).all()
        is_retained[len(known_modes) + index] = is_new
    return np.flatnonzero(is_retained[len(known_modes) :]).tolist()
