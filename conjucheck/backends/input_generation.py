"""Random values for a model's inputs, which break coincidences such as a == b.

An input's constraints are not known in advance. Proposals are therefore tried from the most general
to the most conservative, and the first at which the model's density is finite is accepted.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from scipy.special import expit, logit

from conjucheck.backends.expression_graph import Dimension, Input, InputKind, MatrixStructure
from conjucheck.backends.protocol import Values

# The ranges of |log factor| for successive pairs of instances. The large factors reverse the
# order of a hyperparameter and the data, on which max() and min() in a formula depend.
_LOG_FACTOR_RANGES = ((0.2, 0.8), (2.5, 3.5), (0.8, 1.6))
_MAX_GROWN_LENGTH = 200
_MAX_ORDER_OF_MAGNITUDE = 3


def generate_log_factors(
    inputs: Sequence[Input], rng: np.random.Generator
) -> Iterator[dict[str, float]]:
    """Yield a log scale factor for each input, in antithetic pairs."""
    while True:
        for low, high in _LOG_FACTOR_RANGES:
            signs = {entry.name: rng.choice([-1, 1]) for entry in inputs}
            for direction in (1, -1):
                yield {
                    name: direction * sign * rng.uniform(low, high) for name, sign in signs.items()
                }


def generate_lengths(
    dimensions: Sequence[Dimension], min_length: int, offsets: Sequence[int]
) -> dict[Dimension, int]:
    """Return each dimension's length plus an offset. A long one is first shortened."""
    max_length = max(_MAX_GROWN_LENGTH, min_length)
    return {
        dimension: min(dimension.length, max_length) + offset
        for dimension, offset in zip(dimensions, offsets, strict=True)
    }


def resample_rows(
    inputs: Sequence[Input], lengths: Mapping[Dimension, int], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Resize the inputs. Aligned arrays take the same rows, which preserves joint constraints."""
    rows = {
        dimension: np.resize(rng.permutation(dimension.length), length)
        for dimension, length in lengths.items()
    }
    values = {}
    for entry in inputs:
        value = entry.value
        for position, axis in enumerate(entry.axes):
            if axis is not None and axis.root in rows:
                value = value.take(rows[axis.root], axis=position)
        values[entry.name] = value
    return values


def perturb_values(
    inputs: Sequence[Input],
    values: Values,
    log_factors: Mapping[str, float],
    is_valid: Callable[[Values], bool],
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Return valid values, given valid `values`."""
    accepted = dict(values)
    # Hyperparameters come first, because the support of the observations depends on them.
    for entry in sorted(inputs, key=lambda entry: entry.kind is InputKind.OBSERVED):
        value = accepted[entry.name]
        with np.errstate(all="ignore"):
            for proposal in _propose_values(entry, value, log_factors[entry.name], rng):
                candidate = accepted | {entry.name: np.asarray(proposal, value.dtype)}
                if not np.array_equal(proposal, value) and is_valid(candidate):
                    accepted = candidate
                    break
    return accepted


def _propose_values(
    entry: Input, value: np.ndarray, log_factor: float, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    if not value.size:
        return
    is_binary = value.size > 1 and set(np.unique(value).tolist()) == {0, 1}
    if entry.index_bound is not None:
        yield rng.integers(entry.index_bound, size=value.shape)
    elif entry.structure is not MatrixStructure.GENERAL:
        yield _propose_matrix(value, entry.structure, rng) * np.exp(log_factor / 2)
    elif value.dtype == bool or (is_binary and entry.kind is not InputKind.OBSERVED):
        yield rng.integers(2, size=value.shape)
    elif entry.is_integer:
        yield from _propose_integers(value.astype(np.int64), rng)
    else:
        is_observed = entry.kind is InputKind.OBSERVED
        # Of an antithetic pair, one instance reverses the sign of a mean.
        if entry.is_location and not is_observed and log_factor < 0:
            magnitude = np.abs(next(_propose_reals(np.abs(value), log_factor, False, rng)))
            yield np.where(value < 0, magnitude, -magnitude)
        yield from _propose_reals(value, log_factor, is_observed, rng)


def _propose_matrix(
    value: np.ndarray, structure: MatrixStructure, rng: np.random.Generator
) -> np.ndarray:
    size = value.shape[-1]
    is_symmetric = structure is MatrixStructure.SYMMETRIC
    product = value if is_symmetric else value @ value.mT
    noise = rng.normal(size=(*value.shape[:-1], size + 2))
    product = product + np.abs(product).max() * noise @ noise.mT / (size + 2)
    return (product + product.mT) / 2 if is_symmetric else np.linalg.cholesky(product)


def _propose_integers(value: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    yield value + (rng.integers(4, size=value.shape) if value.ndim else rng.integers(1, 10))
    yield value + rng.integers(2, size=value.shape)
    yield rng.integers(value.min(), value.max() + 1, size=value.shape)
    if value.ndim > 1:
        yield rng.permuted(value, axis=-1)
    if value.min() >= 0:
        yield rng.binomial(value, 0.7)
        yield rng.integers(2, size=value.shape)
    if value.ndim == 1:
        yield rng.permutation(value)


def _propose_reals(
    value: np.ndarray, log_factor: float, is_observed: bool, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    def draw_uniform(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, value.shape)

    finite_values = value[np.isfinite(value)]
    scale = float(np.abs(finite_values).mean()) if finite_values.any() else 1.0
    # Unrelated values of an extreme size would give a log density that rounding error dominates.
    if abs(np.log10(scale)) > _MAX_ORDER_OF_MAGNITUDE:
        yield from _propose_reals(value / scale, log_factor, is_observed, rng)
    jitter = draw_uniform(-0.4, 0.4) * bool(value.ndim)
    # A sign is part of the meaning of a hyperparameter, such as an sd that is only ever squared.
    if is_observed or (value < 0).any():
        yield value * np.exp(jitter) + scale * rng.normal(size=value.shape)
    positive = np.where(value == 0, scale * draw_uniform(0.3, 1), value)
    if not is_observed:
        yield positive * np.exp(jitter + log_factor / (1 + 2 * bool(value.ndim)))
    for width in (1, 0.1):
        yield positive * np.exp(width * draw_uniform(-0.5, 0.5))
        if ((value > 0) & (value < 1)).all():
            proposal = expit(logit(value) + width * draw_uniform(-1, 1))
            yield proposal
            if value.ndim:
                yield proposal / proposal.sum(axis=-1, keepdims=True)
        yield value * np.exp(width * draw_uniform(0.1, 0.7))
        yield value * np.exp(-width * draw_uniform(0.1, 0.7))
