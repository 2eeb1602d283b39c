"""Random hyperparameters, shapes and perturbations that all blocks share."""

import numpy as np


def choose_item(rng, items):
    """Unlike `rng.choice`, preserve the item's type."""
    items = list(items)
    return items[rng.integers(len(items))]


def draw_log_uniform(rng, lower, upper, shape=()):
    return np.exp(rng.uniform(np.log(lower), np.log(upper), shape))


def draw_positive(rng, is_extreme, shape=()):
    """Draw from [1e-3, 1e6] if `is_extreme`, with a quarter of the draws on the two limits."""
    if not is_extreme:
        return draw_log_uniform(rng, 0.3, 30, shape)
    return np.clip(draw_log_uniform(rng, 1e-5, 1e7, shape), 1e-3, 1e6)


def draw_location(rng, is_extreme, shape=()):
    if not is_extreme:
        return rng.normal(0, 3, shape)
    return rng.choice([-1, 1], shape) * draw_log_uniform(rng, 10, 1e6, shape)


def draw_shape(rng):
    """Return the shape of a scalar, a vector or a matrix."""
    match choose_item(rng, [0, 0, 0, 1, 1, 2]):
        case 0:
            return ()
        case 1:
            return (int(draw_log_uniform(rng, 1.5, 37)),)
    return tuple(rng.integers(2, 6, 2).tolist())


def draw_index(rng, shape):
    return tuple(int(rng.integers(length)) for length in shape)


def draw_repeat_counts(rng, distinct_count, has_many_data):
    """Return how often each observation repeats: the oracle evaluates only the distinct ones."""
    return rng.integers(50, 600, distinct_count) if has_many_data else np.ones(distinct_count, int)


def perturb_entry(rng, values, scale=None):
    """Return a copy of `values` with one entry changed by 1e-4 to 10, and a description.

    The change is a factor if `scale` is None, and otherwise a shift in units of `scale`.
    """
    values = np.array(values, float)
    index = draw_index(rng, values.shape)
    size, sign = draw_log_uniform(rng, 1e-4, 10), choose_item(rng, [-1, 1])
    subscript = str(list(index)) if index else ""
    if scale is None:
        values[index] *= (1 + size) ** sign
        return values, f"{subscript} {'*' if sign > 0 else '/'} (1 + {size:.2g})"
    values[index] += sign * size * np.broadcast_to(scale, values.shape)[index]
    return values, f"{subscript} {sign * size:+.2g} sd"


def draw_transposition(rng, size):
    """Return a permutation of `range(size)` that swaps two entries, and a description."""
    first, second = rng.choice(size, 2, replace=False)
    permutation = np.arange(size)
    permutation[[first, second]] = second, first
    return permutation, f"flat indices {first} and {second} swapped"


def list_data_features(observation_count, is_extreme):
    flags = {
        "no data": observation_count == 0,
        "many data": observation_count >= 50,
        "extreme hyperparameters": is_extreme,
    }
    return [feature for feature, is_present in flags.items() if is_present]


def list_shape_features(shape):
    return [("scalar", "vector", "matrix")[len(shape)]]
