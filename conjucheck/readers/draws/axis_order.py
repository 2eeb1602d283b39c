"""The chain and draw axes of unlabelled arrays. An ambiguous order is an InputError."""

from collections.abc import Iterator, Mapping
from itertools import islice
from math import prod, sqrt

import numpy as np

from conjucheck.errors import InputError
from conjucheck.limits import MIN_CHAIN_LENGTH, MIN_DRAW_COUNT
from conjucheck.readers.draws.layouts import Shape

_MIN_AMBIGUOUS_CHAIN_COUNT = 16
_MIN_TYPICAL_CHAIN_LENGTH = 100  # more chains than draws are plausible from this chain length
_FLAT_RATIO = 10  # an axis this many times longer than the next is not the chain axis
_THRESHOLD_Z = 6.0
_MAX_INSPECTED_ENTRIES = 24
_MAX_INSPECTED_AXIS = 1000
_MAX_INSPECTED_ROWS = 2**15
_MAX_PERIOD = 2048
_MIN_SIGN_COUNT = 50
_LABELLING_ADVICE = (
    'label the axes with xarray.DataArray(array, dims=("chain", "draw", ...)), in their true order'
)


def get_draw_counts(name: str, shape: Shape, event_shape: Shape, *, is_labelled: bool) -> Shape:
    """Return (chains, draws) for an array of `shape` in which one draw has `event_shape`."""
    candidates = [shape] if is_labelled else [shape, (1, *shape)]
    if not is_labelled and shape[1:2] == (1,) and shape[0] > 1:
        candidates.reverse()  # a column of draws, and not many chains of one draw
    for candidate in candidates:
        if len(candidate) >= 2 and squeeze_shape(candidate[2:]) == squeeze_shape(event_shape):
            return candidate[:2]
    expected = ", ".join(["chain", "draw", *map(str, event_shape)])
    raise InputError(f"The draws of {name!r} have shape {shape}; expected ({expected}).")


def has_chain_axis(shapes: Mapping[str, Shape]) -> bool:
    """Return whether arrays of unknown event shapes are (chain, draw, ...), and not (draw, ...)."""
    if any(len(shape) == 1 for shape in shapes.values()):
        return len({shape[0] for shape in shapes.values()}) > 1
    if len({shape[:2] for shape in shapes.values()}) > 1:
        (row_count, *other_counts) = {shape[0] for shape in shapes.values()}
        return bool(other_counts) or row_count < MIN_DRAW_COUNT
    name, shape = next(iter(shapes.items()))
    if shape[0] <= shape[1] or shape[0] < MIN_DRAW_COUNT:
        return True
    if shape[0] > _FLAT_RATIO * shape[1]:
        return False
    raise InputError(
        f"The axis order of {name!r}, with shape {shape}, is ambiguous: as (chain, draw, ...) it "
        f"has {shape[0]:,} chains of {shape[1]:,} draws; as (draw, ...) it has one chain of "
        f"{shape[0]:,} draws of shape {shape[1:]}. For one chain, pass array[None]; otherwise "
        f"{_LABELLING_ADVICE}."
    )


def check_axis_order(values: Mapping[str, np.ndarray]) -> None:
    """Reject arrays that were read as (chain, draw, ...), but may be (draw, chain, ...).

    Consecutive draws are correlated and consecutive chains are not, which identifies most orders.
    """
    name, array = next(iter(values.items()))
    chain_count, draw_count = array.shape[:2]
    if chain_count * draw_count < MIN_DRAW_COUNT or chain_count < _MIN_AMBIGUOUS_CHAIN_COUNT:
        return
    excesses = [0.0]
    for signs in _iterate_signs(values, _MAX_INSPECTED_AXIS):
        between_correlation = abs(np.mean(signs[1:] * signs[:-1]))
        within_correlation = abs(np.mean(signs[:, 1:] * signs[:, :-1])) if draw_count > 1 else 0.0
        # Identical chains are reported by a separate diagnostic.
        if chain_count > draw_count or (signs != signs[0]).any():
            excesses.append(
                (between_correlation - within_correlation)
                / max(_THRESHOLD_Z / sqrt(signs.size), 0.02)
            )
    has_short_chains = draw_count < min(chain_count, _MIN_TYPICAL_CHAIN_LENGTH)
    is_confirmed = min(excesses) < -1 and draw_count >= _MIN_AMBIGUOUS_CHAIN_COUNT
    if max(excesses) > 1 or (has_short_chains and not is_confirmed):
        raise _create_order_error(name, array.shape)


def check_flat_axis_order(values: Mapping[str, np.ndarray]) -> None:
    """Reject one chain of matrices of unknown shape whose rows resemble chains of one vector."""
    for name, array in values.items():
        if (
            array.ndim < 4
            or array.shape[2] < 2
            or array.shape[1] < MIN_DRAW_COUNT
            or not array.size
        ):
            continue
        rows = array[0, -_MAX_INSPECTED_AXIS:, :_MIN_TYPICAL_CHAIN_LENGTH]
        rows = rows.reshape(*rows.shape[:2], -1)[..., :_MAX_INSPECTED_ENTRIES]
        with np.errstate(all="ignore"):
            is_exchangeable = (rows.mean(axis=0).var(axis=0) < rows.var(axis=(0, 1)) / 4).all()
        correlations = [
            np.mean(signs[1:] * signs[:-1]) * sqrt(signs.size)
            for signs in _iterate_signs({name: rows}, _MAX_INSPECTED_AXIS)
        ]
        is_ensemble_sized = array.shape[2] >= max(MIN_CHAIN_LENGTH, 2 * prod(array.shape[3:]))
        if is_exchangeable and is_ensemble_sized and max(correlations, default=0) > _THRESHOLD_Z:
            raise _create_order_error(name, array.shape[1:])


def check_not_interleaved(values: Mapping[str, np.ndarray]) -> None:
    """Reject one chain that alternates between several, as emcee's `get_chain(flat=True)` does.

    Its autocorrelation starts at a lag that an estimate of the effective sample size never reaches.
    """
    for signs in _iterate_signs(values, _MAX_INSPECTED_ROWS):
        row_count = signs.size
        spectrum = np.abs(np.fft.rfft(signs[0], 2 * row_count)) ** 2
        correlations = np.fft.irfft(spectrum)[1 : min(_MAX_PERIOD, row_count // 4)] / row_count
        # A reversible chain can peak at lag 2, but at no later lag. Geyer's pair sums cover lag 2.
        excesses = correlations[2:] - np.maximum.accumulate(np.abs(correlations))[1:-1]
        if excesses.max() > max(_THRESHOLD_Z / sqrt(row_count), 0.05):
            period = int(excesses.argmax()) + 3
            raise InputError(
                f"The order of the draws is ambiguous: they have no chain labels, and each is "
                f"correlated with the one {period} rows earlier more than with those between. They "
                f"are either one chain, or {period} interleaved chains, as from emcee's "
                f"get_chain(flat=True). Pass the sampler object, add a chain column, or pass "
                f"array.reshape(-1, {period}, *array.shape[1:]).swapaxes(0, 1)."
            )


def squeeze_shape(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _create_order_error(name: str, shape: Shape) -> InputError:
    return InputError(
        f"The axis order of {name!r}, with shape {shape}, is ambiguous: as (chain, draw, ...) it "
        f"has {shape[0]:,} chains of {shape[1]:,} draws; as (draw, chain, ...), the order of "
        f"emcee's get_chain(), it has {shape[1]:,} chains of {shape[0]:,} draws. Pass the sampler "
        f"object, pass array.swapaxes(0, 1) for the second order, or {_LABELLING_ADVICE}."
    )


def _iterate_signs(values: Mapping[str, np.ndarray], max_length: int) -> Iterator[np.ndarray]:
    """Yield standardised indicators of exceeding the median, for a sample of the entries.

    Unlike the values, these have light tails, so their correlations have a known variance.
    """
    entries = (
        np.moveaxis(array, (0, 1), (-2, -1))[np.unravel_index(index, array.shape[2:])]
        for array in values.values()
        if (entry_count := prod(array.shape[2:]))
        for index in sorted({0, entry_count // 2, entry_count - 1})
    )
    for entry in islice(entries, _MAX_INSPECTED_ENTRIES):
        block = entry[-max_length:, -max_length:]
        if block.size < 2 * _MIN_SIGN_COUNT:
            return
        with np.errstate(all="ignore"):
            is_above = block > np.median(block)
        if _MIN_SIGN_COUNT <= is_above.sum() <= block.size - _MIN_SIGN_COUNT:
            yield (is_above - is_above.mean()) / is_above.std()
