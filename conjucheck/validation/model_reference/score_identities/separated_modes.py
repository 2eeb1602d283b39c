"""A search for modes between which the draws are too sparse for a local identity to see weights."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from conjucheck.backends.density import JointDensity
from conjucheck.backends.optimisation import LaplaceApproximation
from conjucheck.validation.model_reference.mode_search import (
    find_new_modes,
    generate_model_starts,
    iterate_reflections,
    scan_axes,
    scan_rays,
    select_starts,
)
from conjucheck.validation.model_reference.model_draws import ModelDraws, ModelEntries
from conjucheck.validation.model_reference.score_identities.dilations import Dilation
from conjucheck.validation.model_reference.score_identities.directions import Directions

_DRAW_START_COUNT, _OTHER_START_COUNT, _MAX_MODE_COUNT = 10, 12, 8
_REFLECTED_DRAW_COUNT, _MAX_PROJECTED_COUNT = 32, 20_000
# A mode is material if its weight, times 1 + its squared distance in sds, exceeds this.
_MIN_EFFECT = 1e-3
_MIN_BARRIER = 1.0  # in log density
_MAX_GAP_RATIO = 0.3  # of the density of the draws between two modes, to that at the lower one


# Points of one mode, points of another, and the weight of the second relative to both.
type _ModePair = tuple[np.ndarray, np.ndarray, float]


@dataclass
class ModeCache:
    """The result of the optimisations, which later draws from the same region reuse."""

    centre: np.ndarray | None = None
    pairs: list[_ModePair] = field(default_factory=list)
    maximum: np.ndarray | None = None  # of the mode of the draws, if it lies among them
    dilations: tuple[list[Dilation], bool] | None = None  # from `find_dilations`


@np.errstate(all="ignore")
def describe_separated_modes(
    entries: ModelEntries,
    draws: ModelDraws,
    directions: Directions,
    cache: ModeCache,
    rng: np.random.Generator,
) -> str | None:
    """Return a clause on two separated modes that both have material weight, if any are found."""
    vectors = draws.vectors[:: 1 + len(draws.vectors) // _MAX_PROJECTED_COUNT]
    if cache.centre is None or np.abs(directions.standardise_vectors(cache.centre)).max() > 0.5:
        cache.centre, cache.maximum, cache.dilations = directions.centre, None, None
        cache.pairs = [*_find_mode_pairs(entries.density, draws, directions, cache, rng)]
    for first, second, weight in [
        *_find_reflected_pairs(entries.density, draws, rng),
        *cache.pairs,
    ]:
        if not _has_barrier(entries.density, first[0], second[0]):
            continue
        # Typical points give the direction for a symmetry, where no single mode does.
        ends = directions.standardise_vectors(np.array([first.mean(axis=0), second.mean(axis=0)]))
        if (fraction := _find_gap(directions.standardise_vectors(vectors), ends)) is None:
            continue
        return (
            f"the posterior has separated modes, near {entries.format_vector(first[0])} and near "
            f"{entries.format_vector(second[0])}, and the tests cannot confirm their weights (the "
            f"second has roughly {100 * weight:.3g}% of their mass, and {100 * fraction:.3g}% of "
            "the draws)"
        )
    return None


def _find_reflected_pairs(
    density: JointDensity, draws: ModelDraws, rng: np.random.Generator
) -> Iterator[_ModePair]:
    """Yield draws and their images under each symmetry that keeps their density material."""
    rows = rng.integers(len(draws.vectors), size=_REFLECTED_DRAW_COUNT)
    sample = draws.vectors[rows]
    for images in iterate_reflections(density, sample):
        if not np.isfinite(images).all():
            continue
        log_ratios = (
            np.fmax(density.compute_unconstrained_density(images), -np.inf)
            - draws.log_densities[rows]
        )
        if (weight := special.expit(np.median(log_ratios))) > _MIN_EFFECT:
            order = np.argsort(np.abs(log_ratios - np.median(log_ratios)))
            yield sample[order], images[order], float(weight)


def _find_mode_pairs(
    density: JointDensity,
    draws: ModelDraws,
    directions: Directions,
    cache: ModeCache,
    rng: np.random.Generator,
) -> Iterator[_ModePair]:
    """Yield the mode of the draws with each other material one that an optimiser finds."""
    sample = draws.vectors[rng.integers(len(draws.vectors), size=_REFLECTED_DRAW_COUNT)]
    reflections = np.vstack([*iterate_reflections(density, sample[:2])])
    if density.is_discrete.all():
        return
    scales = directions.conditional_scales * ~density.is_discrete
    extremes = draws.vectors[[draws.log_densities.argmax(), draws.log_densities.argmin()]]
    starts = np.vstack([sample[:_DRAW_START_COUNT], extremes])
    if not (modes := find_new_modes(density, starts, [], _MAX_MODE_COUNT, scales)):
        return
    main_mode = max(modes, key=lambda mode: mode.log_mass)
    if np.abs(directions.standardise_vectors(modes[0].mode)).max() < 2:
        cache.maximum = modes[0].mode
    factors = np.where(density.is_discrete, 1, 10 ** rng.uniform(0.5, 2, (len(sample), 1)))
    candidate_sets = (
        directions.centre + factors * (sample - directions.centre),
        generate_model_starts(density, rng),
        reflections[np.isfinite(reflections).all(axis=1)],
    )
    starts = np.vstack(
        [
            scan_axes(density, main_mode, _MAX_MODE_COUNT),
            scan_rays(density, main_mode, _MAX_MODE_COUNT, rng),
            *(select_starts(density, x, _OTHER_START_COUNT, rng) for x in candidate_sets),
        ]
    )
    modes += find_new_modes(density, starts, modes, _MAX_MODE_COUNT, scales)
    log_mass, anchor = _estimate_log_mass(density, draws, directions, main_mode)
    for mode in modes:
        weight = special.expit(mode.log_mass - log_mass)
        distance = np.abs((mode.mode - anchor) / directions.scales).max()
        if mode is not main_mode and weight * (1 + distance**2) > _MIN_EFFECT:
            yield anchor[None], mode.mode[None], float(weight)


def _estimate_log_mass(
    density: JointDensity, draws: ModelDraws, directions: Directions, mode: LaplaceApproximation
) -> tuple[float, np.ndarray]:
    """Return the log mass of the region of the draws, and a point in it."""
    distance = np.abs(directions.standardise_vectors(mode.mode)).max()
    if density.discrete_names or (mode.is_regular and distance < 4):
        return mode.log_mass, mode.mode
    # The maximum of a funnel lies in its neck, so this is the entropy of a Gaussian instead.
    entropy = np.log(np.sqrt(2 * np.pi * np.e) * directions.conditional_scales).sum()
    log_mass = np.median(draws.log_densities) + entropy
    if mode.log_mass > log_mass - 2:
        return mode.log_mass, mode.mode
    return log_mass, draws.vectors[draws.log_densities.argmax()]


def _has_barrier(density: JointDensity, first: np.ndarray, second: np.ndarray) -> bool:
    line = first + np.linspace(0, 1, 33)[:, None] * (second - first)
    values = np.fmax(density.compute_unconstrained_density(line), -np.inf)
    return bool(values.min() < min(values[0], values[-1]) - _MIN_BARRIER)


def _find_gap(sample: np.ndarray, ends: np.ndarray) -> float | None:
    """If `sample` is sparse between `ends`, return the fraction that is nearer the second one."""
    difference = ends[1] - ends[0]
    if difference @ difference < 4:
        return None
    positions = (sample - ends[0]) @ difference / (difference @ difference)
    counts = np.histogram(positions, np.linspace(-0.15, 1.15, 14))[0]
    peak_count = min(counts[:3].max(), counts[-3:].max())
    has_gap = (
        not peak_count
        or counts[3:-3].min() + 2 * np.sqrt(counts[3:-3].min()) < _MAX_GAP_RATIO * peak_count
    )
    return float(np.mean(positions > 0.5)) if has_gap else None
